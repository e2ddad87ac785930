"""All that the page needs of one fit. The worker makes it, so that the server has only to look things up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dubio._arrays import Array
from dubio._large import rows_of
from dubio._report.typical import typical_rows
from dubio._review.figures import NEXT_CARDS, Figure, advice, main_figures
from dubio._run.folder import Saved
from dubio._run.queue import Queue, guesses_of, sure_rows, unlabelled_images, worst_rows
from dubio._run.run import Run

_ORDERED_TOGETHER = 40


@dataclass(frozen=True)
class Fit:
    """The arrays have an entry for each of the queue's rows."""

    images: tuple[str | None, int]  # It changes when the run is trained again, or is given more images.
    checks: int  # the length of the log that it has seen
    classes: list[str]
    names: list[str]  # what `given` and `guess` stand for
    tags: list[str]  # the one that each row is about, if any
    queue: Queue
    paths: list[str]
    rows: dict[str, int]  # of each image's worst label
    given: Array  # -1 for an image without a label
    guess: Array
    score: Array  # the chance that the label is wrong, or else that the guess is right
    flagged: Array
    sure: Array  # the rows of the sure mistakes
    typical: dict[str, list[str]]  # some trusted images of each class
    centres: Array  # [classes, width]: the mean features of those
    figures: list[Figure]
    advice: str
    done: bool
    held_back: bool = False  # whether it has checks that it does not learn, in order to keep its certificate

    @classmethod
    def of(cls, run: Run, saved: Saved, *, held_back: bool = False) -> Self:
        issues, unlabelled = run.training_images.issues, unlabelled_images(run, _ORDERED_TOGETHER)
        queue, others = Queue.of(run, unlabelled), len(issues.given) + np.arange(len(unlabelled))
        confidence = np.array([each.confidence for each in unlabelled])
        doubts = np.append(issues.doubt, 1 - confidence)[queue.deal(run.checks, NEXT_CARDS)[0]]
        numbers = {
            name: number
            for number, name in enumerate(dict.fromkeys([*run.label_names, *(each.guess for each in unlabelled)]))
        }
        return cls(
            (saved.store_checksum, len(store.votes) if (store := run.store()) else 0),
            len(run.checks),
            run.classes,
            list(numbers),
            run.row_tags + [""] * len(others),
            queue,
            [*run.training_images.names, *(each.path for each in unlabelled)],
            {queue.images[row]: row for row in [*worst_rows(run).tolist(), *others.tolist()]},
            np.append(issues.given, np.full(len(others), -1)),
            np.append(guesses_of(run), np.array([numbers[each.guess] for each in unlabelled], np.int64)),
            np.append(issues.score, confidence),
            np.append(issues.flagged, np.zeros(len(others), bool)),
            sure := sure_rows(run),
            *_classes(run),
            main_figures(run),
            *advice(run, doubts, len(sure)),
            held_back,
        )


def _classes(run: Run) -> tuple[dict[str, list[str]], Array]:
    if not (store := run.store()):
        return {}, np.zeros((0, 0))
    images, features = run.training_images, store.images.features
    keys = zip(images.pixel_digests, images.digests, strict=True)
    positions = np.array([store.positions.get(key, store.positions.get(other, -1)) for key, other in keys], np.int64)
    typical, centres = {}, np.full((len(run.classes), features.shape[1]), np.inf, np.float32)
    for index, name in enumerate(run.classes):
        if len(rows := typical_rows(run, index, positions, features)):
            typical[name], centres[index] = (
                [images.pixel_digests[row] for row in rows],
                rows_of(features, positions[rows]).mean(0),
            )
    return typical, centres[:0] if run.settings.multi_label else centres
