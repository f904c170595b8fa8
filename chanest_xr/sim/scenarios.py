"""Each sample's conditions, drawn from a recipe."""

from collections.abc import Callable

import numpy as np

from chanest_xr.arrays import BoolArray, FloatArray, IntArray, TextArray
from chanest_xr.channels import Scenarios
from chanest_xr.channels.user_paths.source import PATHS_FIELD
from chanest_xr.channels.user_paths.table import PathTable
from chanest_xr.draws import Stream, blocks, condition_stream, permutation, sample_seeds, uniform
from chanest_xr.errors import RecipeError
from chanest_xr.fields import CONDITIONS, FIELDS, IMPAIRMENTS
from chanest_xr.phy.antennas import FROM_GEOMETRY, SINGLE_LINK
from chanest_xr.recipe import Distribution, Recipe, Span, hardest_fifth
from chanest_xr.recipe.fingerprints import SPLIT_CONDITIONS
from chanest_xr.recipe.paths_file import PathsFile
from chanest_xr.recipe.stored import why_not_reproducible
from chanest_xr.sim.splits import SPLITS, balanced_splits, line_up, position_splits, spread_over, stratified_splits

# The seeds of every dataset lie in the first range of this size.
_SEEDS_IN_A_RANGE = 2**53
# A source measures its conditions for this many samples at a time, which bounds its memory.
_MEASURED_AT_ONCE = 4096


def category_names(recipe: Recipe) -> dict[str, tuple[str, ...]]:
    """Return the names that each categorical field of the recipe's scenarios indexes."""
    single = recipe.antennas.tx == recipe.antennas.rx == 1
    levels = (*recipe.antennas.correlation, FROM_GEOMETRY)
    return {"profile": tuple(recipe.sources), "mimo_correlation": (SINGLE_LINK,) if single else levels, "split": SPLITS}


def scenario_coordinates(recipe: Recipe, scenarios: Scenarios) -> dict[str, FloatArray | IntArray | TextArray]:
    """Return one array per field, with categories spelled out."""
    columns = {name: np.ascontiguousarray(scenarios[name]) for name in scenarios.dtype.names or () if name in FIELDS}
    columns["sample"] = np.arange(len(scenarios))
    # An impairment that is not set is logged too, so that Datasets with and without it can be joined.
    columns = {name: condition_or_zero(scenarios, name) for name in IMPAIRMENTS} | columns
    return columns | {name: np.array(names, object)[columns[name]] for name, names in category_names(recipe).items()}


def condition_or_zero(scenarios: Scenarios, name: str) -> FloatArray:
    """Return a condition, such as `timing_error`, that scenarios have only if their recipe sets it."""
    return scenarios[name] if name in (scenarios.dtype.names or ()) else np.broadcast_to(0.0, len(scenarios))


def draw_scenarios(recipe: Recipe) -> Scenarios:
    """Return the conditions of all the recipe's samples."""
    return _draw_scenarios(recipe, seed_range=0, split=None)


def draw_unseen_scenarios(recipe: Recipe, split: str | None = None, seed_range: int = 1) -> Scenarios:
    """Return the conditions of `recipe.samples` samples whose seeds no dataset has. `recipe.seed` says which ones.

    With `split`, all are in that split and use only its positions of a paths file. Then a sample also keeps its seed,
    profile, antenna correlation and position, whichever condition of the recipe changes.

    Uses that must not share a seed each take a `seed_range` of their own, from 1 to 1023.
    """
    return _draw_scenarios(recipe, seed_range, split)


def positions_of_split(recipe: Recipe, split: str) -> IntArray:
    """Return all of a paths file's positions that unseen samples of a split may have. Without a file there are none."""
    if recipe.scenario.paths is None:
        return np.empty(0, np.int64)
    table = recipe.scenario.paths.open()
    return table.positions[_splits_of_positions(recipe, table) == SPLITS.index(split)]


