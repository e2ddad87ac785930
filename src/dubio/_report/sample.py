"""The page of `dubio review`."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from dubio._data.images import ImageSource
from dubio._data.sample import POSITION
from dubio._data.tables import csv_cell
from dubio._report.decks import Deck, script_data
from dubio._report.gallery import Card, Gallery
from dubio._report.page import render, write_page
from dubio._report.pictures import BUDGETS, SMALL_SIDE, pictured
from dubio._run import summary
from dubio._run.run import Run


@dataclass(frozen=True)
class Drawn:
    card: Card
    source: ImageSource
    asked: bool


def write_sample_page(
    run: Run, gallery: Gallery, sample: list[Drawn], file: Path, max_error: float, expected: int | None
) -> int:
    """Returns the number of cards."""
    asked, budget = [each for each in sample if each.asked], BUDGETS["cards"] + BUDGETS["unlabelled"]
    cards = pictured([each.card for each in asked], [each.source for each in asked], budget, SMALL_SIDE)
    # A label is true of its file whichever model guessed, so pages with the same classes share their choices.
    key = "sample-" + hashlib.sha256(json.dumps(run.classes).encode()).hexdigest()
    # The cards do not say how sure the model is, which would invite accepting without a look.
    data = script_data(key, run.classes, [Deck("sample", [cards])], gallery.typical)
    data["sample"] = {"column": POSITION, "drawn": [[csv_cell(each.card.path), each.asked] for each in sample]}
    facts = {"drawn": len(sample), "asked": len(asked), "rate": summary.percent(max_error), "expected": expected}
    write_page(file, lambda: render("sample.html", "review", data, subtitle=summary.describe_model(run), **facts))
    return len(cards)
