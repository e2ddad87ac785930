"""Filling a gallery: which images get a card, and what each one says."""

import hashlib
import json
from collections import Counter
from dataclasses import replace

import numpy as np

from dubio._arrays import Array
from dubio._data.checks import DROPPED, new_class_names, remembered
from dubio._data.dataset import Dataset, LabelledImages
from dubio._noise.queue import FLAGGED, SPOT_CHECK
from dubio._report.earlier import dropped_cards
from dubio._report.examples import view_examples, way_of_answering
from dubio._report.gallery import Card, Gallery
from dubio._report.pictures import BUDGETS, MOST_PICTURED, SMALL_SIDE, picture_of, pictured
from dubio._report.typical import typical_rows
from dubio._run.queue import guesses_of, page_rows
from dubio._run.run import Run
from dubio._run.suggestions import Suggestions
from dubio._run.training_details import TrainingDetails
from dubio._tta.voting import Answers

_MOST_CONFLICTS, _MOST_COPIES, _MOST_SKIPPED = 50, 6, 200
_TYPICAL_SIDE = 160


def training_gallery(
    run: Run, dataset: Dataset, details: TrainingDetails | None, suggestions: Suggestions | None
) -> Gallery:
    """A run from class names alone has no `details`."""
    images, unlabelled = dataset.images.take(dataset.split != "test"), []
    if suggestions:
        guessed = guess_cards(suggestions.images, run.classes, suggestions.answers)
        unlabelled = pictured(guessed, suggestions.images.sources, BUDGETS["unlabelled"])
    known = images if details else dataset.unlabelled
    gallery = replace(
        files_gallery(dataset),
        unlabelled=unlabelled,
        unlabelled_count=dataset.unlabelled_count,
        dropped=dropped_cards(run),
        key=hashlib.sha256(json.dumps([known.names, known.digests, known.originals]).encode()).hexdigest(),
    )
    if details is None:
        return gallery
    if run.settings.multi_label:  # Its rows are cells.
        images = replace(images.take(images.distinct()[0][details.image_of_row]), names=run.training_images.names)
    cards = _label_cards(run, images, details)
    return replace(
        gallery,
        cards=cards,
        typical=_typical(run, images, details, cards + unlabelled),
        examples=view_examples(run, run.estimate.views, details.views) if details.views else [],
        examples_for=way_of_answering(run),
    )


def up_to_date(gallery: Gallery, run: Run) -> Gallery:
    """The gallery without the cards that have been checked since training, and with the others' present scores."""
    images, issues = run.training_images, run.training_images.issues
    rows = {
        (images.names[row], run.row_tags[row]): row for row in issues.worst_first()[::-1] if not images.checked[row]
    }
    checked, guesses = {check.name for check in remembered(run.checks)}, guesses_of(run)
    names, sure = new_class_names(run.checks), issues.sure

    def renewed(card: Card, row: int) -> Card:
        mark = card.mark if card.mark == SPOT_CHECK else FLAGGED if issues.flagged[row] else ""
        given, guess = run.label_names[issues.given[row]], run.label_names[guesses[row]]
        card = replace(card, given=given, suggested=guess, score=float(issues.score[row]), mark=mark)
        card = replace(card, flagged=bool(issues.flagged[row]), sure=bool(sure[row]) and mark != SPOT_CHECK)
        return replace(card, image=images.pixel_digests[row], runner_up=names.get(card.runner_up, card.runner_up))

    def renamed(cards: list[Card]) -> list[Card]:
        return [
            replace(e, given=names.get(e.given, e.given), suggested=names.get(e.suggested, e.suggested)) for e in cards
        ]

    unlabelled = [card for card in gallery.unlabelled if card.path not in checked]
    return replace(
        gallery,
        cards=[renewed(card, rows[key]) for card in gallery.cards if (key := (card.path, card.tag)) in rows],
        copies=list(map(renamed, gallery.copies)),
        conflicts=list(map(renamed, gallery.conflicts)),
        junk=renamed(gallery.junk),
        typical={names.get(name, name): pictures for name, pictures in gallery.typical.items()},
        unlabelled=renamed(unlabelled),
        unlabelled_count=gallery.unlabelled_count - len(gallery.unlabelled) + len(unlabelled),
    )


