"""What a report holds, and its HTML."""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np

from dubio._arrays import Array
from dubio._console import printable
from dubio._data.tables import csv_cell
from dubio._noise.issues import commonest_pairs
from dubio._report import charts
from dubio._report.charts import Chart
from dubio._report.gallery import Card, Gallery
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
class Page:
    training: bool  # rather than an evaluation
    subtitle: str
    accuracy: Headline
    labels: Headline
    answers: dict[float, Headline]  # by the error rate
    max_error: float
    classes: list[str]
    given: Array  # for each image
    mix_ups: Array  # [images, 2]: for each flag or mistake, the given class and the other one
    diagnostics: Diagnostics
    charts: list[Chart]
    views: str
    gallery: Gallery
    annotators: Sequence[Mapping[Any, Any]] = ()

    def html(self) -> str:
        template = _templates().get_template("page.html")
        return printable(template.render(page=self, data=self._data(), version=version("dubio"), box=charts))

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
                "images": int(labelled[index]),
                "mixed": int(mixed[index]),
                "recall": _ratio(figures.right[index], figures.images[index]),
                "precision": _ratio(figures.right[index], figures.answers[index]),
            }
            for index, name in enumerate(self.classes)
        ]
        return sorted(rows, key=lambda row: 2 if row["recall"] is None else row["recall"])

    def _data(self) -> dict[str, Any]:
        """The data for the page's script. Text that goes into the corrections file is written as CSV cells here."""
        gallery, numbers = self.gallery, {name: number for number, name in enumerate(self.classes)}

        def plain(card: Card) -> dict[str, Any]:
            named = {"given": numbers.get(card.given, 0), "suggested": numbers.get(card.suggested, 0)}
            return asdict(card) | named | {"path": printable(card.path), "cell": csv_cell(card.path)}

        identity = [self.classes, self.given.tolist(), [card.path for card in gallery.cards]]
        return {
            "training": self.training,
            "key": hashlib.sha256(json.dumps(identity).encode()).hexdigest(),
            "classes": [{"name": _shortened(name), "cell": csv_cell(name)} for name in self.classes],
            "cards": [plain(card) for card in gallery.cards],
            "conflicts": [[plain(card) for card in copies] for copies in gallery.conflicts],
            "earlier": [[csv_cell(path), csv_cell(label)] for path, label in gallery.corrections or ()],
        }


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