def _draw_scenarios(recipe: Recipe, seed_range: int, split: str | None) -> Scenarios:
    if obstacle := why_not_reproducible(recipe):
        raise RecipeError(f"{recipe.title} cannot be simulated here: {obstacle}.")
    scenarios = _blank_scenarios(recipe)
    for block, indices in blocks(recipe.samples):
        scenarios["seed"][block] = seed_range * _SEEDS_IN_A_RANGE + sample_seeds(recipe.seed, indices)
    extreme = _in_hardest_corner(recipe)
    balanced_within = np.zeros_like(extreme) if split else extreme
    scenarios["profile"] = _deal(recipe.seed, Stream.PROFILE, len(recipe.sources), balanced_within)
    _draw_corner_conditions(recipe, scenarios, extreme)
    _draw_headings(recipe, scenarios)
    _draw_optional_conditions(recipe, scenarios)
    if recipe.scenario.paths:
        _visit_positions(recipe, recipe.scenario.paths, scenarios, split, shuffled=seed_range > 0)
    _add_conditions_of_sources(recipe, scenarios)
    if not recipe.scenario.paths:
        scenarios["split"] = SPLITS.index(split) if split else _splits(stratified_splits, recipe, scenarios)
    # Dealt after the splits, so that variants which differ only in their antennas have the same ones.
    _deal_correlation_levels(recipe, scenarios)
    # Small datasets get their final splits last, so that no sample's channel depends on those.
    if "splits" in recipe.versions and not (split or recipe.scenario.paths):
        scenarios["split"] = _splits(balanced_splits, recipe, scenarios)
    return scenarios


def _blank_scenarios(recipe: Recipe) -> Scenarios:
    """Return records with a field for each condition that the recipe or a source gives. Amounts start as NaN."""
    given = {"delay_spread", "doppler", "speed", *recipe.conditions}
    given.update(*(source.conditions for source in recipe.sources.values()))
    amounts = [name for name, row in CONDITIONS.items() if name in given and not row.flag]
    flags = [name for name, row in CONDITIONS.items() if name in given and row.flag]
    types: dict[str, type] = {"seed": np.int64} | dict.fromkeys(amounts, np.float64)
    types |= dict.fromkeys(category_names(recipe), np.int16) | dict.fromkeys(flags, np.bool_)
    if recipe.scenario.paths:
        types |= {"position": np.int64, "channel_id": np.int64, PATHS_FIELD: object}
    scenarios = np.zeros(recipe.samples, list(types.items()))
    scenarios[amounts] = np.nan
    return scenarios


def _draw(recipe: Recipe, stream: int, values: Distribution, count: int, start: int = 0) -> FloatArray | float:
    """Draw one condition for `count` samples, using 2·count of the stream's positions from `start`."""
    if isinstance(values, tuple):
        return np.array(values)[permutation(recipe.seed, stream, count, start) % len(values)]
    if not isinstance(values, Span):
        return values
    strata = permutation(recipe.seed, stream, count, start) if recipe.scenario.sampling == "stratified" else None
    drawn = np.empty(count)
    for block, indices in blocks(count):
        quantiles = uniform(recipe.seed, stream, start + count + indices)
        drawn[block] = values.at(quantiles if strata is None else (strata[block] + quantiles) / count)
    return drawn


def _deal(seed: int, stream: Stream, choices: int, groups: IntArray) -> IntArray:
    """Return shuffled choices that are balanced overall and within each group."""
    count = len(groups)
    ranks = permutation(seed, stream, count)
    if not groups.any():
        return ranks % choices
    dealt = np.empty(count, np.int16)
    dealt[line_up(groups, ranks)] = np.arange(count, dtype=np.int32) % choices
    return dealt


def _in_hardest_corner(recipe: Recipe) -> BoolArray:
    """Return which samples are drawn from the hardest corner."""
    extremes = round(recipe.scenario.extreme_fraction * recipe.samples)
    if extremes == 0:
        return np.zeros(recipe.samples, bool)
    return permutation(recipe.seed, Stream.EXTREME, recipe.samples) < extremes


def _draw_corner_conditions(recipe: Recipe, scenarios: Scenarios, extreme: BoolArray) -> None:
    """Draw SNR, delay spread and motion, which are the three that have a hardest corner."""
    scenario, count = recipe.scenario, recipe.samples
    extremes = int(extreme.sum())
    by_speed = scenario.doppler_hz is None
    for name, stream, values in [
        ("snr", Stream.SNR, scenario.snr_db),
        ("delay_spread", Stream.DELAY_SPREAD, scenario.delay_spread_ns),
        ("speed" if by_speed else "doppler", Stream.MOTION, scenario.speed_mps or scenario.doppler_hz or 0.0),
    ]:
        hardest = hardest_fifth(values, lowest=name == "snr")
        scenarios[name][~extreme] = _draw(recipe, stream, values, count - extremes)
        scenarios[name][extreme] = _draw(recipe, stream, hardest, extremes, start=2 * count)
    if by_speed:
        scenarios["doppler"] = scenarios["speed"] / recipe.wavelength_m
    else:
        scenarios["speed"] = scenarios["doppler"] * recipe.wavelength_m


