"""Adds the README and the changelog to the site. As a program, it writes keys.md from the recipe's model."""

import re
from pathlib import Path

DOCS = Path(__file__).parent
BESIDE_THE_DOCS = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}


def keys_page():
    from chanest_xr import Recipe

    rows = [f"| `{key.name}` | {key.default} | {key.allowed} | {key.meaning} |" for key in Recipe.reference()]
    heading = [
        "<!-- Made by `python docs/hooks.py`. -->",
        "# Recipe keys\n",
        "A *condition* is a number, a list or a range: see [Write a recipe](recipes.md).\n",
        "| Key | Default | Allowed | Meaning |",
        "|---|---|---|---|",
    ]
    return "\n".join([*heading, *rows, ""])


def on_files(files, config):
    from mkdocs.structure.files import File

    for page, source in BESIDE_THE_DOCS.items():
        text = (DOCS.parent / source).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=re.sub(r"\[([^]]+)\]\(CITATION\.cff\)", r"`\1`", text)))
    return files


def on_page_markdown(markdown, **_):
    for page, source in BESIDE_THE_DOCS.items():
        markdown = re.sub(rf"\]\((\.\./)?{re.escape(source)}", f"]({page}", markdown)
    return markdown


if __name__ == "__main__":
    (DOCS / "keys.md").write_text(keys_page(), "utf-8")
