"""Soundness checks. Each passes, fails, or says why it does not apply.

The statistical ones are set to fail sound data far less than once in a thousand times. They assume that the samples
were not selected by a measured value, such as `nmse`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from chanest_xr.analysis.grouping import group, is_categorical
from chanest_xr.analysis.scanning import RecipeSamples
from chanest_xr.arrays import BoolArray
from chanest_xr.dataset.overlap import is_seen, sample_keys
from chanest_xr.errors import DataError
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.pilots import Lattice
from chanest_xr.recipe.stored import GIVEN_PROFILE
from chanest_xr.sim.splits import SPLITS

PASSED = "passed"
FAILED = "failed"
NOT_APPLICABLE = "not applicable"

_UNLIKELY = 1e-6
"""The chance below which a statistical check fails."""
_LEAST_SAMPLES = 30
_ROUND_OFF = 1e-4
"""Of a channel that hardly fades, the power has less sampling error than the simulator has round-off."""
# In standard errors of the rank correlation.
_SHOWN = 3
_ABSENT = 2
_REVERSED = -4.5

Chances = Iterator[tuple[str, float]]
"""What was tested, and the chance that sound data is as far off."""


class Outcome(NamedTuple):
    status: str
    detail: str


def run_checks(dataset: xr.Dataset, samples: pd.DataFrame, parts: list[RecipeSamples]) -> pd.DataFrame:
    """Return each check's status and detail, by name."""
    outcomes = {
        "finite": finite(samples),
        "stored_metrics": _in_each(parts, stored_metrics),
        "link_power": _in_each(parts, link_power),
        "no_duplicates": no_duplicates(samples, parts),
        "separate_splits": separate_splits(dataset, samples),
        "balanced_splits": _in_each(parts, balanced_splits),
        "falls_with_snr": _in_each(parts, falls_with_snr),
        "rises_with_doppler": _in_each(parts, rises_with_doppler),
    }
    return pd.DataFrame(list(outcomes.values()), pd.Index(list(outcomes), name="check"))


def _in_each(parts: list[RecipeSamples], check: Callable[[RecipeSamples], Outcome]) -> Outcome:
    """Joined data fails if any part does, and else passes if any does."""
    outcomes = [check(part) for part in parts]
    if len(set(outcomes)) == 1:
        return outcomes[0]
    statuses = [outcome.status for outcome in outcomes]
    status = min(statuses, key=[FAILED, PASSED, NOT_APPLICABLE].index)
    first = statuses.index(status)
    detail = f"So for {statuses.count(status)} of the {len(parts)} recipes. In {parts[first].name}: "
    return Outcome(status, detail + outcomes[first].detail)


def _offenders(samples: pd.DataFrame, bad: pd.Series, complaint: str, fine: str) -> Outcome:
    """Pass if no sample is bad. Else fail, and name the first few."""
    if not bad.any():
        return Outcome(PASSED, fine)
    named = ", ".join(map(str, samples["sample"][bad].iloc[:5]))
    return Outcome(FAILED, f"{bad.sum():,} of {len(bad):,} samples {complaint}, starting with {named}.")


def finite(samples: pd.DataFrame) -> Outcome:
    return _offenders(samples, ~samples["finite"], "hold NaN or infinity", "Every value is finite.")


def stored_metrics(part: RecipeSamples) -> Outcome:
    samples = part.samples
    has_all = {"h_true_digest", "stored_nmse", "stored_correlation"} <= set(samples)
    if not has_all or samples["stored_nmse"].isna().all():
        return Outcome(NOT_APPLICABLE, "It needs h_true, and stored nmse and correlation.")
    if part.cropped:
        return Outcome(NOT_APPLICABLE, "The stored figures cover every link and the whole grid, and this is a part.")
    same_nmse = np.isclose(samples["nmse"], samples["stored_nmse"], rtol=1e-3, atol=1e-9)
    same_correlation = np.isclose(
        samples["correlation"], samples["stored_correlation"], rtol=0, atol=1e-4, equal_nan=True
    )
    return _offenders(
        samples,
        pd.Series(~(same_nmse & same_correlation), samples.index),
        "have a stored NMSE or correlation that their tensors do not give",
        "Stored NMSE and correlation match the tensors.",
    )


