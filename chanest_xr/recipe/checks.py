"""The checks across a recipe's sections. Each raises a Refusal that names the key to change."""

from collections.abc import Callable, Iterator
from math import prod
from typing import TYPE_CHECKING, Any

from chanest_xr.channels import MAX_PATH_DELAY_NS, SOURCE_SETTINGS
from chanest_xr.channels.tdl import Awgn
from chanest_xr.phy.dmrs import Dmrs, port_count
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.patterns import CombPilots, ElementPilots, EmbeddedPilot, SuperimposedPilots
from chanest_xr.phy.pilots import PilotPattern
from chanest_xr.recipe.distributions import bounds
from chanest_xr.recipe.keys import is_within
from chanest_xr.recipe.physics import allocated_symbols, interfering_channels, pilot_pattern
from chanest_xr.recipe.readers import Refusal, refuse, spell
from chanest_xr.recipe.sections import MAX_LAYERS

if TYPE_CHECKING:
    from chanest_xr.recipe.model import Recipe

UNREAD_BY_WAVEFORM = {"ofdm": ("otfs",), "otfs": ("dmrs", "receiver.input")}
MAX_LINKS = 256
MAX_ANTENNA_PAIRS = 1024
MAX_SAMPLE_BYTES = 2 * 10**8
MAX_GRID_BYTES = 10**13
# A delay in nanoseconds that is shorter than this was meant in seconds. Light goes 0.3 mm in it.
_LEAST_LIKELY_NS = 1e-3


class IdleSetting(Refusal):
    """A key that nothing in the recipe reads. It lies in `section`, which one of the keys `causes` has made idle."""

    def __init__(self, complaint: str, key: str, section: str, causes: tuple[str, ...]) -> None:
        super().__init__(complaint, key)
        self.section = section
        self.causes = causes


def _changed_within(recipe: "Recipe", *sections: str) -> Iterator[tuple[str, str]]:
    """Yield each key of these sections that is not at its default, with its value as text."""
    return ((key, spell(value)) for key, value in recipe.changed_settings.items() if is_within(key, *sections))


def _every_setting_has_an_effect(recipe: "Recipe") -> None:
    if recipe.scenario.paths and "scenario.profiles" in recipe.changed_settings:
        raise Refusal("is set, but scenario.paths replaces the profiles. Remove one of the two.", "scenario.profiles")
    for key, _ in _changed_within(recipe, "dmrs") if recipe.pilots else ():
        raise Refusal("is set, but pilots replaces DM-RS. Remove one of the two.", key)
    names = spell(list(recipe.sources))
    for idle in recipe.idle_keys:
        for key, value in _changed_within(recipe, idle):
            complaint = f"is {value}, but has no effect on {names}: {SOURCE_SETTINGS[idle]}. Remove it."
            raise IdleSetting(complaint, key, idle, causes=("scenario.profiles", "scenario.paths"))
    for idle in UNREAD_BY_WAVEFORM[recipe.waveform]:
        for key, value in _changed_within(recipe, idle):
            complaint = f"is {value}, but has no effect while waveform is {recipe.waveform}. Remove it."
            raise IdleSetting(complaint, key, idle, causes=("waveform",))


def _keys_go_together(recipe: "Recipe") -> None:
    if recipe.waveform == "otfs":
        for key, value in _changed_within(recipe, "frame.ahead", "frame.step", "precoding", "allocation", "pilots"):
            raise Refusal(
                f"is {value}, but waveform is otfs, which spreads one grid with its own pilot over whole, consecutive "
                "slots. Remove one of the two.",
                key,
            )
    if recipe.interferer and recipe.scenario.paths:
        raise Refusal("is set, but scenario.paths holds no channel for it. Remove one of the two.", "interferer")
    if isinstance(recipe.sources.get("AWGN"), Awgn):
        for key, value in _changed_within(recipe, "precoding", "antennas.tx", "interferer.layers"):
            raise Refusal(
                f"is {value}, but scenario.profiles has AWGN, whose links are all alike and so carry only one layer, "
                "from one antenna. Remove one of the two.",
                key,
            )


def _layers_suit_the_antennas(recipe: "Recipe") -> None:
    tx, rx, layers = recipe.antennas.tx, recipe.antennas.rx, recipe.layers
    if layers > tx:
        raise Refusal(
            f"is {layers}, but antennas.tx is {tx}. There may be no more layers than antennas.", _layers_key(recipe)
        )
    if layers > MAX_LAYERS:
        raise Refusal(
            f"is {tx}, but without precoding each antenna sends a layer, and there may be at most {MAX_LAYERS}. "
            "Lower it, or set precoding.layers.",
            "antennas.tx",
        )
    for key, count, most in [(_layers_key(recipe), layers, MAX_LINKS), ("antennas.tx", tx, MAX_ANTENNA_PAIRS)]:
        if count * rx > most:
            raise Refusal(
                f"is {rx}, which with the {count} of {key} makes {count * rx} links, but there may be at most {most}. "
                "Lower either.",
                "antennas.rx",
            )


