import csv
import io
import re
import resource
import signal

import numpy as np
import pytest
from matplotlib import rc_context, rcParams
from matplotlib.figure import Figure

import chanest_xr as cx
from chanest_xr.cli.output import show
from chanest_xr.errors import ChanestError, DataError
from chanest_xr.reporting import benchmark_figures, leaderboard, score_tables
from chanest_xr.reporting.score_tables import key_label
from chanest_xr.reporting.style import line_style
from chanest_xr.reporting.sweep_figures import curves
from tests.scoring.estimators import halved
from tests.support import files_of, small

NASTY = r"<script>$\frac$ & _50%"
SNRS = list(range(-10, 31, 5))


@pytest.fixture(scope="module")
def results():
    scenario = {"snr_db": SNRS, "doppler_hz": 100}
    data = small(
        name=NASTY, samples=135, payload="qpsk", scenario=scenario, split={"train": 0.5, "validation": 0, "test": 0.5}
    )
    estimators = {NASTY: "ls", "=cmd()": "lmmse", "[x]": "denoised_ls"}
    return cx.benchmark(data, estimators, train_where="snr > 0", code_rate=0.5)


@pytest.fixture(scope="module")
def sweep():
    over = {"scenario.profiles": ["TDL-D", "TDL-A"], "scenario.snr_db": [20, 0, 10]}
    return cx.sweep(small(payload="qpsk"), ["ls", "denoised_ls"], over=over, samples=8, code_rate=0.5)


def print_results(scores, columns=None):
    for table in score_tables.overview(scores, columns):
        show(table)


def legend_of(figure):
    return [text.get_text() for text in (figure.legends or [figure.axes[0].get_legend()])[0].get_texts()]


def csv_rows(text):
    return {row["estimator"]: row for row in csv.DictReader(io.StringIO(text))}


@pytest.mark.slow
def test_names_stay_text_on_the_page(results):
    page = leaderboard.to_html(results)
    assert "<script" not in page and "(true channel)" in page and "Told names" in page
    assert re.findall(r"<b>Figure (\d)", page) == list("1234567") and "Compare Figure 8 of the ChanEst" in page


def test_names_stay_text_in_csv_and_latex(results):
    rows = csv_rows(leaderboard.to_csv(results))
    assert set(rows) == {NASTY, "'=cmd()", "[x]"}
    assert float(rows[NASTY]["nmse_db"]) == results.table.loc[NASTY, "nmse_db"]
    latex = leaderboard.to_latex(results)
    assert r"\textless{}script\textgreater{}\$\textbackslash{}frac\$ \& \_50\% &" in latex and "\n{[}x] &" in latex


def test_only_the_row_that_was_fitted_claims_the_training_selection(results):
    rows = csv_rows(leaderboard.to_csv(results))
    assert {name: row["train_where"] for name, row in rows.items()} == {NASTY: "", "'=cmd()": "snr > 0", "[x]": ""}
    assert rows["'=cmd()"]["reads"] == "h_pilot"
    footnotes = " ".join(re.findall(r"footnotesize (.*)\} \\\\", leaderboard.to_latex(results)))
    assert footnotes.startswith("=cmd(): fitted on") and footnotes.count("fitted on") == 1


def test_chosen_columns(results, capsys):
    columns = ["wins", "nmse_interval"]
    print_results(results, columns)
    assert "Wins" in (printed := capsys.readouterr().out) and "Gain" not in printed
    assert leaderboard.to_csv(results, columns).startswith("estimator,wins,nmse_low_db,nmse_high_db\n")
    assert r"\begin{tabular}{lrr}" in leaderboard.to_latex(results, columns)
    with pytest.raises(DataError, match=r"no column 'nmse'\. Choose from nmse_db"):
        leaderboard.check_columns(["nmse"])


def test_every_column_and_metric_of_the_results_can_be_shown(results):
    grouped = results.group_runs({"receivers": [NASTY, "[x]"]})
    assert len(score_tables.leaderboard(grouped, list(grouped.table)).header) == 1 + len(grouped.table.columns)
    table = score_tables.leaderboard(grouped)
    (row,) = [dict(zip(table.header, row, strict=True)) for row in table.rows if row[0] == "receivers"]
    spread = results.table.loc[[NASTY, "[x]"], "nmse_db"].std()
    assert row["Runs"] == "2" and row["Std over runs (dB)"] == f"{spread:.2f}"


