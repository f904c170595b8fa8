"""The hash that names a recipe's data."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from chanest_xr.recipe.keys import flatten, nest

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
