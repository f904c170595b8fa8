"""Overrides: dotted keys that change a recipe's settings."""

import copy
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

from chanest_xr.errors import RecipeError
from chanest_xr.recipe.keys import flatten, is_within
from chanest_xr.recipe.readers import show
from chanest_xr.recipe.sections import PILOT_KINDS, default_input

ALTERNATIVES = {"scenario.doppler_hz": "scenario.speed_mps", "scenario.profiles": "scenario.paths", "dmrs": "pilots"}
"""Each key that holds by default, and the one that replaces it."""
_RIVALS = [
    *([[one], [other]] for one, other in ALTERNATIVES.items()),
    [[f"pilots.{key}" for key in keys] for keys in PILOT_KINDS],
    [["pilots.boost_db"], ["pilots.superimposed"]],
]
"""Sets of keys that exclude each other. Overriding a key of one removes those of the others."""
_ABSENT_BY_DEFAULT = ("pilots", "precoding", "interferer", "tx_array", "rx_array")


def apply_overrides(given: dict[str, Any], overrides: Mapping[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the settings with each dotted key set, or returned to its default by None.

    A mapping given for a section changes only the keys that it names.
    """
    changes: dict[str, Any] = {}
    for key, value in overrides.items():
        is_section = isinstance(value, Mapping) and isinstance(defaults.get(key, given.get(key)), dict)
        changes |= {f"{key}.{inner}": item for inner, item in value.items()} if is_section else {key: value}

    settings = copy.deepcopy(given)
    for replaced in _replaced_keys(changes):
        remove(settings, replaced)
    # A key at its default counts as unset, and this one's default follows the pilots.
    if flatten(settings).get("receiver.input") == default_input(given):
        remove(settings, "receiver.input")
    for key, value in changes.items():
        _set(settings, key, value, defaults)
    if changes.get("pilots.superimposed", 0) is None and flatten(given).get("pilots.superimposed"):
        remove(settings, "pilots")
    return settings


def remove(settings: dict[str, Any], key: str) -> None:
    """Remove a section, or one of a section's keys, if it is there."""
    section, _, last = key.rpartition(".")
    node = settings.get(section) if section else settings
    if isinstance(node, dict):
        node.pop(last, None)


def _replaced_keys(changes: Mapping[str, Any]) -> Iterator[str]:
    given = [key for key, value in changes.items() if value is not None]
    for rivals in _RIVALS:
        for chosen, other in permutations(rivals, 2):
            if any(is_within(key, *chosen) for key in given):
                yield from other


def _set(settings: dict[str, Any], key: str, value: Any, defaults: dict[str, Any]) -> None:
    *parents, last = key.split(".")
    node, default = settings, defaults
    for depth, parent in enumerate(parents):
        default = default[parent] if isinstance(default.get(parent), dict) else {}
        # One end of a range keeps the default's other end. A section fills in its own defaults.
        inner = node.get(parent)
        if inner is None and value is None and parent in _ABSENT_BY_DEFAULT:
            return
        if inner is None or isinstance(inner, bool):
            inner = default if depth else {}
        if not isinstance(inner, dict):
            raise RecipeError(f"Cannot set {key}: {parent} is {show(inner)}. Set all of {parent} instead.")
        node[parent] = dict(inner)
        node = node[parent]
    # Other keys are filled in when the settings are read.
    node[last] = default.get(last) if value is None and last in ("name", "min", "max") else value
