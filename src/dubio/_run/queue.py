"""The images that a person should check next."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._data.checks import Reason, remembered
from dubio._data.tables import text_column
from dubio._noise.queue import labelling_order, review_order
from dubio._run.run import Run

FLAGGED, SPOT_CHECK, DOUBTFUL, UNLABELLED = "flagged", "spot check", "doubtful", "unlabelled"


class Queued(NamedTuple):
    path: str
    given: str
    suggested: str
    reason: str

    @property
    def shown_because(self) -> Reason:
        return "random" if self.reason == SPOT_CHECK else "model"


def suspect_rows(run: Run) -> tuple[Array, Array, Array]:
    """The rows of training labels to review, which of those are spot checks, and then all other unchecked rows."""
    images, issues = run.training_images, run.training_images.issues
    rows = issues.worst_first()
    # A check counts even if the process that took it was stopped before its refit.
    decided = [check.image for check in remembered(run.checks) if check.verdict != "drop copy"]
    rows = rows[~(images.checked | np.isin(images.pixel_digests, decided))[rows]]
    # An image with several votes or copies gets one card, for the worst.
    rows = rows[np.sort(np.unique(np.array(images.pixel_digests, object)[rows], return_index=True)[1])]
    shared = run.label_quality.noise.shared_error_log_odds if run.label_quality else 0.0
    order, spot_checks = review_order(issues.score[rows], issues.flagged[rows], shared)
    return rows[order], spot_checks, np.delete(rows, order)


def guesses(run: Run) -> Array:
    """For each training label, the class to offer in its place."""
    images = run.training_images
    return np.where(images.issues.flagged | (images.predicted < 0), images.issues.suggested, images.predicted)


def next_checks(run: Run, count: int) -> list[Queued]:
    """Suspect labels with their spot checks come first, then images without a label, then the other labels."""
    images, guessed = run.training_images, guesses(run)
    suspects, spot_checks, others = suspect_rows(run)

    def queued(row: int, is_spot_check: bool = False) -> Queued:
        reason = SPOT_CHECK if is_spot_check else FLAGGED if images.issues.flagged[row] else DOUBTFUL
        return Queued(images.names[row], run.classes[images.issues.given[row]], run.classes[guessed[row]], reason)

    cards = list(map(queued, suspects[:count], spot_checks))
    cards += _unlabelled(run, count - len(cards))
    return cards + list(map(queued, others[: count - len(cards)]))


def queue_table(cards: list[Queued]) -> pd.DataFrame:
    return pd.DataFrame({name: text_column([getattr(card, name) for card in cards]) for name in Queued._fields})


def _unlabelled(run: Run, count: int) -> list[Queued]:
    if not (count and (store := run.store())):
        return []
    decided = {store.positions.get(check.image) for check in remembered(run.checks) if check.verdict != "drop copy"}
    names = {check.name for check in remembered(run.checks)}
    decided |= {place for place, name in enumerate(store.images.names) if name in names}
    if not (rows := [row for row in np.flatnonzero(store.images.labels < 0).tolist() if row not in decided]):
        return []
    features = store.images.features[rows].astype(np.float32)
    probabilities = run.calibration.probabilities(run.head.outputs(features[:, None]).logits[:, 0])
    return [
        Queued(store.images.names[rows[place]], "", run.classes[probabilities[place].argmax()], UNLABELLED)
        for place in labelling_order(probabilities, features, count)
    ]