def link_power(part: RecipeSamples) -> Outcome:
    recipe = part.recipe
    if recipe is None:
        return Outcome(NOT_APPLICABLE, "Data without a recipe may be scaled in any way.")
    if recipe.label == "drop_precursors":
        return Outcome(NOT_APPLICABLE, "These labels leave paths out, so they have less than the channel's power.")
    if GIVEN_PROFILE in recipe.sources:
        return Outcome(NOT_APPLICABLE, "Channels that a user gave have no known mean power.")
    if part.has_positions:
        return Outcome(NOT_APPLICABLE, "A file's paths do not fade anew, so their sum has no known mean power.")
    if recipe.precoding and recipe.precoding.kind == "eigen":
        return Outcome(NOT_APPLICABLE, "An eigenvector precoder adds a gain that has no known mean.")
    if part.cropped and not all(source.links_have_equal_power for source in recipe.sources.values()):
        return Outcome(NOT_APPLICABLE, "These channels have a known power only on average over all their links.")
    power = part.samples["power"][np.isfinite(part.samples["power"])]
    if len(power) < _LEAST_SAMPLES:
        return Outcome(NOT_APPLICABLE, f"It needs at least {_LEAST_SAMPLES} samples with a label.")
    expected = recipe.link_power
    allowed = max(stats.t.isf(_UNLIKELY / 2, len(power) - 1) * power.sem(), _ROUND_OFF * expected)
    detail = f"Mean link power is {power.mean():.4g}; sampling error allows {expected:.4g} ± {allowed:.2g}."
    return Outcome(PASSED if abs(power.mean() - expected) <= allowed else FAILED, detail)


def _labels(samples: pd.DataFrame) -> pd.Series:
    """Return the digests of the labels that stand for a channel of their own. AWGN's are all the same."""
    if "h_true_digest" not in samples:
        return samples["h_input_digest"][:0]
    return samples["h_true_digest"][samples["profile"] != "AWGN"] if "profile" in samples else samples["h_true_digest"]


def no_duplicates(samples: pd.DataFrame, parts: list[RecipeSamples]) -> Outcome:
    """No input may occur twice. A channel may, with other noise, unless one recipe should have drawn it anew."""
    # In deep noise, a receiver with a threshold keeps nothing.
    repeats = samples["h_input_digest"].duplicated() & ~samples["input_is_zero"]
    for part in parts:
        if part.recipe and "seed" in samples:
            repeats.loc[part.samples.index] |= part.samples["seed"].duplicated()
        if part.recipe and not part.has_positions:
            labels = _labels(part.samples)
            repeats.loc[labels.index] |= labels.duplicated()
    return _offenders(samples, repeats & samples["finite"], "repeat an earlier one", "No sample is repeated.")


def separate_splits(dataset: xr.Dataset, samples: pd.DataFrame) -> Outcome:
    if "split" not in samples or samples["split"].nunique() < 2:
        return Outcome(NOT_APPLICABLE, "It needs two splits.")
    labels = _labels(samples)
    splits_of_label = samples["split"][labels.index].groupby(labels).transform("nunique")
    shared = (splits_of_label > 1).reindex(samples.index, fill_value=False)
    with suppress(DataError):  # The seeds or the positions were dropped.
        keys = sample_keys(dataset)
        for rows in samples.groupby("split").indices.values():
            shared.iloc[rows] |= is_seen(np.delete(keys, rows, axis=0), keys[rows])
    complaint = "share their channel with a sample of another split"
    return _offenders(samples, shared & samples["finite"], complaint, "No channel is in two splits.")


def balanced_splits(part: RecipeSamples) -> Outcome:
    if "split" not in part.samples:
        return Outcome(NOT_APPLICABLE, "It needs splits.")
    if unknown := set(part.samples["split"].unique()) - set(SPLITS):
        return Outcome(FAILED, f"{', '.join(sorted(map(str, unknown)))} is not a split.")
    independent = _first_of_each_channel(part)
    if independent.sum() < _LEAST_SAMPLES:
        return Outcome(NOT_APPLICABLE, f"It needs at least {_LEAST_SAMPLES} different channels.")
    splits = pd.Categorical(part.samples["split"][independent])
    chances = [*_size_chances(part, splits)]
    for name in part.varying if len(splits.categories) > 1 else ():
        chances += _condition_chances(part.conditions[name][independent], splits)
    if failures := [what for what, chance in chances if chance < _UNLIKELY]:
        return Outcome(FAILED, f"{failures[0]} is off by more than chance allows.")
    if len(splits.categories) == 1:
        return Outcome(NOT_APPLICABLE, f"All samples are in the {splits[0]} split.")
    if not chances:
        return Outcome(NOT_APPLICABLE, "It needs a whole recipe's samples, or conditions that vary.")
    return Outcome(PASSED, "The splits' sizes and conditions are as chance allows.")


