"""The recipe as a whole: how it is loaded and named, and the physics that it states."""

import html
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import ValidationError, model_validator

from chanest_xr.bundled import pipelines
from chanest_xr.channels import SOURCE_SETTINGS, ChannelRecipe, ChannelSource, source_of
from chanest_xr.errors import RecipeError
from chanest_xr.fields import CONDITIONS
from chanest_xr.phy import frame as sent
from chanest_xr.phy.modulation import BITS_PER_SYMBOL
from chanest_xr.phy.numerology import SPEED_OF_LIGHT_MPS, Numerology
from chanest_xr.phy.pilots import PilotPattern
from chanest_xr.recipe import physics
from chanest_xr.recipe.checks import CHECKS, UNREAD_BY_WAVEFORM, IdleSetting, refuse_seconds
from chanest_xr.recipe.distributions import Distribution, bounds, converted
from chanest_xr.recipe.fingerprints import deciding_settings, fingerprint, splits_version
from chanest_xr.recipe.keys import Key, flatten, is_within, keys_of, nest
from chanest_xr.recipe.overrides import ALTERNATIVES, apply_overrides, remove
from chanest_xr.recipe.readers import Refusal, Section, boolean, integer, list_of, one_line, one_of, spell
from chanest_xr.recipe.sections import (
    Allocation,
    Antennas,
    Carrier,
    Dmrs,
    Frame,
    Impairments,
    Interferer,
    Otfs,
    Pilots,
    Precoding,
    Receiver,
    Scenario,
    Split,
    default_input,
    taps_of,
)
from chanest_xr.recipe.text import read_settings

MAX_SAMPLES = 10_000_000
_INTERFERENCE = replace(boolean, allowed="true or false. It means ISI and ICI; for another cell, set interferer")


class _HidesPydantic(type(Section)):  # type: ignore[misc]
    def __dir__(cls) -> list[str]:
        """Keep hundreds of lines on inherited methods out of `help(Recipe)`."""
        return [name for name in vars(cls) if not name.startswith(("_", "model_"))]


