"""Filling a gallery: which images get a card, and what each one says."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dubio._arrays import Array
from dubio._data.checks import DROPPED, remembered
from dubio._data.dataset import Dataset, LabelledImages
from dubio._noise.queue import FLAGGED, SPOT_CHECK
from dubio._report.examples import view_examples, way_of_answering
from dubio._report.gallery import Card, Gallery
from dubio._report.pictures import BUDGETS, SMALL_SIDE, picture_of, pictured
from dubio._run.queue import guesses_of, page_rows
from dubio._run.run import Run
from dubio._run.suggestions import Suggestions
from dubio._run.training_details import TrainingDetails
from dubio._tta.voting import Answers

_MOST_CONFLICTS, _MOST_COPIES, _MOST_SKIPPED = 50, 6, 200
_TYPICAL, _TYPICAL_SIDE, _DOUBTFUL = 4, 160, 0.2


def training_gallery(
    run: Run, dataset: Dataset, details: TrainingDetails | None, suggestions: Suggestions | None
) -> Gallery:
    """A run from class names alone has no `details`."""
    images, unlabelled = dataset.images.take(dataset.split != "test"), []
    if suggestions:
        guessed = guess_cards(suggestions.images.names, run.classes, suggestions.answers)
        unlabelled = pictured(guessed, suggestions.images.sources, BUDGETS["unlabelled"])
    known = images if details else dataset.unlabelled
    gallery = replace(
        files_gallery(dataset),
        unlabelled=unlabelled,
        unlabelled_count=dataset.unlabelled_count,
        corrections=_corrections(dataset),
        key=hashlib.sha256(json.dumps([known.names, known.digests, known.originals]).encode()).hexdigest(),
    )
    if details is None:
        return gallery
    cards = _label_cards(run, images, details)
    return replace(
        gallery,
        cards=cards,
        typical=_typical(run, images, details, cards + unlabelled),
        examples=view_examples(run, run.estimate.views, details.views),
        examples_for=way_of_answering(run),
    )


def up_to_date(gallery: Gallery, run: Run) -> Gallery:
    """The gallery without the cards that have been checked since training, and with the others' present scores."""
    images, issues = run.training_images, run.training_images.issues
    rows = {images.names[row]: row for row in issues.worst_first()[::-1] if not images.checked[row]}
    checked, guesses = {check.name for check in remembered(run.checks)}, guesses_of(run)

    def renewed(card: Card, row: int) -> Card:
        mark = card.mark if card.mark == SPOT_CHECK else FLAGGED if issues.flagged[row] else ""
        given, guess = run.classes[issues.given[row]], run.classes[guesses[row]]
        return replace(card, given=given, suggested=guess, score=float(issues.score[row]), mark=mark)

    unlabelled = [card for card in gallery.unlabelled if card.path not in checked]
    return replace(
        gallery,
        cards=[renewed(card, rows[card.path]) for card in gallery.cards if card.path in rows],
        unlabelled=unlabelled,
        unlabelled_count=gallery.unlabelled_count - len(gallery.unlabelled) + len(unlabelled),
    )


def guess_cards(names: Sequence[str], classes: list[str], answers: Answers) -> list[Card]:
    """Cards for images that have no label."""
    rows = zip(names, answers.labels, answers.confidence.tolist(), answers.probabilities, strict=True)
    return [
        Card(name, "", classes[label], confidence, "", "", runner_up(scores, classes, label))
        for name, label, confidence, scores in rows
    ]


def runner_up(scores: Array, classes: list[str], *besides: int) -> str:
    return next((classes[index] for index in np.argsort(-scores)[:3] if index not in besides), "")


def files_gallery(dataset: Dataset) -> Gallery:
    """The skipped files, and the copies under different labels that nobody has settled."""
    skipped = [(name, reason) for name, reason in dataset.skipped if reason != DROPPED]
    unsettled = [positions for positions in dataset.conflicts if not dataset.images.checked[positions].all()]
    conflicts, budget = [], BUDGETS["conflicts"] // max(1, min(len(unsettled), _MOST_CONFLICTS))
    for positions in unsettled[:_MOST_CONFLICTS]:
        copies = dataset.images.take(positions[:_MOST_COPIES])
        labels = [dataset.classes[label] for label in copies.labels]
        cards = [Card(path, label, "", 0, "", "") for path, label in zip(copies.names, labels, strict=True)]
        conflicts.append(pictured(cards, copies.sources, budget, SMALL_SIDE))
    return Gallery(
        conflicts=[cards for cards in conflicts if cards],
        conflict_count=len(unsettled),
        skipped=skipped[:_MOST_SKIPPED],
        skipped_count=len(skipped),
    )


def _label_cards(run: Run, images: LabelledImages, details: TrainingDetails) -> list[Card]:
    issues, classes = run.training_images.issues, run.classes
    rows, spot_checks = page_rows(run)
    cards, guesses = [], guesses_of(run)
    for row, is_spot_check in zip(rows, spot_checks, strict=True):
        given, guess = issues.given[row], guesses[row]
        logits = run.calibration.logits(details.record.logits[details.image_of_row[row]])
        mark = SPOT_CHECK if is_spot_check else FLAGGED if issues.flagged[row] else ""
        other = runner_up(logits, classes, given, guess)
        cards.append(Card(images.names[row], classes[given], classes[guess], float(issues.score[row]), mark, "", other))
    return pictured(cards, images.take(rows).sources, BUDGETS["cards"])


def _typical(run: Run, images: LabelledImages, details: TrainingDetails, cards: list[Card]) -> dict[str, list[str]]:
    """Some trusted images of each class, first for the classes that the cards name most."""
    issues, named = run.training_images.issues, Counter(name for c in cards for name in (c.given, c.suggested))
    trusted = ~issues.flagged & (issues.score < _DOUBTFUL) & ~np.isin(images.names, [c.path for c in cards if c.mark])
    typical, left = {}, BUDGETS["typical"]
    for index in sorted(range(len(run.classes)), key=lambda index: -named[run.classes[index]]):
        rows = np.flatnonzero(trusted & (issues.given == index))
        rows = rows[np.unique(details.image_of_row[rows], return_index=True)[1]]
        if not len(rows):
            continue
        features = details.record.features[details.image_of_row[rows]]
        rows = rows[np.argsort(np.linalg.norm(features - features.mean(0), axis=1), kind="stable")]
        # The very nearest to the class's mean are often alike, so these are spread over the nearer third.
        shown = rows[:: max(1, len(rows) // (3 * _TYPICAL))][:_TYPICAL]
        pictures = [picture for row in shown if (picture := picture_of(images.sources[row], _TYPICAL_SIDE))]
        if (left := left - sum(map(len, pictures))) < 0:
            break
        typical[run.classes[index]] = pictures
    return typical


def _corrections(dataset: Dataset) -> list[tuple[str, str]] | None:
    """The next corrections file holds these too. An image with copies is listed once, by the path that was checked."""
    checked = dataset.images.take(dataset.images.checked)
    paths = {check.name for check in dataset.checks}
    checked = checked.take(np.argsort([name not in paths for name in checked.names], kind="stable"))
    checked = checked.take(checked.distinct()[0])
    labels = {name: dataset.classes[label] for name, label in zip(checked.names, checked.labels, strict=True)}
    rows = list((labels | dict.fromkeys(dataset.dropped, "")).items())
    return rows if len(json.dumps(rows)) <= BUDGETS["corrections"] else None