def _layers_key(recipe: "Recipe") -> str:
    return "precoding.layers" if recipe.precoding else "antennas.tx"


def _allocation_fits(recipe: "Recipe") -> None:
    allocated, symbols = allocated_symbols(recipe), recipe.numerology.symbols
    if allocated.stop > symbols or len(allocated) < 2:
        raise Refusal(
            f"is {allocated.start}, and with allocation.symbols that makes the symbols {allocated.start} to "
            f"{allocated.stop - 1}. But they must be at least two of the slot's, which are 0 to {symbols - 1}.",
            "allocation.first_symbol",
        )


def _pilots_fit(recipe: "Recipe") -> None:
    transmitters = {_layers_key(recipe): recipe.dmrs.ports or tuple(range(recipe.layers))}
    if recipe.interferer:
        transmitters["interferer.layers"] = tuple(range(recipe.interferer.layers))
    if len(transmitters[_layers_key(recipe)]) != recipe.layers:
        allowed = f"one port for each of the {recipe.layers} of {_layers_key(recipe)}"
        raise refuse(list(recipe.dmrs.ports or ()), allowed, "dmrs.ports")
    for key, ports in transmitters.items():
        pilots = pilot_pattern(recipe, ports, recipe.carrier.cell_id)
        if has_room := _HAS_ROOM.get(pilots.kind):
            has_room(pilots, key)
        _inside_the_allocation(pilots)
    _in_every_bundle(recipe.sent_frame)


def _dmrs_has_room(pilots: Dmrs, layers_key: str) -> None:
    available = port_count(pilots.type, pilots.length)
    kind = f"{'single' if pilots.length == 1 else 'double'}-symbol type {pilots.type} DM-RS"
    if pilots.layers > available:
        complaint = f"is {pilots.layers}, but {kind} has only {available} ports. Lower it, or set dmrs.length to 2."
        raise Refusal(complaint, layers_key)
    if max(pilots.ports) >= available:
        raise refuse(list(pilots.ports), f"ports from 0 to {available - 1}, which are those of {kind}", "dmrs.ports")
    if 0 < pilots.groups_without_data <= pilots.groups.max():
        allowed = f"at least {pilots.groups.max() + 1}, to cover the CDM groups of the {pilots.layers} of {layers_key}"
        raise refuse(pilots.groups_without_data, allowed, "dmrs.groups_without_data")


def _comb_has_room(pilots: CombPilots, layers_key: str) -> None:
    width = pilots.numerology.subcarriers
    if not pilots.layers <= pilots.subcarrier_step <= width:
        allowed = f"at least the {pilots.layers} of {layers_key}, and at most the grid's {width} subcarriers"
        raise refuse(pilots.subcarrier_step, allowed, "pilots.subcarrier_step")


def _elements_have_room(pilots: ElementPilots, layers_key: str) -> None:
    width, period, layers = pilots.numerology.subcarriers, pilots.period, pilots.layers
    last = max(subcarrier for _, subcarrier in pilots.elements)
    if not last < period <= width or last + layers > width:
        allowed = f"above the subcarrier {last} of pilots.elements, and with every layer's within the grid's {width}"
        raise refuse(period, allowed, "pilots.period")
    taken = {(symbol, (k + layer) % period) for symbol, k in pilots.elements for layer in range(layers)}
    if len(taken) < layers * len(pilots.elements):
        raise Refusal(
            f"would overlap for the {layers} of {layers_key}, since layer t is moved up by t subcarriers. "
            f"Keep a symbol's elements {layers} subcarriers apart, from one period to the next too.",
            "pilots.elements",
        )


def _superimposed_have_room(pilots: SuperimposedPilots, layers_key: str) -> None:
    if pilots.layers > 4:
        raise Refusal(f"is {pilots.layers}, but pilots.superimposed can tell only 4 layers apart.", layers_key)


def _guards_have_room(pilots: EmbeddedPilot, layers_key: str) -> None:
    guarded, width = pilots.layers * (2 * pilots.guard + 1), pilots.numerology.subcarriers
    if guarded >= width:
        raise Refusal(
            f"takes {guarded} delay bins for the {pilots.layers} of {layers_key}, which leaves none of the grid's "
            f"{width} for data. Shorten it, or lower carrier.subcarrier_spacing_khz.",
            "otfs.guard_ns",
        )


_HAS_ROOM: dict[str, Callable[[Any, str], None]] = {
    Dmrs.kind: _dmrs_has_room,
    CombPilots.kind: _comb_has_room,
    ElementPilots.kind: _elements_have_room,
    SuperimposedPilots.kind: _superimposed_have_room,
    EmbeddedPilot.kind: _guards_have_room,
}
_SYMBOLS_KEY = {Dmrs.kind: "dmrs.first_symbol", CombPilots.kind: "pilots.symbols"}


