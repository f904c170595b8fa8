"""The results of a benchmark or a sweep as tables. The terminal, the pages and LaTeX show the same ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from chanest_xr.analysis.conditions import axis_label, field_of, long_name, varying
from chanest_xr.errors import DataError
from chanest_xr.fields import CONDITIONS
from chanest_xr.reporting.rows import MISSING, Table
from chanest_xr.scoring.curves import SNR_KEY, Curves
from chanest_xr.scoring.metric_table import COLUMNS, FURTHER, METRICS, Column, check_columns
from chanest_xr.scoring.results import Results

Scores = Results | Curves
Columns = Sequence[str] | None
LINK_METRICS = ("bler", "residual_bler", "throughput", "ber", "evm")

_SNR_INTERVAL = COLUMNS["bler10_interval"]
_GAINS = {
    "snr_gain_db": Column("SNR gain (dB)"),
    "snr_loss_db": Column("Loss to the true channel (dB)"),
    "throughput_gain": Column("Throughput gain", ".1%"),
    "parameters": COLUMNS["parameters"],
    "flops": COLUMNS["flops"],
}
_UNITS = {
    "db": "dB",
    "deg": "degree",
    "ghz": "GHz",
    "hz": "Hz",
    "khz": "kHz",
    "mps": "m/s",
    "ns": "ns",
    "samples": "samples",
    "wavelengths": "wavelengths",
}
_WORDS = {
    "antennas.rx": "Receive antennas",
    "antennas.tx": "Transmit antennas",
    "carrier.frequency_ghz": "Carrier frequency (GHz)",
    "interferer.inr_db": "INR (dB)",
    "scenario.profiles": "Profile",
    "mcs": "MCS",
    "mcs_table": "MCS table",
    "harq": "HARQ tries",
}
_SECTION_WORDS = {"antennas": "Antenna", "dmrs": "DM-RS", "pilots": "Pilot", "receiver": "Receiver's"}


def key_label(key: str, snr_kind: str | None = None) -> str:
    """Return words such as "Doppler (Hz)" for a swept key. With several layers, the SNR's say which SNR it is."""
    if key == SNR_KEY:
        return axis_label("snr", snr_kind)
    if key in _WORDS:
        return _WORDS[key]
    section, _, setting = key.rpartition(".")
    stem, _, suffix = setting.rpartition("_")
    if stem and suffix in _UNITS:
        return f"{_setting_words(section, stem)} ({_UNITS[suffix]})"
    return _setting_words(section, setting)


def _setting_words(section: str, setting: str) -> str:
    if setting in CONDITIONS:
        return long_name(setting)
    # An array's settings lie one level deeper, and their section says which array it is.
    subsection = section.partition(".")[2]
    words = f"{subsection or _SECTION_WORDS.get(section, '')} {setting}".replace("_", " ").strip()
    return words[0].upper() + words[1:]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def value_text(value: Any) -> str:
    return f"{value:z.12g}" if is_number(value) else str(value)


def value_words(value: Any) -> str:
    """Return a value for a figure, where a section of settings reads better, and wraps, as plain words."""
    text = value_text(value)
    return text[1:-1].replace("_", " ") if text.startswith("{") and text.endswith("}") else text


def _table(texts: pd.DataFrame, snr_kind: str | None, title: str = "", notes: Sequence[str] = ()) -> Table:
    """Return cells of text, whose columns are named by their headings, with the index in front."""
    labels = texts.index.to_frame().astype(object).to_numpy().tolist()
    rows = [
        [*map(value_text, label), *(cell or MISSING for cell in cells)]
        for label, cells in zip(labels, texts.to_numpy().tolist(), strict=True)
    ]
    header = [*(key_label(key, snr_kind) for key in texts.index.names), *texts.columns]
    return Table(header, rows, title, labels=texts.index.nlevels, notes=list(filter(None, notes)))


def _of_columns(scores: Scores, texts: pd.DataFrame, title: str = "") -> Table:
    meanings = " ".join(filter(None, (COLUMNS[name].meaning for name in texts)))
    return _table(texts.set_axis([COLUMNS[name].heading for name in texts], axis=1), scores.snr_kind, title, [meanings])


def leaderboard(scores: Scores, columns: Columns = None) -> Table:
    """Return a row for each estimator, and for a sweep at each point."""
    check_columns(columns)
    return _of_columns(scores, scores.texts(columns))


def further_scores(results: Results) -> Table:
    """Return what the leaderboard leaves out by default."""
    return _of_columns(results, results.texts(place=FURTHER), "More scores")


def varying_conditions(results: Results) -> list[str]:
    """Name the conditions that are worth a panel or a table."""
    return varying({name: results.per_sample[name] for name in results.conditions})


