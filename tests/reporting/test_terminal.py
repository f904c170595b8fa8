import pytest

from chanest_xr.cli.output import show
from chanest_xr.reporting.rows import Table

WIDE = Table(
    ["Estimator", *(f"Long heading {index}" for index in range(12)), "Told"],
    [
        [name, *(f"{base + index}.25" for index in range(12)), "snr, " * 20]
        for name, base in [("ls", 100), ("best", 200)]
    ],
    "A title " * 20,
    notes=["A note " * 30],
)


@pytest.mark.parametrize("columns", [40, 80, 120])
def test_a_wide_table_fits_and_each_number_stays_beside_its_label(columns, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(columns))
    show(WIDE)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= columns
    for name, *cells, _ in WIDE.rows:
        shown = [word for line in lines if line.startswith(name) for word in line.split() if word[0].isdigit()]
        assert shown == cells


def test_what_fits_is_one_line_a_row_and_control_characters_are_not_sent(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")
    show(Table(["Name", "dB", "Told"], [["a\x1b[2J", "-10.5", "snr"], ["b", "3.0", "nothing"]]))
    assert capsys.readouterr().out == "Name      dB  Told\na?[2J  -10.5  snr\nb        3.0  nothing\n"