def _inside_the_allocation(pilots: PilotPattern) -> None:
    first, last = pilots.allocated[[0, -1]]
    if outside := [symbol for symbol in pilots.rows if not first <= symbol <= last]:
        where = "allocation" if pilots.allocation else "the slot"
        raise Refusal(
            f"puts pilots on symbol {outside[0]}, but {where} has only the symbols {first} to {last}.",
            _SYMBOLS_KEY.get(pilots.kind, f"pilots.{pilots.kind}"),
        )


def _in_every_bundle(frame: Frame) -> None:
    width = frame.bundles[0].stop
    rows = [row for of_symbol in frame.pilots.rows.values() for row in of_symbol] if len(frame.bundles) > 1 else []
    if any(len(set((row // width).tolist())) < len(frame.bundles) for row in rows):
        raise Refusal(
            f"is {width // 12}, but the pattern in pilots leaves a bundle without a pilot of some layer on a pilot "
            "symbol. Widen the bundles, or put the pilots closer together.",
            "precoding.bundle",
        )


def _sources_can_serve(recipe: "Recipe") -> None:
    interfering = recipe.sources_for(interfering_channels(recipe)) if recipe.interferer else {}
    for source in (*recipe.sources.values(), *interfering.values()):
        for key, complaint in source.objections().items():
            raise Refusal(complaint, key)


def _not_too_large(recipe: "Recipe") -> None:
    sample_bytes = 16 * recipe.layers * recipe.antennas.rx * prod(recipe.sent_frame.shape)
    if sample_bytes > MAX_SAMPLE_BYTES:
        raise Refusal(
            f"makes one sample's input and label {sample_bytes / 1e6:.0f} MB, but they may fill "
            f"{MAX_SAMPLE_BYTES / 1e6:.0f} MB. Use fewer slots, antennas or carrier.resource_blocks.",
            "frame",
        )
    most = MAX_GRID_BYTES // sample_bytes
    if recipe.samples > most:
        raise Refusal(
            f"is {recipe.samples}, but with this grid and these antennas must be at most {most}: "
            f"inputs and labels may fill {MAX_GRID_BYTES / 1e12:g} TB. Make several datasets with different seeds.",
            "samples",
        )


def _shifts_within_the_model(recipe: "Recipe") -> None:
    doppler = recipe.doppler_bounds_hz[1]
    limit = recipe.numerology.spacing_hz / 2
    if doppler > limit:
        by_speed = recipe.scenario.speed_mps is not None
        key, scale, unit = ("speed_mps", recipe.wavelength_m, "m/s") if by_speed else ("doppler_hz", 1, "Hz")
        raise Refusal(
            f"reaches {doppler * scale:g}, but must be from 0 to {limit * scale:g} {unit}: Doppler may be at most "
            "half the subcarrier spacing. Lower it, or raise carrier.subcarrier_spacing_khz.",
            f"scenario.{key}",
        )
    if recipe.greatest_shift_hz > limit:
        raise Refusal(
            f"reaches ±{recipe.greatest_shift_hz - doppler:g}, but with a Doppler of {doppler:g} Hz must be within "
            f"±{limit - doppler:g} Hz: together they may be at most half the subcarrier spacing. "
            "Lower either, or raise carrier.subcarrier_spacing_khz.",
            "impairments.frequency_offset_hz",
        )


def _delays_within_the_model(recipe: "Recipe") -> None:
    if not recipe.longest_delay_ns <= MAX_PATH_DELAY_NS:
        raise Refusal(
            f"reaches {recipe.bounds('scenario.delay_spread_ns')[1]:g}, which puts a path at "
            f"{recipe.longest_delay_ns:g} ns, but paths must arrive within {MAX_PATH_DELAY_NS} ns. "
            "Lower it, or shorten the custom profile.",
            "scenario.delay_spread_ns",
        )
    error = max(bounds(recipe.impairments.timing_error_samples), key=abs)
    limit = recipe.numerology.fft_size // 2
    if abs(error) > limit:
        raise Refusal(
            f"reaches {error:g}, but must be within ±{limit} samples, which is half of this grid's FFT.",
            "impairments.timing_error_samples",
        )


def refuse_seconds(recipe: "Recipe") -> None:
    """Refuse seconds typed where nanoseconds belong. A stored dataset's recipe is not asked, so that it still opens."""
    spread = recipe.scenario.delay_spread_ns
    times = [("scenario.delay_spread_ns", time) for time in (spread if isinstance(spread, tuple) else bounds(spread))]
    for profile in recipe.scenario.profiles:
        if not isinstance(profile, str) and profile.delays_ns:
            times.append(("scenario.profiles.delays_ns", max(profile.delays_ns)))
    for key, time in times:
        if 0 < time < _LEAST_LIKELY_NS:
            raise Refusal(f"has {time:g}, which looks like seconds, but is in nanoseconds. Write {time * 1e9:g}.", key)


CHECKS = (
    _keys_go_together,
    _every_setting_has_an_effect,
    _layers_suit_the_antennas,
    _allocation_fits,
    _pilots_fit,
    _sources_can_serve,
    _not_too_large,
    _shifts_within_the_model,
    _delays_within_the_model,
)
