"""A run's checks in its report, where each can be found, changed and withdrawn."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace

from dubio._data.checks import (
    ANSWERS,
    Check,
    in_force,
    new_class_names,
    picture_of_sketch,
    since_forgetting,
    subject_of,
)
from dubio._data.tables import csv_cell
from dubio._report.decks import log_entry
from dubio._report.gallery import Card, Gallery
from dubio._report.originals import Originals
from dubio._report.pictures import BUDGETS, SMALL_SIDE, encoded, pictured, within
from dubio._run.run import Run

_MOST_DROPPED = 100


def dropped_cards(run: Run) -> list[Card]:
    """The run keeps no thumbnail of an image that was dropped, so training takes its picture from the file."""
    originals, dropped = Originals.of(run, None), run.training_images.dropped
    checks = [check for check in reversed(in_force(run.checks)) if check.name in dropped][:_MOST_DROPPED]
    found = {each: originals.find(each.name, "", {each.image, dropped[each.name]}) for each in checks}
    cards = [Card(check.name, "", "", 0, "", "", image=check.image) for check, source in found.items() if source]
    return pictured(cards, list(filter(None, found.values())), BUDGETS["checks"] // 4, SMALL_SIDE, enlarged=False)


def earlier_checks(run: Run, gallery: Gallery) -> tuple[list[dict[str, str]], list[Card], bool]:
    """The log for the page's script, a card for each checked file, and whether those are all.

    A check that waits for an image which is gone is left out, as its path may stand for another by now.
    """
    if not (checks := [each for each in since_forgetting(run.checks) if each.name]):
        return [], [], True
    seen, renamed = run.history_of_checks().images, new_class_names(run.checks)
    paths = {image: path for path, image in reversed(list(seen.items()))}
    paths |= zip(run.training_images.digests, run.training_images.names, strict=True)  # A check may have this key too.
    checks = [
        check if seen.get(check.name) == check.image else replace(check, name=paths[check.image])
        for check in checks
        if seen.get(check.name) == check.image or (check.image in paths and check.verdict != "drop copy")
    ]
    entries = [log_entry(check, renamed) | {"cell": csv_cell(check.name)} for check in reversed(checks)]
    sizes = itertools.accumulate(len(json.dumps(entry)) for entry in entries)
    count = sum(size <= BUDGETS["log"] for size in sizes)
    newest = {(subject_of(check), check.name): check for check in reversed(in_force(checks[len(checks) - count :]))}
    cards = within(_cards(run, gallery, list(newest.values()), renamed), BUDGETS["checks"])
    return entries[:count][::-1], cards, count == len(checks) and len(cards) == len(newest)


def _cards(run: Run, gallery: Gallery, checks: list[Check], renamed: dict[str, str]) -> Iterator[Card]:
    """The newest have pictures, and the others only their names."""
    images, store = run.training_images, run.store()
    originals = dict(zip(run.subjects, images.originals, strict=True))
    known, room = {card.image: card for card in gallery.every_card()}, BUDGETS["checks"] // 2
    for check in checks:
        card, position = known.get(check.image), store.positions.get(check.image) if store else None
        given, picture = originals.get(subject_of(check), card.given if card and not card.tag else ""), ""
        if room > 0:
            if card and card.picture:
                picture = card.picture
            elif store and position is not None:
                picture = encoded(store.images.thumbnails.picture(position), SMALL_SIDE)
            else:
                picture = encoded(picture_of_sketch(check.sketch), SMALL_SIDE)
        room -= len(picture)
        file, tag = card.file if card else "", renamed.get(check.label, check.label) * (check.verdict in ANSWERS)
        yield Card(check.name, renamed.get(given, given), "", 0, "", picture, file=file, image=check.image, tag=tag)
