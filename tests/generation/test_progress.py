import io
import sys

import pytest

import chanest_xr as cx
from chanest_xr.progress import progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "progress", "shown"), [(Terminal, True, True), (Terminal, False, False), (io.StringIO, True, False)]
)
def test_a_bar_is_drawn_only_where_it_is_wanted_and_seen(monkeypatch, stream, progress, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    with progress_bar(progress, "Updates", 7) as bar:
        bar.advance(3)
        bar.note("loss 0.25")
        bar.advance(4)
    drawn = sys.stderr.getvalue()
    assert all(word in drawn for word in ("Updates", "7/7", "loss 0.25")) if shown else not drawn


def test_a_function_gets_every_count():
    seen = []
    with progress_bar(lambda *count: seen.append(count), "Samples", 5) as bar:
        bar.advance(2)
        bar(5, 5)
    assert seen == [(0, 5), (2, 5), (5, 5)]


def test_other_values_are_refused():
    with pytest.raises(cx.ChanestError, match="progress is 'yes'"), progress_bar("yes", "Samples"):
        pass
