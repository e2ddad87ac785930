"""Results go to stdout. Notes and progress bars go to stderr. Of several processes, only the main one speaks."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from dubio._processes import is_main_process

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LONGEST_SHOWN = 200


def printable(text: str) -> str:
    """Spell out control characters, so that a file or class name cannot steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def note(text: str) -> None:
    if is_main_process():
        complain(text)


def complain(text: str) -> None:
    """Print from any process, as a fault may be one machine's alone."""
    _stderr().print(printable(text))


def result(text: str) -> None:
    if is_main_process():
        print(printable(text))


@contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a bar with the time left. Yields a function that advances it by a number of steps."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    shown = total > 0 and is_main_process()
    with Progress(*columns, console=_stderr(), redirect_stdout=False, disable=not shown) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda steps: bar.advance(task, steps)


def _stderr() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def some_of(names: Iterable[str], limit: int = 5) -> str:
    """`a, b, c and 7 more`."""
    names = list(names)
    shown = ", ".join(name if len(name) <= _LONGEST_SHOWN else name[:_LONGEST_SHOWN] + "…" for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def quoted(names: Iterable[str], limit: int = 5) -> str:
    return some_of((f"'{name}'" for name in names), limit)


def counted(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}"