def _first_of_each_channel(part: RecipeSamples) -> BoolArray:
    """Samples of one position or label go to a split together, so they count as one."""
    channels = part.samples["position"] if part.has_positions else _labels(part.samples)
    return ~channels.duplicated().reindex(part.samples.index, fill_value=False).to_numpy()


def _size_chances(part: RecipeSamples, splits: pd.Categorical) -> Chances:
    """A selection may take any number from each split, so only a whole dataset must have the recipe's shares."""
    if part.recipe and len(part.samples) == part.recipe.samples:
        for split, share in part.recipe.split:
            test = stats.binomtest(int((splits == split).sum()), len(splits), share)
            yield f"The size of the {split} split", test.pvalue


def _condition_chances(condition: xr.DataArray, splits: pd.Categorical) -> Chances:
    for split in splits.categories:
        inside = np.asarray(splits == split)
        if is_categorical(condition):
            for label, members in pd.Series(inside).groupby(group(condition, 1).members, observed=True):
                test = stats.binomtest(int(members.sum()), len(members), inside.mean())
                yield f"The share of {condition.name} {label} in the {split} split", test.pvalue
            continue
        values = condition.to_numpy()
        ours, others = (values[side & ~np.isnan(values)] for side in (inside, ~inside))
        if min(len(ours), len(others)) > 1:
            test = stats.ks_2samp(ours, others, method="asymp")
            yield f"The spread of {condition.name} in the {split} split", test.pvalue


def falls_with_snr(part: RecipeSamples) -> Outcome:
    if "snr" not in part.samples:
        return Outcome(NOT_APPLICABLE, "The data has no SNR.")
    samples = _usable(part.samples, "snr")
    # Above some 10 dB, interference and interpolation set the error, and SNR hardly matters.
    low, high = samples["snr"].quantile([0.05, 0.95])
    wide = len(samples) >= 100 and low <= -5 and high - low >= 15
    many = len(samples) >= 1000 and low <= 0 and high - low >= 10
    return _trend(part, samples, "snr", sign=-1, must_show=(wide or many) and not _has_other_large_errors(part))


def rises_with_doppler(part: RecipeSamples) -> Outcome:
    if "doppler" not in part.samples:
        return Outcome(NOT_APPLICABLE, "The data has no Doppler.")
    if _is_ever_set(part, "frequency_offset"):
        return Outcome(NOT_APPLICABLE, "A frequency offset may cancel a Doppler shift.")
    if part.has_positions:
        return Outcome(NOT_APPLICABLE, "Doppler is measured from the paths, so it goes along with the geometry.")
    if part.frame and part.frame.waveform == "otfs":
        return Outcome(NOT_APPLICABLE, "An OTFS receiver resolves Doppler shifts, so its error need not follow them.")
    samples = _usable(part.samples, "doppler")
    if part.numerology is None:
        return _trend(part, samples, "doppler", sign=1, must_show=False)
    # At higher Doppler the pilot symbols are unrelated to those between them, and the error stops growing.
    turns_a_symbol = min(0.09, 0.4 / _farthest_from_a_pilot(part.frame)) if part.frame and part.frame.ahead else 0.09
    samples = samples[samples["doppler"] <= turns_a_symbol * part.numerology.spacing_hz]
    must_show = _doppler_must_show(part, samples, part.numerology.spacing_hz)
    return _trend(part, samples, "doppler", sign=1, must_show=must_show)


def _usable(samples: pd.DataFrame, condition: str) -> pd.DataFrame:
    return samples[np.isfinite(samples["nmse"]) & np.isfinite(samples[condition])]


