"""What a report holds, and the HTML of every page."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import url2pathname

import jinja2
import numpy as np

from dubio._arrays import Array
from dubio._console import printable
from dubio._errors import DubioError
from dubio._files import replacing_text, writing
from dubio._noise.issues import commonest_pairs
from dubio._processes import from_main
from dubio._report import charts
from dubio._report.charts import Chart
from dubio._report.explanations import Why
from dubio._report.gallery import Gallery
from dubio._run.run import Measured
from dubio._selective.metrics import Diagnostics

_ERROR_RATES = (0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3)
_PAIRS_SHOWN, _MOST_IN_A_MATRIX = 12, 16
_LONGEST_NAME = 120


@dataclass(frozen=True)
class Headline:
    figure: str
    kind: str  # estimated, certified or measured
    lines: list[str]


@dataclass(frozen=True)
class AtRate:
    """All that depends on the error rate that the reader picks."""

    labels: Headline
    answers: Headline
    chart: Chart


@dataclass(frozen=True)
class Page:
    training: bool  # rather than an evaluation
    subtitle: str
    accuracy: Headline
    rates: dict[float, AtRate]
    max_error: float
    classes: list[str]
    given: Array  # for each image
    mix_ups: Array  # [images, 2]: for each flag or mistake, the given class and the other one. For tags, only the tag
    diagnostics: Diagnostics
    charts: list[Chart]
    views: str
    gallery: Gallery
    data: dict[str, Any]  # for the script
    changes: Sequence[str] = ()
    measured: Measured | None = None
    flags_on_cards: int = 0
    annotators: Sequence[Mapping[Any, Any]] = ()
    reasons: Sequence[Why | None] = ()  # for the first mistakes

    def html(self) -> str:
        return render("report.html", "train" if self.training else "evaluate", self.data, page=self, box=charts)

    def pairs(self) -> list[tuple[int, int, int]]:
        return commonest_pairs(self.mix_ups, _PAIRS_SHOWN)

    def matrix(self) -> list[list[int]]:
        """The counts [given, other] of mix-ups, or nothing where they would be too many to read."""
        size = len(self.classes)
        if size > _MOST_IN_A_MATRIX:
            return []
        return np.bincount(self.mix_ups @ [size, 1], minlength=size**2).reshape(size, size).tolist()

    def class_rows(self) -> list[dict[str, Any]]:
        """A row for each class, with the lowest recall first."""
        size, figures = len(self.classes), self.diagnostics
        labelled, mixed = (np.bincount(each, minlength=size) for each in (self.given, self.mix_ups[:, 0]))
        rows = [
            {
                "name": name,
                "index": index,
                "images": int(labelled[index]),
                "mixed": int(mixed[index]),
                "recall": _ratio(figures.right[index], figures.images[index]),
                "precision": _ratio(figures.right[index], figures.answers[index]),
            }
            for index, name in enumerate(self.classes)
        ]
        return sorted(rows, key=lambda row: 2 if row["recall"] is None else row["recall"])


def render(template: str, command: str, data: dict[str, Any], **values: object) -> str:
    page = _templates().get_template(template)
    return printable(page.render(command=command, data=data, version=version("dubio"), **values))


def render_part(macro: str, *values: object) -> str:
    """A piece of the live page that changes."""
    return printable(str(getattr(_templates().get_template("live_parts.html").module, macro)(*values)))


def check_replaceable(file: Path, command: str, option: str) -> None:
    """An earlier page of the same command may be replaced, and nothing else."""
    with writing(file):
        if file.is_dir():
            raise DubioError(f"{file} is a folder. Give {option} a file name, such as {file / f'{command}.html'}.")
        if file.is_file():
            with file.open("rb") as existing:
                start = existing.read(1000)
            if start and f'<meta name="generator" content="dubio {command}">'.encode() not in start:
                raise DubioError(f"{file} exists, and `dubio {command}` did not write it. Choose another {option}.")


def write_page(file: Path, html: Callable[[], str]) -> None:
    def write() -> None:
        text = with_relative_files(html(), file.parent)
        with replacing_text(file) as stream:
            stream.write(text)

    from_main(write)


def with_relative_files(html: str, folder: Path) -> str:
    """A page may be sent to others. So it finds the originals from its own `folder`, and names no user's home."""
    start, home = folder.absolute(), Path.home()

    def relative(found: re.Match[str]) -> str:
        file, address = Path(url2pathname(found[1])), ""
        with suppress(ValueError):  # They are on different drives.
            if start.is_relative_to(home) or not file.is_relative_to(home):
                address = "./" + quote(os.fsencode(Path(os.path.relpath(file, start)).as_posix()))
        return f'"file": "{address}"'

    # Quotation marks within a user's text are escaped, so only a card's own address can match.
    return re.sub(r'"file": "file://([^"]*)"', relative, html)


def error_rates(chosen: float) -> list[float]:
    return sorted({*_ERROR_RATES, chosen})


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("dubio._report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"short": _shortened, "number": "{:,}".format}
    return environment


def _shortened(name: str) -> str:
    half = _LONGEST_NAME // 2
    return printable(name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}")


def _ratio(part: float, whole: float) -> float | None:
    return float(min(1, part / whole)) if whole >= 0.5 else None
