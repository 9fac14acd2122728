"""Showing the progress of long work: a bar on a terminal, and plain lines anywhere else.

Work may be nested. The outermost starts one thread, which reports all levels in one line until that work ends. So a
report does not wait for a step to end, and the work itself only counts.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TextIO

from torch import distributed

_BAR_TIMES, _LINE_TIMES = (0.5, 0.2), (2.0, 5.0)  # seconds before the first report, and between reports
_LONGEST_WAIT = 2.0  # seconds, for a report that is blocked because nothing reads the stream


@dataclass
class Work:
    """One level of work: `done` of `total` units that take about equally long. With `at_most` it may end sooner."""

    label: str
    total: int | None = None
    unit: str = "step"
    at_most: bool = False
    detail: str = ""
    done: int = 0
    began: float = field(default_factory=time.monotonic)
    counted_seconds: float = 0.0  # that the finished units took

    def advance(self, count: int = 1) -> None:
        self.counted_seconds = time.monotonic() - self.began
        self.done += count

    def seconds_left(self, now: float) -> float | None:
        if not self.total or not self.done:
            return None
        # A unit that is overdue shows that the pace is slower than that of the finished ones.
        pace = max(self.counted_seconds / self.done, (now - self.began) / (self.done + 1))
        return max(self.total - self.done, 0) * pace

    def described(self, now: float) -> str:
        left, bound = self.seconds_left(now), "at most" if self.at_most else "about"
        count = f"{self.done:,} of {'at most ' * self.at_most}{self.total:,} {self.unit}s" if self.total else ""
        facts = ", ".join(filter(None, [count, "" if left is None else f"{bound} {_clock(left)} left", self.detail]))
        return f"{self.label}: {facts}" if facts else self.label


class _Display(threading.Thread):
    def __init__(self, *, at_once: bool) -> None:
        super().__init__(name="torchmlpr progress", daemon=True)
        self.levels: list[Work] = []
        self.ended, self.lock = threading.Event(), threading.Lock()
        self._stream = sys.stderr if _is_terminal(sys.stderr) else _log.get(sys.stderr)
        self._at_once, self._drawn, self._is_terminal = at_once, 0, _is_terminal(self._stream)

    def run(self) -> None:
        delay, interval = _BAR_TIMES if self._is_terminal else _LINE_TIMES
        if not self._at_once and self.ended.wait(delay):
            return
        self._report()
        while not self.ended.wait(interval):
            self._report()
        with self.lock:
            self.erase()

    def _report(self) -> None:
        from tqdm import tqdm

        # Work within work of the same name, such as a Trainer's fit within a model's, is shown once.
        began, levels = self.levels[0].began, {work.label: work for work in list(self.levels)}.values()
        now = time.monotonic()
        text = f"[{_clock(now - began)}] " + " > ".join(work.described(now) for work in levels)
        if all(work.seconds_left(now) is None for work in levels):
            text += " (time left not yet known)"
        if not _is_first_rank():
            return
        if not self._is_terminal:
            return _write(self._stream, text + "\n")
        done, total = next(((min(work.done, work.total), work.total) for work in levels if work.total), (0, 1))
        bar = tqdm.format_meter(done, total, 0, ascii=True, bar_format="|{bar:8}|")
        text = f"{bar} {text}"[: shutil.get_terminal_size().columns - 1]
        with self.lock:
            _write(self._stream, "\r" + text.ljust(self._drawn))
            self._drawn = len(text)

    def erase(self) -> None:
        if self._drawn:
            _write(self._stream, f"\r{' ' * self._drawn}\r")
            self._drawn = 0


_current = ContextVar[_Display | None]("display")  # None within work that is not to be shown
_log = ContextVar[TextIO]("log")


@contextmanager
def logged_to(stream: TextIO) -> Iterator[None]:
    """Report on this stream unless standard error is a terminal. Outside this block, reports go to standard error."""
    token = _log.set(stream)
    try:
        yield
    finally:
        _log.reset(token)


@contextmanager
def working(
    label: str, total: int | None = None, *, unit: str = "step", at_most: bool = False, show: bool | None = None
) -> Iterator[Work]:
    """Report this block if it takes long. Call `advance` on the result as each of `total` units is finished.

    `show=True` reports it at once. `show=False` hides it and all work within it, as does tqdm's `TQDM_DISABLE`.
    """
    work, hidden = Work(label, total, unit, at_most), show is not None and not show
    try:
        display, outermost = None if hidden else _current.get(), False
    except LookupError:
        display, outermost = None if os.getenv("TQDM_DISABLE") else _Display(at_once=bool(show)), True
    token = _current.set(display)
    try:
        if display is not None:
            display.levels.append(work)
            if outermost:
                with suppress(RuntimeError):  # a process at its limit of threads can still do the work
                    display.start()
        yield work
    finally:
        _current.reset(token)
        if display is not None and outermost:
            display.ended.set()
            if display.is_alive():
                display.join(_LONGEST_WAIT)
        elif display is not None:
            display.levels.pop()


def say(text: str) -> None:
    """Print a line on standard output during work, without mixing it with the bar."""
    if (display := _current.get(None)) is None:
        return print(text, flush=True)
    with display.lock:
        display.erase()
        print(text, flush=True)


def _clock(seconds: float) -> str:
    from tqdm import tqdm

    return tqdm.format_interval(seconds)


def _is_terminal(stream: TextIO) -> bool:
    with suppress(AttributeError, OSError, ValueError):  # there is no such stream, or it is closed
        return stream.isatty()
    return False


def _is_first_rank() -> bool:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    return os.getenv("RANK", "0") == "0"  # torchrun sets it before the process group starts


def _write(stream: TextIO, text: str) -> None:
    """A report that cannot be written is dropped."""
    with suppress(AttributeError, OSError, ValueError):
        if stream is sys.__stdout__:
            stream.flush()  # so that the report follows what was printed before it
        if stream in (sys.__stdout__, sys.__stderr__):  # text left in a buffer would make Python exit with status 120
            os.write(stream.fileno(), text.encode(stream.encoding, "replace"))
        else:
            stream.write(text)
            stream.flush()