class Recipe(Section, metaclass=_HidesPydantic):
    """Everything that decides a dataset's values. Make one with `Recipe.load`. The defaults are those of `chanest_fr3`.

    A *condition* is a number, a list that is a balanced choice, or a uniform range `{min: A, max: B}`.
    """

    name: Annotated[str, one_line] = "chanest_fr3"
    """By default, the name of the recipe's file."""
    overridden: Annotated[tuple[str, ...] | None, list_of(one_line)] = None
    """Written for you: the keys that were overridden in your own recipe, for its title."""
    samples: Annotated[int, integer(1, MAX_SAMPLES)] = 10_000
    """Inputs and labels may fill 200 MB a sample, and 10 TB in all."""
    seed: Annotated[int, integer(0, 2**63 - 1)] = 42
    carrier: Carrier = Carrier()
    frame: Frame = Frame()
    allocation: Allocation = Allocation()
    waveform: Annotated[str, one_of("ofdm", "otfs")] = "ofdm"
    """otfs is multicarrier OTFS, with a cyclic prefix for each symbol."""
    otfs: Otfs = Otfs()
    dmrs: Dmrs = Dmrs()
    pilots: Pilots | None = None
    antennas: Antennas = Antennas()
    precoding: Precoding | None = None
    scenario: Scenario = Scenario()
    interferer: Interferer | None = None
    impairments: Impairments = Impairments()
    interference: Annotated[bool, _INTERFERENCE] = True
    """false gives the plain Y = HX + W, with the same fading and noise."""
    receiver: Receiver = Receiver()
    label: Annotated[str, one_of("all_paths", "drop_precursors")] = "all_paths"
    """drop_precursors leaves out paths that arrive more than half a prefix before the receiver's clock."""
    payload: Annotated[str, one_of("none", *BITS_PER_SYMBOL)] = "none"
    """The data around the pilots. It adds the tensors `y_received` and `x_sent`."""
    split: Split = Split()

    @model_validator(mode="before")
    @classmethod
    def _input_follows_the_pilots(cls, given: Any) -> Any:
        receiver = given.get("receiver") or {} if isinstance(given, dict) else None
        if isinstance(receiver, dict) and receiver.get("input") is None and default_input(given) == "ls":
            return {**given, "receiver": {**receiver, "input": "ls"}}
        return given

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        for check in CHECKS:
            check(self)
        return self

    @classmethod
    def load(cls, source: "str | Path | Recipe", overrides: Mapping[str, Any] | None = None) -> "Recipe":
        """Return the recipe of a pipeline's name, a YAML file or another recipe.

        `overrides` maps dotted keys to values, such as `{"samples": 2000, "antennas.rx": 2}`. None returns a key to
        its default.
        """
        if not isinstance(source, str | Path | Recipe):
            raise RecipeError(f"A recipe is a pipeline's name, a path or a Recipe, not a {type(source).__name__}.")
        if isinstance(source, Recipe) and not overrides:
            return source
        settings = source.to_dict() if isinstance(source, Recipe) else read_settings(source)
        where = source.name if isinstance(source, Recipe) else str(source)
        if overrides:
            own_name = {"name": source.name if isinstance(source, Recipe) else Path(source).stem}
            settings = apply_overrides(settings, overrides, cls().to_dict() | own_name)
        recipe = cls._without_idle_settings(settings, where, overrides or {})
        try:
            refuse_seconds(recipe)
        except Refusal as refusal:
            raise RecipeError(f"{where}: {refusal.key} {refusal}") from None
        return recipe._noting(overrides) if overrides else recipe

    @classmethod
    def _without_idle_settings(cls, settings: dict[str, Any], where: str, overrides: Mapping[str, Any]) -> "Recipe":
        """Return the recipe, less the settings that overriding its channels or its waveform has left without effect."""
        changed = flatten(overrides)
        for _ in range(len(flatten(settings))):
            try:
                return cls.from_dict(settings, where)
            except RecipeError as error:
                idle = error.__cause__
                if not isinstance(idle, IdleSetting) or not any(is_within(key, *idle.causes) for key in changed):
                    raise
                # One sweep may set the keys of both waveforms.
                if "waveform" not in idle.causes and any(is_within(key, idle.section) for key in changed):
                    raise
                remove(settings, idle.section)
        return cls.from_dict(settings, where)

    def _noting(self, overrides: Mapping[str, Any]) -> "Recipe":
        """Return the recipe with a note of what was overridden, where a comparison with a pipeline cannot tell it."""
        noted = None
        if "name" not in overrides and self.name not in pipelines():
            noted = tuple(dict.fromkeys([*(self.overridden or ()), *flatten(overrides)])) or None
        return self.model_copy(update={"overridden": noted})

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any], source: str = "recipe") -> "Recipe":
        """Return the recipe that nested settings state. Errors start with `source`."""
        try:
            return cls.model_validate(dict(settings))
        except ValidationError as error:
            first = error.errors()[0]
            refusal = first.get("ctx", {}).get("error")
            key = ".".join(filter(None, [*map(str, first["loc"]), getattr(refusal, "key", "")]))
            complaint = refusal or ("is missing." if first["type"] == "missing" else f"is wrong: {first['msg']}.")
            raise RecipeError(f"{source}: {key} {complaint}") from refusal

    def to_dict(self) -> dict[str, Any]:
        """Return every setting that has an effect, defaults included, as plain values."""
        left_out = self._unused_keys()
        settings = flatten(self.model_dump(mode="json", exclude_none=True))
        return nest({key: value for key, value in settings.items() if not is_within(key, *left_out)})

    def portable(self) -> "Recipe":
        """Return the recipe as it is published: a paths file keeps its name and content, but not its folder."""
        if self.scenario.paths is None:
            return self
        paths = self.scenario.paths.model_copy(update={"file": self.scenario.paths.name})
        return self.model_copy(update={"scenario": self.scenario.model_copy(update={"paths": paths})})

    def to_yaml(self) -> str:
        """Return the text of a file that loads as this recipe."""
        return yaml.safe_dump(self.to_dict(), sort_keys=False, default_flow_style=None, allow_unicode=True, width=110)

    def _repr_html_(self) -> str:
        """Return the table that a notebook shows."""
        settings = {"fingerprint": self.fingerprint, **flatten(self.to_dict())}
        rows = [f"<tr><th>{key}</th><td>{html.escape(spell(value))}</td></tr>" for key, value in settings.items()]
        return f"<table><caption>{html.escape(self.title)}</caption>{''.join(rows)}</table>"

    @classmethod
    def reference(cls) -> list[Key]:
        """Return the name, default, allowed values and meaning of every key."""
        return list(keys_of(cls, cls().to_dict()))

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings that are not at their defaults, by dotted key."""
        changed = flatten(self.model_dump(mode="json", exclude_none=True, exclude_defaults=True))
        if self.scenario.doppler_hz == Scenario().doppler_hz:
            changed.pop("scenario.doppler_hz", None)
        if self.dmrs.ports == tuple(range(self.layers)):
            del changed["dmrs.ports"]
        if self.allocation.symbols == self.numerology.symbols - self.allocation.first_symbol:
            del changed["allocation.symbols"]
        if self.precoding:
            changed["precoding.layers"] = self.layers
        return changed

    @property
    def fingerprint(self) -> str:
        """A hash of every setting that decides a value. Recipes with equal fingerprints give equal data."""
        return fingerprint(self.to_dict(), self.changed_settings, self.versions)

    @property
    def versions(self) -> dict[str, int]:
        """The version of each part of this library that decides the recipe's values, if it is past the first."""
        versions = {name: source.version for name, source in self.sources.items()}
        shares = [share for _, share in self.split]
        versions["splits"] = splits_version(self.samples, len(self.scenario.profiles), shares, self.scenario.paths)
        return {name: version for name, version in versions.items() if version > 1}

    def differences(self, other: "Recipe", *, ignoring: Iterable[str] = ()) -> dict[str, Any]:
        """Return this recipe's value of each dotted key in which the two differ, and None for a key that it lacks.

        Names never count, nor do the keys and sections in `ignoring`.
        """
        settings = self.to_dict()
        ours, theirs = deciding_settings(settings), deciding_settings(other.to_dict())
        changed = self.changed_settings.keys() | other.changed_settings.keys()
        differing = [key for key in ours | theirs if key in changed and ours.get(key) != theirs.get(key)]
        ignored = tuple(ignoring)
        return {key: flatten(settings).get(key) for key in differing if not is_within(key, *ignored)}

    @property
    def title(self) -> str:
        """The name, and what was changed under that name: `chanest_fr3 with antennas.rx=2`."""
        changes = self.differences(_pipeline(self.name)) if self.name in pipelines() else self._overridden_settings()
        unused = self._unused_keys()
        listed = ", ".join(f"{key}={spell(value)}" for key, value in changes.items() if not is_within(key, *unused))
        return f"{self.name} with {listed}" if listed else self.name

    def _overridden_settings(self) -> dict[str, Any]:
        """Return the value of each setting that `overridden` touches, and None for a key that was removed."""
        settings = flatten(self.to_dict())
        found: dict[str, Any] = {}
        for noted in self.overridden or ():
            touched = {key: value for key, value in settings.items() if is_within(key, noted) or is_within(noted, key)}
            found |= touched or {noted: None}
        return found

    def _unused_keys(self) -> list[str]:
        """Return the keys and sections that no source reads, or that their alternative has replaced."""
        replaced = [key for key, alternative in ALTERNATIVES.items() if attrgetter(alternative)(self) is not None]
        return [*self.idle_keys, *replaced, *UNREAD_BY_WAVEFORM[self.waveform]]

    @property
    def sources(self) -> Mapping[str, ChannelSource]:
        """What draws each profile's channels, by the profile's name."""
        return self.sources_for(physics.channels(self))

    def sources_for(self, channels: ChannelRecipe) -> Mapping[str, ChannelSource]:
        """Return sources of the recipe's profiles that draw other channels, such as the interferer's."""
        profiles = [given if isinstance(given, str) else taps_of(given) for given in self.scenario.profiles]
        sources = [source_of(channels, given) for given in ([self.scenario.paths] if self.scenario.paths else profiles)]
        return {source.name: source for source in sources}

    @property
    def idle_keys(self) -> list[str]:
        """The keys that some channel sources read, but none of this recipe's."""
        used = frozenset().union(*(source.settings for source in self.sources.values()))
        return [key for key in SOURCE_SETTINGS if key not in used]

    @property
    def conditions(self) -> dict[str, Distribution]:
        """How each numeric condition is drawn, by its coordinate's name and in its unit.

        One that a channel source measures for any sample is left out.
        """
        scenario = self.scenario
        stated = {"snr": scenario.snr_db, "delay_spread": scenario.delay_spread_ns, **self._motion()}
        if "scenario.travel_azimuth_deg" not in self.idle_keys:
            stated["travel_azimuth"] = scenario.headings_deg
        changed = self.changed_settings
        stated |= {name: attrgetter(row.setting)(self) for name, row in CONDITIONS.items() if row.setting in changed}
        measured = {name for source in self.sources.values() for name in source.conditions}
        return {name: values for name, values in stated.items() if name not in measured}

    def _motion(self) -> dict[str, Distribution]:
        """Return the Doppler and the speed, of which the recipe states one."""
        speed, doppler = self.scenario.speed_mps, self.scenario.doppler_hz
        if doppler is not None:
            return {"doppler": doppler, "speed": converted(doppler, lambda hertz: hertz * self.wavelength_m)}
        assert speed is not None
        return {"doppler": converted(speed, lambda mps: mps / self.wavelength_m), "speed": speed}

    def bounds(self, key: str) -> tuple[float, float]:
        """Return the least and the greatest value of a condition's key, such as `scenario.snr_db`."""
        return bounds(attrgetter(key)(self))

    @property
    def numerology(self) -> Numerology:
        carrier = self.carrier
        return Numerology(carrier.subcarrier_spacing_khz, carrier.resource_blocks, carrier.cyclic_prefix == "extended")

    @property
    def layers(self) -> int:
        """What the coordinate `tx` counts. Without precoding, each transmit antenna sends a layer."""
        return self.precoding.layers if self.precoding else self.antennas.tx

    @property
    def link_power(self) -> float:
        """The mean power of the channel from a layer to a receive antenna, if no precoder favours its directions."""
        return self.antennas.mean_link_power / (self.layers if self.antennas.transmit_power == "total" else 1)

    @property
    def sent_frame(self) -> sent.Frame:
        """The slots of a sample, with their pilots, their room for data and their precoding."""
        return physics.sent_frame(self)

    @property
    def pilot_pattern(self) -> PilotPattern:
        """The pilots of the first slot."""
        return self.sent_frame.pilots

    @property
    def wavelength_m(self) -> float:
        return SPEED_OF_LIGHT_MPS / (self.carrier.frequency_ghz * 1e9)

    @property
    def stated_doppler_bounds_hz(self) -> tuple[float, float]:
        """The least and greatest Doppler of the recipe's motion, whether it states a Doppler or a speed."""
        return bounds(self._motion()["doppler"])

    @property
    def doppler_bounds_hz(self) -> tuple[float, float]:
        """The bounds of every sample's Doppler."""
        lows, highs = zip(*(source.doppler_bounds_hz for source in self.sources.values()), strict=True)
        return min(lows), max(highs)

    @property
    def greatest_shift_hz(self) -> float:
        """The most that Doppler and the frequency offset together can shift a ray."""
        return self.doppler_bounds_hz[1] + max(map(abs, bounds(self.impairments.frequency_offset_hz)))

    @property
    def longest_delay_ns(self) -> float:
        """The latest that any path of any sample can arrive."""
        return max(source.latest_delay_ns for source in self.sources.values())


@lru_cache
def _pipeline(name: str) -> Recipe:
    return Recipe.load(name)


def _help_for(key: Key) -> str:
    heading = f"{key.name} = {key.default}" if key.default else key.name
    text = f"{key.allowed[0].upper()}{key.allowed[1:]}. {key.meaning}"
    return f"\n    {heading}\n" + textwrap.indent(textwrap.fill(text, 100), " " * 8)


Recipe.__doc__ = f"{Recipe.__doc__}" + "".join(map(_help_for, Recipe.reference()))
