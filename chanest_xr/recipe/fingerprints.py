"""The hash that names a recipe's data."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from chanest_xr.recipe.keys import flatten, nest
from chanest_xr.recipe.paths_file import PathsFile

# The rule: a key counts only while it differs from its default, so adding one changes no recipe's fingerprint.
# The keys of the first release count always. Never add to them.
_ALWAYS_COUNTED = {
    f"{section}{key}"
    for section, keys in {
        "": "samples seed label",
        "carrier.": "frequency_ghz subcarrier_spacing_khz resource_blocks cell_id cyclic_prefix",
        "dmrs.": "type first_symbol length additional_positions",
        "antennas.": "tx rx correlation",
        "antennas.tx_array.": "rows polarization spacing_wavelengths",
        "antennas.rx_array.": "rows polarization spacing_wavelengths",
        "scenario.": "sampling profiles snr_db delay_spread_ns doppler_hz extreme_fraction",
        "receiver.": "input timing cp_fraction",
        "split.": "train validation test",
    }.items()
    for key in keys.split()
}
# These say what a recipe is called, and decide no value.
_LABELS = ("name", "overridden")
SAMPLES_PER_CELL = 10
SPLIT_CONDITIONS = ("snr", "doppler", "delay_spread")


def deciding_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return what decides values in nested settings, by dotted key. Of a paths file that is only its content."""
    deciding = {key: value for key, value in flatten(settings).items() if key not in _LABELS}
    if "scenario.paths" in deciding:
        deciding["scenario.paths"] = deciding["scenario.paths"]["sha256"]
    return deciding


def fingerprint(settings: Mapping[str, Any], changed: Mapping[str, Any], versions: Mapping[str, int]) -> str:
    """Return the hash of a recipe's nested settings. `changed` has those not at their defaults, by dotted key."""
    counted = _ALWAYS_COUNTED | changed.keys()
    hashed = nest({key: value for key, value in deciding_settings(settings).items() if key in counted})
    if versions:
        hashed["versions"] = dict(versions)
    return hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()[:16]


def bins_per_condition(samples: int, profiles: int, conditions: int) -> int:
    """Return into how many bins each condition is cut. A cell of samples has one profile, and one bin of each."""
    return max(2, int((samples / profiles / SAMPLES_PER_CELL) ** (1 / conditions) + 1e-9))


def cells_are_too_small(samples: int, profiles: int, conditions: int, shares: Sequence[float]) -> bool:
    """Say whether a cell is too small to have a sample of each split. Dealing in turn would then favour some cells."""
    cells = profiles * bins_per_condition(samples, profiles, conditions) ** conditions
    used = [share for share in shares if share > 0]
    return len(used) > 1 and samples / cells * min(used) < 1 - 1e-9


def splits_version(samples: int, profiles: int, shares: Sequence[float], paths: PathsFile | None) -> int:
    """Return the version of the rule that gives samples their splits and positions.

    Version 1 deals in turn over cells, and visits a file's first positions. It remains wherever it is sound.
    """
    if paths:
        return 2 if paths.repeats != 0 or samples < paths.positions else 1
    return 2 if cells_are_too_small(samples, profiles, len(SPLIT_CONDITIONS), shares) else 1
