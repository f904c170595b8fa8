"""Where the catalog and the pipelines that ship with the package are."""

from pathlib import Path


def _folder(name: str) -> Path:
    # A wheel holds them inside the package; a checkout holds them beside it.
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def catalog_path() -> str:
    """Return the path of the bundled Intake catalog, which has one entry per pipeline."""
    return str(_folder("catalogs") / "chanest.yaml")


def pipelines() -> dict[str, Path]:
    """Return each bundled pipeline's recipe file, by name."""
    return {path.stem: path for path in sorted(_folder("pipelines").glob("*.yaml"))}
