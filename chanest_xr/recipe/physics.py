"""From a recipe's settings to what is sent, and to the channels that it goes through."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from chanest_xr.channels.source import Antennas, ChannelRecipe
from chanest_xr.phy.dmrs import Dmrs
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.patterns import CombPilots, ElementPilots, EmbeddedPilot, SuperimposedPilots
from chanest_xr.phy.pilots import PilotPattern
from chanest_xr.phy.precoding import Precoding
from chanest_xr.recipe.distributions import bounds
from chanest_xr.recipe.sections import Array

if TYPE_CHECKING:
    from chanest_xr.recipe.model import Recipe

_INTERFERER_PAYLOAD = "16qam"
_CELL_IDS = 1008


def allocated_symbols(recipe: "Recipe") -> range:
    first, count = recipe.allocation.first_symbol, recipe.allocation.symbols
    return range(first, first + count if count else recipe.numerology.symbols)


def pilot_pattern(recipe: "Recipe", ports: tuple[int, ...], cell_id: int) -> PilotPattern:
    """Return the recipe's kind of pilots for one layer on each port. Only DM-RS tells the ports' numbers apart."""
    numerology, own, layers = recipe.numerology, recipe.pilots, len(ports)
    common: dict[str, Any] = {"cell_id": cell_id}
    if len(allocated := allocated_symbols(recipe)) < numerology.symbols:
        common["allocation"] = allocated.start, allocated.stop

    if recipe.waveform == "otfs":
        guard = math.ceil(round(recipe.otfs.guard_ns * 1e-9 * numerology.subcarriers * numerology.spacing_hz, 9))
        return EmbeddedPilot(numerology, guard, layers, amplitude=recipe.otfs.pilot_share**0.5, **common)
    if own is None:
        settings: dict[str, Any] = recipe.dmrs.model_dump(exclude_none=True) | {"ports": ports}
        return Dmrs(numerology, amplitude=(recipe.dmrs.groups_without_data or 1) ** 0.5, **settings, **common)
    if own.superimposed:
        return SuperimposedPilots(numerology, layers, amplitude=own.superimposed**0.5, **common)
    common["amplitude"] = 10 ** (own.boost_db / 20)
    if own.elements and own.period:
        return ElementPilots(numerology, own.elements, own.period, layers, **common)
    assert own.symbols and own.subcarrier_step
    return CombPilots(numerology, own.symbols, own.subcarrier_step, layers, **common)


def _precoding(recipe: "Recipe") -> Precoding | None:
    if recipe.precoding is None:
        return None
    numerology, array, bundle = recipe.numerology, channels(recipe).antennas.tx_array, recipe.precoding.bundle
    subcarriers = min(12 * bundle, numerology.subcarriers) if isinstance(bundle, int) else numerology.subcarriers
    if len(array.slants_deg) == 2:
        halves, rows, columns = 2, array.rows, array.columns
    elif array.rows % 2 == 0:
        halves, rows, columns = 2, array.rows // 2, array.columns
    elif array.rows == 1 and array.columns % 2 == 0:
        halves, rows, columns = 2, 1, array.columns // 2
    else:
        halves, rows, columns = 1, array.rows, array.columns
    is_held = recipe.frame.ahead is not None
    return Precoding(recipe.precoding.kind, recipe.layers, subcarriers, halves, rows, columns, is_held)


@lru_cache(maxsize=16)
def sent_frame(recipe: "Recipe") -> Frame:
    pilots = pilot_pattern(recipe, recipe.dmrs.ports or tuple(range(recipe.layers)), recipe.carrier.cell_id)
    return Frame(pilots, recipe.payload, *recipe.frame.numbers, _precoding(recipe))


def interfering_frame(recipe: "Recipe") -> Frame:
    """Return what the interferer sends: our kind of pilots from its first ports, and always data."""
    assert recipe.interferer
    given = recipe.interferer.cell_id
    cell_id = (recipe.carrier.cell_id + 3) % _CELL_IDS if given is None else given
    pilots = pilot_pattern(recipe, tuple(range(recipe.interferer.layers)), cell_id)
    return Frame(pilots, _INTERFERER_PAYLOAD, recipe.frame.numbers[0])


@lru_cache(maxsize=64)
def channels(recipe: "Recipe") -> ChannelRecipe:
    antennas, scenario = recipe.antennas, recipe.scenario
    tx_array = (antennas.tx_array or Array()).holding(antennas.tx, at_user=antennas.direction == "uplink")
    rx_array = (antennas.rx_array or Array()).holding(antennas.rx, at_user=antennas.direction == "downlink")
    return ChannelRecipe(
        numerology=recipe.numerology,
        frequency_ghz=recipe.carrier.frequency_ghz,
        antennas=Antennas(tx_array, rx_array, antennas.direction, antennas.correlation),
        link_power=recipe.link_power,
        doppler_bounds_hz=recipe.stated_doppler_bounds_hz,
        longest_spread_ns=bounds(scenario.delay_spread_ns)[1],
        line_of_sight_phase=scenario.line_of_sight_phase,
        travel_zenith_deg=90 if scenario.travel_zenith_deg is None else scenario.travel_zenith_deg,
        slots_spanned=recipe.frame.slots_spanned,
    )


def interfering_channels(recipe: "Recipe") -> ChannelRecipe:
    """Return the channels from a row of antennas, one for each interfering layer. Their powers sum to one."""
    assert recipe.interferer
    ours, layers = channels(recipe), recipe.interferer.layers
    row = replace(ours.antennas.tx_array, rows=1, columns=layers, slants_deg=ours.antennas.tx_array.slants_deg[:1])
    return replace(ours, antennas=replace(ours.antennas, tx_array=row), link_power=1 / layers)
