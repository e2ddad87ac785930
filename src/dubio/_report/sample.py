"""The page of `dubio review --out`."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from dubio._arrays import Array
from dubio._data.draws import POSITION, DrawnImage
from dubio._data.images import ImageSource
from dubio._data.tables import csv_cell
from dubio._report.decks import Deck, script_data, short_key
from dubio._report.gallery import Card
from dubio._report.page import render, write_page
from dubio._report.pictures import BUDGETS, SMALL_SIDE, pictured
from dubio._run import summary
from dubio._run.run import Run
from dubio._run.shipping import with_model_name
from dubio._run.wording import percent


@dataclass(frozen=True)
class Drawn:
    image: DrawnImage
    card: Card
    source: ImageSource
    digest: str
    probabilities: Array
    familiar: bool
    asked: bool


def write_sample_page(run: Run, sample: list[Drawn], file: Path, max_error: float, expected: int | None) -> int:
    """Returns the number of cards. The page may be sent to someone else, so it has no training photo or full path."""
    asked, budget = [each for each in sample if each.asked], sum(BUDGETS.values())
    cards = pictured([each.card for each in asked], [each.source for each in asked], budget, SMALL_SIDE)
    cards = [replace(card, file="") for card in cards]
    # A label is true of its image whichever model guessed, so pages with the same classes share their choices.
    key = ("tags-" if run.settings.multi_label else "sample-") + hashlib.sha256(
        json.dumps(run.classes).encode()
    ).hexdigest()
    # The cards do not say how sure the model is, which would invite accepting without a look.
    data = script_data(key, run.classes, [Deck("sample", [cards])], {})
    data["tags"] = run.settings.multi_label
    contents = [short_key(each.image.pixel_digest) for each in asked]
    drawn = [[csv_cell(each.card.path), each.asked] for each in sample]
    data["sample"] = {"column": POSITION, "drawn": drawn, "asked": contents}
    facts = {"drawn": len(sample), "asked": len(asked), "rate": percent(max_error), "expected": expected}
    subtitle = summary.describe_model(with_model_name(run))
    write_page(file, lambda: render("sample.html", "review", data, subtitle=subtitle, **facts))
    return len(cards)
