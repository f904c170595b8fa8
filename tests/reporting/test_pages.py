import io
import re

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text

import chanest_xr as cx
from chanest_xr.errors import ChanestError, DataError
from chanest_xr.reporting import figures
from chanest_xr.reporting.report import FIGURES
from tests.analysis.links import link
from tests.support import chanest, files_of, small

NASTY = r"<script>$\frac$ & _50%"


@pytest.fixture(scope="module")
def nasty():
    profiles = [{"name": NASTY, "delays": [0, 1], "powers_db": [0, 0]}, "TDL-A"]
    return cx.analyze(small(name=NASTY, samples=120, payload="qpsk", scenario__profiles=profiles))


def test_the_report_is_self_contained_and_numbered_and_names_stay_text(nasty, tmp_path):
    cx.report(nasty, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and 'class="paper"' not in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 7
    assert re.findall(r"<b>Figure (\d)", page) == list("1234567")
    assert re.search(r"Figure 5\.</b> The input&#39;s NMSE by condition\. Compare Figure 5 of the ChanEst", page)


@pytest.mark.slow
def test_the_paper_s_values_stand_beside_ours_and_overrides_are_in_the_title(tmp_path):
    assert chanest("report", "chanest_fr3", "--set", "samples=30", "-o", tmp_path / "report.html").exit_code == 0
    page = (tmp_path / "report.html").read_text()
    assert "<td>-37.83</td>" in page and re.search("<h1>.*chanest_fr3 with samples=30", page)


@pytest.mark.slow
def test_a_report_on_next_to_nothing(tmp_path):
    h_true = np.ones((1, 1, 1, 4, 1), complex)
    one_fixed = small(samples=1, scenario={"snr_db": 5, "doppler_hz": 0, "profiles": "TDL-D"})
    for data, images in [(one_fixed, 4), (cx.from_arrays(2 * h_true, h_true), 3)]:
        cx.report(data, tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        assert "Not computed" in page and page.count("<img") == images and ">nan<" not in page


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_figures_have_the_user_s_size_and_fonts_and_no_type_3(nasty, name):
    data = link("otfs", samples=3) if name == "delay_doppler" else nasty
    with matplotlib.rc_context({"figure.figsize": (9, 6), "font.size": 7}):
        figure = getattr(figures, name)(data)
        figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue()
    assert figure.get_size_inches().tolist() == [9, 6]
    assert max(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) <= 7 * 1.2


def test_listed_values_are_drawn_where_they_are_and_fixed_conditions_have_no_panel():
    snrs = list(range(-10, 31, 5))
    scenario = {"snr_db": snrs, "doppler_hz": 5, "delay_spread_ns": 50, "profiles": "TDL-A"}
    (panel,) = figures.nmse_by_condition(small(samples=45, scenario=scenario)).axes
    assert panel.get_xlabel() == "SNR (dB)" and panel.lines[0].get_xdata().tolist() == snrs
    with pytest.raises(DataError, match="No condition varies"):
        figures.nmse_by_condition(small(samples=5, scenario=scenario | {"snr_db": 0}))


def test_a_comb_is_drawn_where_its_pilots_are():
    comb = small(antennas__tx=2, pilots={"symbols": [1, 8], "subcarrier_step": 5})
    cells = figures.pilot_pattern(comb).axes[0].collections[0].get_array()
    assert np.flatnonzero(cells.any(axis=0)).tolist() == [1, 8]
    assert cells[:7, 1].tolist() == [2, 3, 0, 0, 0, 2, 3]


def test_empty_elements_data_and_scattered_pilots_are_told_apart():
    allocated = figures.pilot_pattern(link("allocated")).axes[0].collections[0].get_array()
    assert allocated[:6, 2].tolist() == [2, 2, 0, 0, 1, 1] and allocated[4].tolist() == [0] * 2 + [1] * 8 + [0] * 4
    sparse = figures.pilot_pattern(link("sparse")).axes[0].collections[0].get_array()
    assert np.argwhere(sparse == 2).tolist() == [[0, 2], [6, 11], [12, 2], [18, 11]]


def test_a_path_is_drawn_at_its_delay_and_doppler():
    late_echo = {"name": "echo", "delays_ns": [0, 1389], "powers_db": [0, -10]}
    scenario = {"profiles": [late_echo], "doppler_hz": 0, "snr_db": 40}
    recipe = small(
        samples=9, waveform="otfs", carrier__subcarrier_spacing_khz=30, frame={"slots": 2}, scenario=scenario
    )
    figure = figures.delay_doppler(cx.Recipe.load(recipe, {"impairments.frequency_offset_hz": 2000}))
    mesh = next(axes for axes in figure.axes if axes.get_title() == "Label").collections[0]
    corners = mesh.get_coordinates()
    centres = (corners[1:, 1:] + corners[:-1, :-1]).reshape(-1, 2) / 2
    first, second = sorted(centres[np.argsort(mesh.get_array().ravel())[-2:]].tolist(), key=lambda place: place[1])
    np.testing.assert_allclose([first[0], second[0], second[1] - first[1]], [2, 2, 1.389], atol=0.01)
    with pytest.raises(DataError, match="frames of OTFS"):
        figures.delay_doppler(small(samples=2))


def test_the_snr_of_several_layers_is_named():
    for kind, label in [("sparse", "SNR, per layer (dB)"), ("precoded", "SNR, all layers (dB)")]:
        assert figures.condition_histograms(link(kind, samples=4)).axes[0].get_xlabel() == label


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "words"),
    [("otfs", "One OTFS frame"), ("precoded", "would look like long delays"), ("prediction", "15, 16")],
)
def test_the_report_says_what_sets_a_link_apart(kind, words, tmp_path):
    cx.report(link(kind, samples=4), tmp_path / "report.html")
    assert words in (tmp_path / "report.html").read_text()


def test_a_report_is_not_written_into_a_store(nasty, store_copy):
    before = files_of(store_copy)
    with pytest.raises(ChanestError, match="store"):
        cx.report(nasty, store_copy / "h_true" / "report.html")
    assert files_of(store_copy) == before
