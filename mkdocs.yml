site_name: chanest_xr
theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: "*.py"
validation: {anchors: warn, omitted_files: warn}
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
nav:
  - index.md
  - Tutorials: [tutorial.md, tutorial-pilots.md, tutorial-prediction.md]
  - Data: [data.md, recipes.md, channels.md, system-level.md, generating.md, stores.md, analysis.md, releases.md, authors-files.md]
  - Estimators: [estimators.md, sweeps.md, coding.md, baselines.md, pathfinder.md, turbo.md]
  - Networks: [training.md, loader.md, networks.md]
  - Evidence: [validation.md, results.md, link.md, performance.md]
  - Reference: [keys.md, api.md, development.md, changelog.md]