def breakdown(results: Results, condition: str, metric: str = "nmse_db") -> Table:
    """Return a metric by estimator and by group of a condition. Rows that hold nothing are left out."""
    table = results.by(condition, metric)
    rows = [["Samples", *(f"{count:,}" for count in table["count"].to_numpy())]] if "count" in table.coords else []
    for row in table.dropna("estimator", how="all"):
        rows.append([row["estimator"].item(), *(METRICS[metric].text(value) or MISSING for value in row.to_numpy())])
    header = [axis_label(condition, results.snr_kind), *map(str, table[condition].to_numpy())]
    return Table(header, rows, f"{METRICS[metric].label} by {field_of(condition).long_name}")


def by_snr(results: Results, metrics: Sequence[str]) -> list[Table]:
    """Return a table for each of these metrics that the results have. At one SNR, only the link's are of use."""
    if "snr" not in results.conditions:
        return []
    snr_varies = "snr" in varying_conditions(results)
    wanted = [name for name in metrics if name in results.metrics and (snr_varies or name in LINK_METRICS)]
    return [table for name in wanted if len((table := breakdown(results, "snr", name)).rows) > 1]


def by_slot(results: Results) -> list[Table]:
    """Return the table of NMSE by slot, if a sample has several."""
    return [breakdown(results, "slot")] if results.per_sample.sizes.get("slot", 1) > 1 else []


def _crossing_table(scores: Scores, found: pd.DataFrame, title: str, more: Mapping[str, Column], note: str) -> Table:
    ends = zip(found["snr_low_db"].map(_SNR_INTERVAL.text), found["snr_high_db"].map(_SNR_INTERVAL.text), strict=True)
    cells = {
        "SNR (dB)": found["snr_db"].map(_SNR_INTERVAL.text),
        "95% interval": [" to ".join(filter(None, pair)) for pair in ends],
        **{column.heading: found[name].map(column.text) for name, column in more.items()},
    }
    notes = [note, _SNR_INTERVAL.meaning]
    if found["snr_db"].isna().any():
        notes.append("A curve that does not cross between the SNRs that were scored has a dash.")
    return _table(pd.DataFrame(cells), scores.snr_kind, title, [" ".join(filter(None, notes))])


def thresholds(scores: Scores) -> list[Table]:
    """Return the tables of the SNR for 10% BLER and, with HARQ, for 70% of the peak throughput, if there are curves."""
    has_curves = scores.sweeps_fixed_snrs if isinstance(scores, Curves) else "snr" in varying_conditions(scores)
    if not has_curves or "bler" not in scores.metrics:
        return []
    found = {"Where block errors reach 10%": scores.snr_at_bler(interval=True)}
    if isinstance(scores, Curves) and "residual_bler" in scores.metrics:
        found["Where throughput reaches 70% of its peak"] = scores.snr_at_throughput(interval=True)
    ordered = {title: one if one.index.nlevels > 1 else one.sort_values("snr_db") for title, one in found.items()}
    return [_crossing_table(scores, table, title, {}, "") for title, table in ordered.items()]


def gains_of(scores: Scores, baseline: str) -> pd.DataFrame:
    if not isinstance(scores, Curves):
        raise DataError("Gains over a baseline need a sweep, and not a benchmark.")
    return scores.gains(baseline)


def gains(scores: Scores, baseline: str) -> Table:
    """Return the table of `Curves.gains`."""
    note = f"Gains are over {baseline}. That of throughput is at the SNR at which {baseline} has 10% BLER."
    return _crossing_table(scores, gains_of(scores, baseline), "Gains at 10% BLER", _GAINS, note)


def point_table(sweep: Curves, metric: str) -> Table:
    """Return one metric, or the `envelope`, with a row for each point and a column for each estimator and reference."""
    curve = sweep.envelope(interval=False) if metric == "envelope" else sweep.curve(metric, interval=False)
    column = METRICS[str(curve.name)]
    names = curve["estimator"].to_numpy().tolist()
    points = pd.MultiIndex.from_product([curve[key].to_numpy() for key in curve.dims[1:]], names=curve.dims[1:])
    texts = pd.DataFrame(curve.to_numpy().reshape(len(names), -1).T, points, names).map(column.text)
    where = "with the best MCS at each point" if metric == "envelope" else "at each point"
    return _table(texts, sweep.snr_kind, f"{column.label} {where}")


def has_envelope(sweep: Curves) -> bool:
    """Say whether the code rate was swept, beside a key to show the envelope against."""
    return sweep.rate_key is not None and len(sweep.keys) > 1


def overview(scores: Scores, columns: Columns = None, baseline: str | None = None) -> list[Table]:
    """Return the tables for a terminal. Chosen columns leave out the breakdowns."""
    of_gains = [] if baseline is None else [gains(scores, baseline)]
    if columns is not None:
        return [leaderboard(scores, columns), *of_gains]
    if isinstance(scores, Curves):
        metrics = [name for name in ("bler", "residual_bler", "throughput") if name in scores.metrics]
        details = [point_table(scores, name) for name in metrics + ["envelope"] * has_envelope(scores)]
    else:
        details = by_slot(scores) + by_snr(scores, ["nmse_mean_of_db", "wins", *LINK_METRICS])
    return [leaderboard(scores), *details, *thresholds(scores), *of_gains]