def guess_cards(images: LabelledImages, classes: list[str], answers: Answers) -> list[Card]:
    """Cards for images that have no label."""
    rows = zip(
        images.names,
        images.pixel_digests,
        answers.texts(classes),
        answers.confidence.tolist(),
        answers.runners_up(classes),
        strict=True,
    )
    return [
        Card(name, "", label, confidence, "", "", other, image=image) for name, image, label, confidence, other in rows
    ]


def runner_up(scores: Array, classes: list[str], guess: int) -> str:
    return next(classes[index] for index in np.argsort(-scores) if index != guess)


def files_gallery(dataset: Dataset) -> Gallery:
    """The skipped files, and the copies under different labels that nobody has settled."""
    skipped = [(name, reason) for name, reason in dataset.skipped if reason != DROPPED]
    unsettled = [positions for positions in dataset.conflicts if not dataset.images.checked[positions].all()]
    conflicts, budget = [], BUDGETS["conflicts"] // max(1, min(len(unsettled), _MOST_CONFLICTS))
    for positions in unsettled[:_MOST_CONFLICTS]:
        copies = dataset.images.take(positions[:_MOST_COPIES])
        labels = [dataset.classes[label] for label in copies.labels]
        image = copies.pixel_digests[0]
        cards = [
            Card(path, label, "", 0, "", "", image=image) for path, label in zip(copies.names, labels, strict=True)
        ]
        conflicts.append(pictured(cards, copies.sources, budget, SMALL_SIDE))
    return Gallery(
        conflicts=[cards for cards in conflicts if cards],
        conflict_count=len(unsettled),
        skipped=skipped[:_MOST_SKIPPED],
        skipped_count=len(skipped),
    )


def _label_cards(run: Run, images: LabelledImages, details: TrainingDetails) -> list[Card]:
    issues, classes = run.training_images.issues, run.label_names
    rows, spot_checks = (each[:MOST_PICTURED] for each in page_rows(run))
    cards, guesses = [], guesses_of(run)
    for row, is_spot_check in zip(rows, spot_checks, strict=True):
        given, guess = issues.given[row], guesses[row]
        logits = run.calibration.logits(details.record.logits[details.image_of_row[row]])
        mark = SPOT_CHECK if is_spot_check else FLAGGED if issues.flagged[row] else ""
        other = "" if run.settings.multi_label else runner_up(logits, classes, guess)
        cards.append(
            Card(
                images.names[row],
                classes[given],
                classes[guess],
                float(issues.score[row]),
                mark,
                "",
                other,
                image=images.pixel_digests[row],
                tag=run.row_tags[row],
            )
        )
    return pictured(cards, images.take(rows).sources, BUDGETS["cards"])


def _typical(run: Run, images: LabelledImages, details: TrainingDetails, cards: list[Card]) -> dict[str, list[str]]:
    """Some trusted images of each class, first for the classes that the cards name most."""
    named = Counter(name for c in cards for name in (c.given, c.suggested, c.tag))
    marked = {card.path for card in cards if card.mark}
    positions = np.where([name in marked for name in images.names], -1, details.image_of_row)
    typical, left = {}, BUDGETS["typical"]
    for index in sorted(range(len(run.classes)), key=lambda index: -named[run.classes[index]]):
        if not len(shown := typical_rows(run, index, positions, details.record.features)):
            continue
        pictures = [picture for row in shown if (picture := picture_of(images.sources[row], _TYPICAL_SIDE))]
        if (left := left - sum(map(len, pictures))) < 0:
            break
        typical[run.classes[index]] = pictures
    return typical