def _is_ever_set(part: RecipeSamples, condition: str) -> bool:
    return condition in part.samples and bool((part.samples[condition].abs() > 0).any())


def _has_other_large_errors(part: RecipeSamples) -> bool:
    """Say whether impairments, predicting, or pilots that are scattered or sparser than DM-RS may hide a trend."""
    if _is_ever_set(part, "frequency_offset") or _is_ever_set(part, "timing_error"):
        return True
    if part.frame is None:
        return False
    pilots = part.frame.pilots
    return bool(part.frame.ahead) or not isinstance(pilots, Lattice) or pilots.spacing > 6


def _doppler_must_show(part: RecipeSamples, samples: pd.DataFrame, spacing_hz: float) -> bool:
    """Say whether Doppler spans a wide range, in data whose other errors are small."""
    if part.cropped or _has_other_large_errors(part) or not {"snr", "delay_spread"} <= set(samples):
        return False
    if (part.recipe and part.recipe.interferer) or (part.frame and _farthest_from_a_pilot(part.frame) < 3):
        return False
    low, high = samples["doppler"].quantile([0.05, 0.95]) / spacing_hz
    wide = len(samples) >= 100 and high >= 0.07 and low <= 0.02
    many = len(samples) >= 1000 and high >= max(0.045, 2 * low)
    link_gain_db = 10 * np.log10(samples["power"].mean()) if part.recipe else 0
    little_noise = samples["snr"].median() + min(0, round(link_gain_db, 0)) >= 5
    short_delays = samples["delay_spread"].median() * 1e-9 * spacing_hz <= 0.08
    return bool((wide or many) and little_noise and short_delays)


def _farthest_from_a_pilot(frame: Frame) -> int:
    """Return the most symbols that lie from any scored symbol to the nearest one with pilots."""
    with_pilots = frame.symbol_numbers[np.unique(frame.pilot_symbols)]
    return int(np.abs(frame.symbol_numbers[frame.scored, None] - with_pilots).min(axis=1).max())


def _trend(part: RecipeSamples, samples: pd.DataFrame, condition: str, sign: int, must_show: bool) -> Outcome:
    if len(samples) < _LEAST_SAMPLES or samples[condition].nunique() == 1:
        return Outcome(
            NOT_APPLICABLE, f"It needs at least {_LEAST_SAMPLES} labelled samples that differ in {condition}."
        )
    others = [name for name in part.varying if name != condition]
    categories = [name for name in others if is_categorical(part.conditions[name])]
    found = _partial_correlation(samples, condition, [name for name in others if name not in categories], categories)
    score = sign * found.correlation * np.sqrt(found.degrees_of_freedom)
    detail = f"Its rank correlation with NMSE, other conditions held equal, is {found.correlation:+.2f}."
    if score > _SHOWN:
        return Outcome(PASSED, detail)
    if score < _REVERSED or (must_show and score < _ABSENT and found.own_share > 0.5):
        return Outcome(FAILED, detail)
    return Outcome(NOT_APPLICABLE, f"These samples are too few, or their range too narrow, to show a trend. {detail}")


@dataclass(frozen=True)
class _PartialCorrelation:
    correlation: float
    degrees_of_freedom: int
    own_share: float
    """The share of the condition's variance that the other conditions do not explain."""


def _partial_correlation(
    samples: pd.DataFrame, condition: str, amounts: list[str], categories: list[str]
) -> _PartialCorrelation:
    """Correlate the ranks of NMSE and a condition, after taking from both what the other conditions explain."""
    ranks = samples[[condition, "nmse", *amounts]].rank(pct=True).fillna(0.5)
    whole_variance = ranks[condition].var(ddof=0)
    cells = ranks.groupby([samples[name] for name in categories] or np.zeros(len(ranks)), dropna=False)
    centred = (ranks - cells.transform("mean")).to_numpy()
    pair, others = centred[:, :2], centred[:, 2:]
    own, error = (pair - others @ np.linalg.lstsq(others, pair)[0]).T
    correlation = own @ error / max(np.linalg.norm(own) * np.linalg.norm(error), 1e-9)
    degrees_of_freedom = max(len(own) - cells.ngroups - len(amounts) - 1, 0)
    return _PartialCorrelation(correlation, degrees_of_freedom, own.var() / whole_variance)
