"""What a recipe records of a paths file: enough to check, show and name the recipe when the file is not at hand."""

import os
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator as Read
from pydantic import Field, ValidationInfo

from chanest_xr.channels import MAX_PATH_DELAY_NS
from chanest_xr.channels.user_paths import deepmimo
from chanest_xr.channels.user_paths.files import BadPaths
from chanest_xr.channels.user_paths.sionna import read_sionna_arrays
from chanest_xr.channels.user_paths.table import PathTable
from chanest_xr.errors import RecipeError
from chanest_xr.recipe.readers import Reader, Refusal, Section, integer, number, refuse

_Count = Annotated[int, Read(integer(0, 2**63 - 1))]
_BaseStations = tuple[int, ...] | None
_last_read_from: dict[str, Path] = {}
"""By a table's hash, where this process last found it. A published recipe names no folder."""


class PathsFile(Section):
    file: str
    """Where it was when the recipe was loaded. It is no part of the fingerprint."""
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """Of its numbers."""
    positions: _Count
    """Those that have a path."""
    skipped: _Count
    """The positions that have none."""
    latest_delay_ns: Annotated[float, Read(number(0, MAX_PATH_DELAY_NS, "ns"))]
    greatest_doppler_hz: Annotated[float, Read(number(0, float("inf"), "Hz"))]
    antennas: tuple[_Count, _Count] | None = None
    """At each transmitter and at each receiver. None if the file has directions instead."""
    frequency_ghz: Annotated[float | None, Read(number(0, float("inf"), "GHz"))] = None
    base_stations: tuple[_Count, ...] | None = None
    """Those that were read, unless all were."""
    repeats: _Count | None = None
    """How many positions have the channel of an earlier one. None if they were not counted."""

    @classmethod
    def of(cls, table: PathTable, file: str, base_stations: _BaseStations) -> "PathsFile":
        return cls(
            file=file,
            sha256=table.sha256,
            positions=len(table.positions),
            skipped=len(table.gains) - len(table.positions),
            latest_delay_ns=min(table.latest_delay_s * 1e9, MAX_PATH_DELAY_NS),
            greatest_doppler_hz=table.greatest_doppler_hz.max(),
            antennas=table.gains.shape[1:3] if table.angles_deg is None else None,
            frequency_ghz=table.frequency_hz and table.frequency_hz / 1e9,
            base_stations=base_stations,
            repeats=len(table.positions) - int(table.channel_numbers.max()) - 1,
        )

    @property
    def name(self) -> str:
        # Either kind of slash may separate the folders, since the recipe may come from another machine.
        return PureWindowsPath(self.file).name

    @property
    def summary(self) -> str:
        """A sentence that says how many positions are skipped."""
        total = self.positions + self.skipped
        repeats = f" {self.repeats:,} repeat another's channel, and share its split." if self.repeats else ""
        return f"{self.name}: skipped {self.skipped:,} of {total:,} positions for having no path.{repeats}"

    def open(self) -> PathTable:
        """Return the paths, from the recipe's place, the working folder, or where this process last read them."""
        problems = []
        places = [self.file, self.name, _last_read_from.get(self.sha256, self.file)]
        for place in dict.fromkeys(Path(place).absolute() for place in places):
            try:
                table = _read_table(place, self.base_stations)
            except BadPaths as cause:
                problems.append(f"{place} cannot be used: {cause}")
                continue
            found = PathsFile.of(table, self.file, self.base_stations)
            if self in (found, found.model_copy(update={"repeats": None})):
                return table
            problems.append(f"{place} has changed: it is not as the recipe describes it.")
        raise RecipeError(
            f"The recipe needs its paths file, {self.name}. {' '.join(problems)} Put the original in the working "
            "folder, or set scenario.paths to the file that you mean."
        )


def _read_paths_file(value: Any, earlier_keys: ValidationInfo) -> Any:
    """Read and describe the file at a path. A description is taken as it is, and compared when the file is opened."""
    base_stations = earlier_keys.data.get("base_stations")
    if isinstance(value, dict | PathsFile):
        described = PathsFile.model_validate(value)
        if described.base_stations == base_stations:
            return described
        value = described.file
    if not isinstance(value, str | os.PathLike) or not value or "://" in str(value) or "\0" in str(value):
        raise refuse(value, "the path of a local .npz or .mat file, or of a DeepMIMO folder")
    file = os.path.abspath(os.path.expanduser(value))  # noqa: PTH100, PTH111 - Path's keep `..`, and can raise.
    _read_version.cache_clear()
    try:
        return PathsFile.of(_read_table(Path(file), base_stations), file, base_stations)
    except BadPaths as cause:
        raise Refusal(f"is {file}, which cannot be used: {cause}") from None


class _PathsReader(Reader):
    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        """Unlike other readers, it is also given the section's earlier keys."""
        return Read(_read_paths_file).__get_pydantic_core_schema__(source, handler)


paths_file = _PathsReader("a .npz or .mat file, or a DeepMIMO folder", Path)


def _read_table(path: Path, base_stations: _BaseStations) -> PathTable:
    """Return a file's paths. It is read only if it has changed since the last call."""
    try:
        stats = [file.stat() for file in (deepmimo.files_of(path) if path.is_dir() else [path])]
        version = tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats)
        table = _read_version(path, base_stations, version)
    except OSError as error:
        raise BadPaths(f"{error.strerror}.") from None
    _last_read_from[table.sha256] = path
    return table


@lru_cache(maxsize=2)
def _read_version(path: Path, base_stations: _BaseStations, version: object) -> PathTable:
    if path.is_dir():
        table = deepmimo.read_deepmimo(path, base_stations)
    elif path.suffix.lower() in (".npz", ".mat"):
        table = read_sionna_arrays(path, base_stations)
    else:
        raise BadPaths("it must be a .npz or .mat file with the arrays a and tau, or a DeepMIMO folder.")
    if not np.isfinite(table.link_power).all():
        raise BadPaths("a has gains whose power overflows, but must hold linear amplitudes.")
    if len(table.positions) == 0:
        raise BadPaths(f"it has no path at all: {'power' if path.is_dir() else 'a or tau'} marks every one as absent.")
    return table
