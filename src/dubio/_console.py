"""Results go to stdout. Notes and progress go to the logger `dubio`, which prints them on stderr.

Of several processes, only the main one speaks.
"""

import logging
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from time import monotonic

from dubio._processes import is_main_process

# These are the control characters, and those that reorder or break the text after them.
_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_SHOWN = 200
_SECONDS_BETWEEN_LINES = 10

_Advance = Callable[[int], None]


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each line, as a progress bar, a notebook or the caller may have replaced it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


_LOGGER = logging.getLogger("dubio")
# What the caller has set before importing dubio stays.
_LOGGER.setLevel(_LOGGER.level or logging.INFO)
if not _LOGGER.handlers:
    _LOGGER.addHandler(_Stderr())
    _LOGGER.propagate = False


def printable(text: str) -> str:
    """Spell out control characters, so that a file or class name cannot steer the terminal."""
    return _STEERING.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(name: str) -> str:
    """As `printable`, for a name, in which a line break is no part of the message."""
    return printable(name).replace("\n", "\\n")


def is_silent() -> bool:
    return not (is_main_process() and _LOGGER.isEnabledFor(logging.INFO))


def note(text: str) -> None:
    if is_main_process():
        remark(text)


def remark(text: str) -> None:
    """A note from any process, on what only that one has seen."""
    _LOGGER.info(printable(text))


def warn(text: str) -> None:
    """A note that also reaches a service, which commonly logs only warnings."""
    if is_main_process():
        _LOGGER.warning(printable(text))


def complain(text: str) -> None:
    """Print an error from any process, as a fault may be one machine's alone."""
    print(printable(text), file=sys.stderr)


def result(text: str) -> None:
    if is_main_process():
        print(printable(text))


def progress(description: str, total: int, done: int = 0) -> AbstractContextManager[_Advance]:
    """Show how far some work is, and the time left. Yields a function that advances it by a number of steps."""
    if total <= 1 or is_silent():
        return nullcontext(lambda _: None)
    # A bar takes `sys.stderr` over, which two threads cannot both do.
    if sys.stderr and sys.stderr.isatty() and threading.current_thread() is threading.main_thread():
        return _bar(description, total, done)
    return _lines(description, total, done)


@contextmanager
def _bar(description: str, total: int, done: int) -> Iterator[_Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)
    with Progress(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda steps: bar.advance(task, steps)


@contextmanager
def _lines(description: str, total: int, first: int) -> Iterator[_Advance]:
    """A log or a notebook gets a line now and then, and none for short work."""
    start = last_line = monotonic()
    done = first

    def advance(steps: int) -> None:
        nonlocal done, last_line
        done, now = done + steps, monotonic()
        # The gap grows with the time spent, so that a day's training does not fill the log.
        if first < done < total and now - last_line >= max(_SECONDS_BETWEEN_LINES, (now - start) / 20):
            last_line, left = now, (now - start) * (total - done) / (done - first)
            note(f"{description}: {done:,}/{total:,}, {timedelta(seconds=round(left))} left")

    yield advance
    if last_line > start:
        note(f"{description}: done in {timedelta(seconds=round(monotonic() - start))}")


def some_of(names: Iterable[str], limit: int = 5) -> str:
    """`a, b, c and 7 more`."""
    names = list(names)
    cut = (name if len(name) <= _LONGEST_SHOWN else name[:_LONGEST_SHOWN] + "…" for name in names[:limit])
    shown = one_line(", ".join(cut))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def quoted(names: Iterable[str], limit: int = 5) -> str:
    return some_of((f"'{name}'" for name in names), limit)


def counted(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}"
