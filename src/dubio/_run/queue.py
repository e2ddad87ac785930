"""The images that a person should check next, and the mistakes that are sure enough to accept without a look."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from dubio._arrays import Array, margins
from dubio._data.checks import Check, remembered, subject_of
from dubio._data.tables import text_column
from dubio._noise.queue import BULK, UNLABELLED, labelling_order, reason_for, with_spot_checks
from dubio._run.run import Run
from dubio._run.tag_run import YES
from dubio._run.training_set import spot_check_places
from dubio._tag_sets import tags_in

# A page cannot learn while it is used. So it asks about this many images, and then lists the other flags.
_FEWEST_ON_A_PAGE, _MOST_ON_A_PAGE = 100, 300
_LEAST_DOUBT = 0.05  # of a label that is asked about before any image without one


class Queued(NamedTuple):
    path: str
    given: str
    suggested: str
    reason: str
    tag: str = ""  # the one that the card asks about, whose label is then yes or no


class Unlabelled(NamedTuple):
    image: str
    path: str
    guess: str
    confidence: float


@dataclass(frozen=True)
class Queue:
    """The order in which one fit would show the images. Dealing is quick, and allows for checks that it has not learnt.

    A row is that of a training label. The images without a label are numbered after those.
    """

    images: list[str]  # each row's key
    chosen: Array  # doubtful labels, then the images without a label, then the other labels
    at_random: Array

    @classmethod
    def of(cls, run: Run, unlabelled: Sequence[Unlabelled] = ()) -> Self:
        images, rows = run.training_images, _checkable_rows(run)
        by_doubt = rows[np.argsort(-images.issues.doubt[rows], kind="stable")]
        places = (
            images.places[rows] if len(images.tags) else spot_check_places([images.pixel_digests[row] for row in rows])
        )
        others = len(images.names) + np.arange(len(unlabelled))
        return cls(
            [*run.subjects, *(each.image for each in unlabelled)],
            np.insert(by_doubt, _doubtful_count(run, rows), others),
            rows[np.argsort(places)],
        )

    def deal(self, checks: Sequence[Check], count: int, held: Iterable[str] = ()) -> tuple[Array, Array]:
        """The next rows, and which of them are spot checks. The `held` images have been dealt already."""
        checks, held = remembered(checks, answers=True), set(held)
        gone = [self._rows[image] for image in _looked_at(checks) | held if image in self._rows]
        dealt = held.union(subject_of(check) for check in checks if check.reason in ("model", "random"))
        enough = (rows[: count + len(gone)] for rows in (self.chosen, self.at_random))
        chosen, at_random = (rows[~np.isin(rows, gone)] for rows in enough)
        return with_spot_checks(chosen, at_random, len(dealt), count)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {self.images[row]: row for row in self.chosen.tolist()}


def next_checks(run: Run, count: int) -> list[Queued]:
    flagged, guesses, unlabelled = run.training_images.issues.flagged, guesses_of(run), unlabelled_images(run, count)

    def card(row: int, is_spot_check: bool) -> Queued:
        if row < len(flagged):
            return _queued(run, guesses, row, reason_for(flagged[row], is_spot_check))
        image = unlabelled[row - len(flagged)]
        return Queued(image.path, "", image.guess, UNLABELLED)

    return list(map(card, *Queue.of(run, unlabelled).deal(run.checks, count)))


def sure_mistakes(run: Run) -> list[Queued]:
    guesses = guesses_of(run)
    return [_queued(run, guesses, row, BULK) for row in sure_rows(run)]


def sure_rows(run: Run) -> Array:
    """Those of one pair of classes stand together, the surest first."""
    issues, rows = run.training_images.issues, _open_rows(run)
    rows = rows[issues.sure[rows]]
    tags = run.training_images.tags[rows] if run.settings.multi_label else 0 * rows
    return rows[np.lexsort((issues.doubt[rows], issues.suggested[rows], issues.given[rows], tags))]


def page_rows(run: Run) -> tuple[Array, Array]:
    """The rows of training labels that get a card in the report, and which of those are spot checks."""
    rows = _open_rows(run)
    count = int(np.clip(_doubtful_count(run, rows), _FEWEST_ON_A_PAGE, _MOST_ON_A_PAGE))
    asked, spot_checks = Queue.of(run).deal(run.checks, count)
    others = rows[run.training_images.issues.flagged[rows] & ~np.isin(rows, asked)]
    return np.append(asked, others), np.append(spot_checks, np.zeros(len(others), bool))


def unlabelled_images(run: Run, ordered: int) -> list[Unlabelled]:
    """The first `ordered` are those that teach the most together. The others follow by their own doubt."""
    if not (store := run.store()):
        return []
    labelled = {store.positions.get(image) for image in run.training_images.pixel_digests}
    if not (rows := [row for row in np.flatnonzero(store.images.labels < 0).tolist() if row not in labelled]):
        return []
    features = store.images.features[rows].astype(np.float32)
    probabilities = (answers := run.answers_to(run.head.outputs(features[:, None]).logits[:, 0])).contenders
    of_pixels = {vote.digest: vote.pixel_digest for vote in store.votes}
    keys = [of_pixels.get(store.images.digests[row], store.images.digests[row]) for row in rows]
    decided = _looked_at(remembered(run.checks))
    still_open = np.flatnonzero([key not in decided for key in keys])
    first = labelling_order(probabilities[still_open], features[still_open], ordered) if len(still_open) else still_open
    order = dict.fromkeys([*still_open[first].tolist(), *np.argsort(margins(probabilities), kind="stable").tolist()])
    guesses, confidences = answers.texts(run.classes), answers.confidence.tolist()
    return [Unlabelled(keys[each], store.images.names[rows[each]], guesses[each], confidences[each]) for each in order]


def guesses_of(run: Run) -> Array:
    """For each training label, the class to offer in its place."""
    issues, predicted = run.training_images.issues, run.training_images.predicted
    return np.where(issues.flagged | (predicted < 0), issues.suggested, predicted)


def worst_rows(run: Run) -> Array:
    """The row of each image's least likely label, worst first."""
    rows = run.training_images.issues.worst_first()
    worst = {run.subjects[row]: place for place, row in reversed(list(enumerate(rows.tolist())))}
    return rows[sorted(worst.values())]


