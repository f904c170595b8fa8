"""The pages of a benchmark and of a sweep."""

from functools import partial

import yaml

from chanest_xr.reporting import benchmark_figures as figures
from chanest_xr.reporting import score_tables as tables
from chanest_xr.reporting.page import Page
from chanest_xr.reporting.score_tables import Columns, Scores, key_label
from chanest_xr.reporting.sweep_figures import curves, default_x
from chanest_xr.scoring.curves import Curves
from chanest_xr.scoring.metric_table import FIGURES, METRICS, usual_columns
from chanest_xr.scoring.results import Results


def benchmark_page(results: Results, columns: Columns = None) -> Page:
    page = Page("Estimator benchmark", results.selections["test"]["dataset"])
    page.add("text", results.caption)
    page.table(tables.leaderboard(results, columns))
    page.table(tables.further_scores(results), folded=True)
    _add_failures(page, results)
    for add_section in (_add_errors, _add_places, _add_link, _add_example, _add_selections):
        add_section(page, results)
    return page


def _add_failures(page: Page, scores: Scores) -> None:
    for message in dict.fromkeys([*scores.errors.values(), *scores.warnings.values()]):
        page.add("alert", message)
    for message in dict.fromkeys(scores.skipped.values()):
        page.add("note", f"Skipped: {message}")


def _add_errors(page: Page, results: Results) -> None:
    page.add("heading", "Estimation error")
    conditions = tables.varying_conditions(results)
    if "snr" in conditions:
        page.figure(partial(figures.wins_by_snr, results), "Typical error and wins by SNR.")
    for table in tables.by_snr(results, ["nmse_mean_of_db", "wins"]):
        page.table(table)
    if conditions:
        page.figure(partial(figures.error_by_condition, results), "NMSE by each condition that varies.", in_paper=8)
    for condition in conditions:
        page.table(tables.breakdown(results, condition), folded=True)
    page.figure(partial(figures.nmse_distribution, results), "The distribution of NMSE over the test samples.")


def _add_places(page: Page, results: Results) -> None:
    scores = results.per_sample
    if "horizon" in scores.coords:
        page.figure(partial(figures.error_by_horizon, results), "NMSE against the prediction's horizon.")
    for table in tables.by_slot(results):
        page.table(table)
    if axes := [axis for axis in ("symbol", "subcarrier") if f"nmse_by_{axis}" in scores and scores.sizes[axis] > 1]:
        page.figure(partial(figures.error_by_condition, results, conditions=axes), "NMSE across the grid.")


def _add_link(page: Page, results: Results) -> None:
    if "ber" not in results.metrics or "snr" not in results.conditions:
        return
    page.add("heading", "Bit and block errors")
    snr_varies = "snr" in tables.varying_conditions(results)
    if snr_varies and "bler" in results.metrics:
        caption = f"Block errors and throughput by SNR, at code rate {results.code_rate:.3g}."
        page.figure(partial(figures.block_errors_by_snr, results), caption)
    for table in tables.thresholds(results):
        page.table(table)
    if snr_varies:
        page.figure(partial(figures.errors_by_snr, results), "Uncoded bit errors and error vector magnitude by SNR.")
    for table in tables.by_snr(results, tables.LINK_METRICS):
        page.table(table, folded=snr_varies)


def _add_example(page: Page, results: Results) -> None:
    page.add("heading", "Examples")
    page.figure(partial(figures.predictions, results), "Truth and estimate on the first link.", in_paper=9)


def _add_selections(page: Page, results: Results) -> None:
    page.add("heading", "Selections")
    trainings = {row["estimator"]: row["train"] for row in results.records() if row["train"]}
    selections = {"test": results.selections["test"]} | ({"trained on": trainings} if trainings else {})
    page.add("code", yaml.safe_dump(selections, sort_keys=False, default_flow_style=None, allow_unicode=True))


def sweep_page(sweep: Curves, columns: Columns = None, baseline: str | None = None) -> Page:
    page = Page("Sweep", sweep.recipe_name)
    page.add("text", sweep.caption)
    _add_failures(page, sweep)
    if baseline is not None:
        page.table(tables.gains(sweep, baseline))
    drawn = [metric for metric in usual_columns(FIGURES) if metric in sweep.metrics]
    of_the_link = [metric for metric in tables.LINK_METRICS if metric in drawn]
    page.add("heading", "Estimation error")
    for metric in drawn:
        if metric not in of_the_link:
            _add_curves(page, sweep, metric, METRICS[metric].label)
    if of_the_link:
        page.add("heading", "Bit and block errors")
    if tables.has_envelope(sweep):
        _add_curves(page, sweep, "envelope", "Throughput with ideal link adaptation")
    for metric in of_the_link:
        _add_curves(page, sweep, metric, METRICS[metric].label)
    for table in tables.thresholds(sweep):
        page.table(table)
    page.add("heading", "Every point")
    page.table(tables.leaderboard(sweep, columns))
    return page


def _add_curves(page: Page, sweep: Curves, metric: str, words: str) -> None:
    x = default_x(sweep, besides=sweep.rate_key if metric == "envelope" else None)
    caption = f"{words} against {key_label(x, sweep.snr_kind)}. Bars are 95% intervals."
    page.figure(partial(curves, sweep, metric, x), caption)
    page.table(tables.point_table(sweep, metric), folded=True)