def _reads(recipe: Recipe, scenarios: Scenarios, key: str) -> BoolArray:
    """Return which samples have a source that reads a key."""
    return np.array([key in source.settings for source in recipe.sources.values()])[scenarios["profile"]]


def _draw_headings(recipe: Recipe, scenarios: Scenarios) -> None:
    if "travel_azimuth" in recipe.conditions:
        rows = _reads(recipe, scenarios, "scenario.travel_azimuth_deg")
        scenarios["travel_azimuth"][rows] = _draw(recipe, Stream.TRAVEL, recipe.scenario.headings_deg, int(rows.sum()))


def _draw_optional_conditions(recipe: Recipe, scenarios: Scenarios) -> None:
    """Draw each condition that `fields.py` ties to a key, if the recipe sets that key."""
    for name, values in recipe.conditions.items():
        if CONDITIONS[name].setting:
            scenarios[name] = _draw(recipe, condition_stream(name), values, recipe.samples)


def _visit_positions(recipe: Recipe, file: PathsFile, scenarios: Scenarios, split: str | None, shuffled: bool) -> None:
    """Give the samples the file's positions in turn, and each position's paths and split."""
    table = file.open()
    splits = _splits_of_positions(recipe, table)
    visited = np.flatnonzero(splits == SPLITS.index(split)) if split else np.arange(len(splits))
    if len(visited) == 0:
        raise RecipeError(f"None of the {len(splits)} positions of {file.name} is in the {split} split.")
    if shuffled:
        visited = visited[permutation(recipe.seed, Stream.POSITION, len(visited))]
    elif "splits" in recipe.versions and recipe.samples < len(visited):
        visited = visited[spread_over(recipe.seed, splits[visited], recipe.samples)]
    visited = visited[: recipe.samples]
    turns = np.arange(recipe.samples) % len(visited)
    scenarios["position"] = table.positions[visited][turns]
    scenarios["channel_id"] = table.channel_ids[scenarios["position"]]
    scenarios[PATHS_FIELD] = table.references(table.positions[visited])[turns]
    scenarios["split"] = splits[visited][turns]


def _splits_of_positions(recipe: Recipe, table: PathTable) -> IntArray:
    """Return the split of each position that has a path. Copies of one channel share theirs."""
    channels = table.channel_numbers if "splits" in recipe.versions else np.arange(len(table.positions))
    return position_splits(_shares(recipe), channels.max() + 1)[channels]


def _add_conditions_of_sources(recipe: Recipe, scenarios: Scenarios) -> None:
    if not any(source.conditions for source in recipe.sources.values()):
        return
    for profile, source in enumerate(recipe.sources.values()):
        members = np.flatnonzero(scenarios["profile"] == profile)
        for start in range(0, len(members), _MEASURED_AT_ONCE):
            rows = members[start : start + _MEASURED_AT_ONCE]
            for name, values in source.draw_conditions(scenarios[rows]).items():
                if name in (scenarios.dtype.names or ()):
                    scenarios[name][rows] = values


def _shares(recipe: Recipe) -> list[float]:
    return [getattr(recipe.split, split) for split in SPLITS]


def _splits(rule: Callable[..., IntArray], recipe: Recipe, scenarios: Scenarios) -> IntArray:
    conditions = [scenarios[name] for name in SPLIT_CONDITIONS]
    return rule(recipe.seed, _shares(recipe), scenarios["profile"], conditions)


def _deal_correlation_levels(recipe: Recipe, scenarios: Scenarios) -> None:
    """Deal the levels evenly within each profile and split. The index after the last level stands for geometry."""
    levels = len(category_names(recipe)["mimo_correlation"]) - 1
    if levels == 0:
        return
    from_geometry = ~_reads(recipe, scenarios, "antennas.correlation")
    cells = (from_geometry * len(SPLITS) + scenarios["split"]) * len(recipe.sources) + scenarios["profile"]
    dealt = _deal(recipe.seed, Stream.CORRELATION, levels, cells)
    scenarios["mimo_correlation"] = np.where(from_geometry, levels, dealt)
