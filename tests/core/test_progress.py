import io
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from torchmlpr.core.progress import Work, say, working


def test_the_time_left_follows_the_pace_so_far():
    work = Work("Scoring", 10, "split", done=4, began=0.0, counted_seconds=120.0)
    assert work.described(125.0) == "Scoring: 4 of 10 splits, about 03:00 left"
    assert work.seconds_left(500.0) == 6 * 500 / 5  # the fifth is overdue
    assert Work("Scoring", 10).seconds_left(5.0) is None


def test_work_is_reported_in_plain_lines_before_any_step_ends(stderr):
    stream = stderr()
    with working("Reading"):
        assert stream.wait_for("Reading").endswith("] Reading (time left not yet known)")
    assert "\r" not in stream.getvalue()


def test_nested_work_shares_one_line_and_one_thread(stderr):
    stream, before = stderr(), threading.active_count()
    with working("Outer"), working("Inner", 4) as inner, working("Hidden", show=False), working("Below"):
        inner.advance()
        assert "Outer > Inner: 1 of 4 steps, about" in stream.wait_for("1 of 4")
        assert threading.active_count() == before + 1
    assert "Hidden" not in stream.getvalue() and "Below" not in stream.getvalue()


def test_a_terminal_gets_a_bar_that_is_erased(stderr, capsys):
    stream = stderr(terminal=True)
    with working("Counting", 2) as work:
        work.advance()
        assert stream.wait_for("1 of 2").startswith("|####    |")
        say("A line")
    assert "\n" not in stream.getvalue() and stream.getvalue().endswith(" \r")
    assert capsys.readouterr().out == "A line\n"


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_no_thread_outlives_failed_work(error, stderr):
    stream, before = stderr(), threading.enumerate()
    with pytest.raises(error), working("Outer"), working("Inner"):
        stream.wait_for("Inner")
        raise error
    assert threading.enumerate() == before
    with working("Next"):
        assert "Outer" not in stream.wait_for("Next")


@pytest.mark.parametrize(("name", "value"), [("RANK", "1"), ("TQDM_DISABLE", "1")])
def test_other_ranks_and_disabled_bars_are_silent(name, value, stderr, monkeypatch):
    stream = stderr()
    monkeypatch.setenv(name, value)
    with working("Fitting", show=True):
        pass
    assert not stream.getvalue()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stream", [None, io.StringIO()])
def test_work_goes_on_without_standard_error(stream, progress_shown, monkeypatch):
    if stream is not None:
        stream.close()
    monkeypatch.setattr(sys, "stderr", stream)
    with working("Fitting", 2, show=True) as work:
        work.advance()
    assert work.done == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs a device that is always full.")
def test_a_full_disk_under_standard_error_does_not_fail_the_process(progress_shown):
    program = "from torchmlpr.core.progress import working\nwith working('Fitting', show=True): pass"
    with Path("/dev/full").open("w") as full:
        assert subprocess.run([sys.executable, "-c", program], stderr=full).returncode == 0