def test_what_is_ranked_is_drawn_at_the_listed_values_without_fixed_conditions(results):
    axes = benchmark_figures.error_by_condition(results).axes
    assert [panel.get_xlabel() for panel in axes] == ["SNR (dB)", "Delay spread (ns)", "Delay profile"]
    best = results.per_sample.sel(estimator=results.table.index[0])
    expected = [10 * np.log10(best.nmse.values[best.snr.values == snr].mean()) for snr in SNRS]
    np.testing.assert_allclose(axes[0].lines[0].get_xydata(), np.transpose([SNRS, expected]), atol=1e-9)


def test_a_sweep_has_a_panel_for_each_other_value_and_bars_for_its_intervals(sweep):
    axes = curves(sweep).axes
    assert [panel.get_title() for panel in axes] == ["Profile: TDL-D", "Profile: TDL-A"]
    first = sweep.curve("nmse_db")["estimator"].values[0]
    table = sweep.table.xs(("TDL-A", first), level=[0, 2])
    np.testing.assert_allclose(axes[1].lines[0].get_xydata(), table["nmse_db"].sort_index().reset_index())
    bars = np.array(axes[1].collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(bars, table[["nmse_low_db", "nmse_high_db"]])


def test_a_swept_key_can_be_the_lines_and_text_can_be_the_axis(sweep):
    figure = curves(sweep, "bler", x="scenario.profiles", lines="scenario.snr_db")
    assert {panel.get_title() for panel in figure.axes} == {"ls", "denoised_ls", "(true channel)"}
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["20", "0", "10"]
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == ["TDL-D", "TDL-A"]
    with pytest.raises(DataError, match="not swept"):
        curves(sweep, x="snr")


@pytest.mark.slow
def test_a_folder_gets_every_file_of_a_sweep(sweep, tmp_path):
    leaderboard.write_results(sweep, tmp_path / "out")
    files = files_of(tmp_path / "out")
    assert set(files) == {"scores.json", *(f"leaderboard.{kind}" for kind in ("html", "csv", "tex", "json"))}
    assert files["leaderboard.html"].count(b"<img") == 6 and files["leaderboard.csv"].count(b"\n") == 13


def test_keys_read_as_words():
    keys = [
        "scenario.snr_db",
        "impairments.timing_error_samples",
        "dmrs.additional_positions",
        "antennas.rx_array.rows",
    ]
    labels = ["SNR (dB)", "Timing error (samples)", "DM-RS additional positions", "Rx array rows"]
    assert [key_label(key) for key in keys] == labels


def test_ten_curves_differ_without_their_colours():
    assert len({line_style(index)["marker"] for index in range(10)}) == 10


def test_a_full_disk_leaves_the_earlier_file(results, tmp_path):
    path = tmp_path / "table.json"
    path.write_text("earlier")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        with pytest.raises((OSError, ChanestError), match=r"table\.json"):
            leaderboard.write_results(results, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert files_of(tmp_path) == {"table.json": b"earlier"}


@pytest.mark.parametrize("name", ["zarr.json", "h_true", "h_true/results"])
def test_results_are_not_written_into_a_store(results, store_copy, name):
    before = files_of(store_copy)
    with pytest.raises(ChanestError, match="store"):
        leaderboard.write_results(results, store_copy / name)
    assert files_of(store_copy) == before


def test_several_metrics_stand_side_by_side_and_a_point_without_errors_is_left_out(sweep):
    axes = curves(sweep, ["nmse_db", "bler"]).axes
    assert [panel.get_ylabel() for panel in axes] == ["NMSE (dB of the mean)"] * 2 + ["Block error rate"] * 2
    rates = sweep.curve("bler").sel(estimator="(true channel)")[0].sortby("scenario.snr_db")
    assert rates[-1] == 0 and axes[2].get_yscale() == "log"
    np.testing.assert_array_equal(axes[2].lines[-2].get_ydata(), rates.where(rates > 0))


@pytest.fixture(scope="module")
def layered():
    estimators = {"mine": halved, "lmmse": "lmmse", "ls": "ls"}
    recipe = small(antennas={"tx": 2, "rx": 2}, carrier__resource_blocks=1)
    return cx.sweep(recipe, estimators, over={"scenario.snr_db": [0, 10]}, samples=4, train_samples=10)


def test_a_figure_goes_on_the_user_s_axes_with_their_rows_and_words(layered):
    figure = Figure(figsize=(3.5, 2))
    ax = figure.subplots()
    ax.plot([0, 10], [0, -10], label="Bound")
    assert layered.plot(ax=ax, estimators=["ls", "mine"], labels={"mine": r"Ours, $\alpha$"}) is figure
    assert legend_of(figure) == ["Bound", "ls", r"Ours, $\alpha$"] and len(ax.lines) == 3
    assert figure.get_size_inches().tolist() == [3.5, 2]
    with pytest.raises(DataError, match="no estimator lsq"):
        layered.plot(estimators=["lsq"])
    with pytest.raises(DataError, match="2 panels, but ax has 1"):
        layered.plot(["nmse_db", "mse"], ax=ax)


def test_a_figure_has_the_user_s_size_and_fonts_and_no_type_3(layered):
    with rc_context({"figure.figsize": (3.5, 2.5), "font.size": 7, "font.family": "serif"}):
        figure = layered.plot()
    (ax,) = figure.axes
    texts = [ax.xaxis.label, ax.get_xticklabels()[0], figure.legends[0].get_texts()[0]]
    assert figure.get_size_inches().tolist() == [3.5, 2.5]
    assert {(text.get_fontsize(), *text.get_fontfamily()) for text in texts} == {(7, "serif")}
    for drawn in (figure, layered.plot(ax=Figure().subplots())):
        drawn.savefig(pdf := io.BytesIO(), format="pdf")
        assert b"/Type3" not in pdf.getvalue() and b"/CIDFontType2" in pdf.getvalue()
    assert rcParams["pdf.fonttype"] == 3


def test_an_estimator_keeps_its_look_and_the_figure_says_how_to_read_it(layered, sweep):
    def colours(figure):
        return {line.get_label(): line.get_color() for line in figure.axes[0].lines}

    figure = layered.plot()
    of_benchmark = colours(benchmark_figures.error_by_condition(cx.benchmark(small(), {"a": "ls", "mine": halved})))
    assert colours(figure)["mine"] == of_benchmark["mine"] == colours(layered.plot(estimators=["mine"]))["mine"]
    assert colours(figure)["ls"] == colours(sweep.plot())["ls"] and len(set(colours(figure).values())) == 4
    assert "lmmse (fitted at each point)" in legend_of(figure)
    assert figure.axes[0].get_xlabel() == "SNR, per layer (dB)" and "per layer" in layered.caption
    assert "SNR is per layer" in leaderboard.to_latex(layered).split(r"\hline")[-1]
    assert "layer" not in sweep.plot().axes[0].get_xlabel() + sweep.caption


@pytest.mark.slow
def test_a_fresh_kernel_shows_figures_tables_and_progress():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    cells = [
        "import chanest_xr as cx; curves = cx.sweep('chanest_tiny', 'ls', over={'scenario.snr_db': [0, 9]}, samples=4)",
        "curves.plot()",
        "curves",
        "curves.points[0,]",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    running, plot, *tables = (cell.outputs for cell in nbclient.execute(notebook).cells)
    assert "8/8" in "".join(output.text for output in running)
    assert ["image/png" in output.data for output in plot] == [True]
    assert all("<table" in outputs[0].data["text/html"] for outputs in tables)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_results_in_which_every_estimator_failed_can_still_be_written(tmp_path, capsys):
    def broken(observation):
        raise ValueError("<b>broken</b>")

    data = small(samples=20, payload="qpsk")
    both = cx.benchmark(data, broken, code_rate=0.5), cx.sweep(data, broken, over={"antennas.rx": [1, 2]}, samples=2)
    for scores in both:
        print_results(scores)
        leaderboard.write_results(scores, tmp_path)
        assert "&lt;b&gt;broken" in (tmp_path / "leaderboard.html").read_text()