def queue_table(cards: list[Queued], *, multi_label: bool) -> pd.DataFrame:
    """For tags, an image without a label has no `tag` and no `given`, and a list is suggested."""
    table = pd.DataFrame({name: text_column([getattr(card, name) for card in cards]) for name in Queued._fields})
    if not multi_label:
        return table.drop(columns="tag")
    given = [card.given == YES if card.tag else None for card in cards]
    suggested = [card.suggested == YES if card.tag else tags_in(card.suggested) for card in cards]
    return table.assign(given=pd.Series(given), suggested=pd.Series(suggested))[["path", "tag", *Queued._fields[1:-1]]]


def _checkable_rows(run: Run) -> Array:
    """A label that came with the data as checked is never asked about. A check in the log may yet be withdrawn."""
    images, rows, logged = run.training_images, worst_rows(run), set(map(subject_of, run.checks))
    return rows[~images.checked[rows] | np.array([run.subjects[row] in logged for row in rows], bool)]


def _open_rows(run: Run) -> Array:
    """A check counts even if the process that took it was stopped before its refit."""
    rows, decided = _checkable_rows(run), _looked_at(remembered(run.checks, answers=True))
    images, subjects = run.training_images.pixel_digests, run.subjects
    return rows[np.array([images[row] not in decided and subjects[row] not in decided for row in rows], bool)]


def _looked_at(checks: Iterable[Check]) -> set[str]:
    return {subject_of(check) for check in checks if check.verdict != "drop copy" and check.reason != "bulk"}


def _doubtful_count(run: Run, rows: Array) -> int:
    return int(np.sum(run.training_images.issues.doubt[rows] > _LEAST_DOUBT))


def _queued(run: Run, guesses: Array, row: int, reason: str) -> Queued:
    images, names = run.training_images, run.label_names
    return Queued(images.names[row], names[images.issues.given[row]], names[guesses[row]], reason, run.row_tags[row])
