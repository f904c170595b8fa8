import csv
import io
import re

import pytest

import chanest_xr as cx
from chanest_xr.reporting import figures, leaderboard
from chanest_xr.reporting.report import FIGURES
from tests.support import chanest, small

NASTY = r"<script>$\frac$ & _50%"


@pytest.fixture(scope="module")
def nasty():
    profiles = [{"name": NASTY, "delays": [0, 1], "powers_db": [0, 0]}, "TDL-A"]
    return cx.simulate(small(name=NASTY, samples=120, payload="qpsk", scenario__profiles=profiles)).compute()


def test_the_report_is_self_contained_and_names_stay_text(nasty, tmp_path):
    cx.report(nasty, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and 'class="paper"' not in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 7


def test_the_paper_s_values_stand_beside_ours(tmp_path):
    assert chanest("report", "chanest_tiny", "-o", tmp_path / "report.html").exit_code == 0
    assert "<td>-37.83</td>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("samples", [1, 5])
def test_a_report_on_next_to_nothing(tmp_path, samples):
    cx.report(
        small(samples=samples, scenario={"snr_db": 5, "doppler_hz": 0, "profiles": "TDL-D"}), tmp_path / "report.html"
    )
    page = (tmp_path / "report.html").read_text()
    assert "Not computed" in page and page.count("<img") == 6 and ">nan<" not in page


def test_figures_save_as_pdf(nasty):
    analysis = cx.analyze(nasty)
    for name in FIGURES:
        getattr(figures, name)(analysis).savefig(pdf := io.BytesIO(), format="pdf")
        assert pdf.getvalue().startswith(b"%PDF")
    lines = figures.nmse_by_condition(analysis).axes[0]
    assert lines.get_xlabel() == "SNR (dB)" and lines.lines[0].get_ydata()[0] > lines.lines[0].get_ydata()[-1]


def test_names_stay_text_in_every_leaderboard(nasty):
    results = cx.benchmark(nasty, {NASTY: "ls", "=cmd()": "lmmse", "[x]": "denoised_ls"})
    page = leaderboard.to_html(results)
    assert "<script" not in page and page.count("<img") == 3 and "(true channel)" in page
    rows = {row["estimator"]: row for row in csv.DictReader(io.StringIO(leaderboard.to_csv(results)))}
    assert (
        set(rows) == {NASTY, "'=cmd()", "[x]"} and float(rows[NASTY]["nmse_db"]) == results.table.loc[NASTY, "nmse_db"]
    )
    latex = leaderboard.to_latex(results)
    assert r"\textless{}script\textgreater{}\$\textbackslash{}frac\$ \& \_50\% &" in latex and "\n{[}x] &" in latex
