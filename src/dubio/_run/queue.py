"""The images that a person should check next, and the mistakes that are sure enough to accept without a look."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._data.checks import remembered
from dubio._data.tables import text_column
from dubio._noise.queue import BULK, UNLABELLED, labelling_order, reason_for, with_spot_checks
from dubio._run.run import Run
from dubio._run.training_set import spot_check_places

# A page cannot learn while it is used. So it asks about this many images, and then lists the other flags.
_FEWEST_ON_A_PAGE, _MOST_ON_A_PAGE = 100, 300
_LEAST_DOUBT = 0.05  # of a label that is asked about before any image without one


class Queued(NamedTuple):
    path: str
    given: str
    suggested: str
    reason: str


def next_checks(run: Run, count: int) -> list[Queued]:
    """Doubtful labels come first, then images without a label, then the other labels. Spot checks lie in between."""
    rows, labels = _open_rows(run), len(flagged := run.training_images.issues.flagged)
    by_doubt, unlabelled = _by_doubt(run, rows), _unlabelled(run, count)
    chosen = np.insert(by_doubt, _doubtful_count(run, rows), labels + np.arange(len(unlabelled)))
    cards, spot_checks = with_spot_checks(chosen, _at_random(run, rows), _answered(run), count)
    return [
        unlabelled[row - labels] if row >= labels else _queued(run, row, reason_for(flagged[row], is_spot_check))
        for row, is_spot_check in zip(cards, spot_checks, strict=True)
    ]


def sure_mistakes(run: Run) -> list[Queued]:
    """Those of one pair of classes stand together, the surest first."""
    issues, rows = run.training_images.issues, _open_rows(run)
    rows = rows[issues.sure[rows]]
    rows = rows[np.lexsort((issues.doubt[rows], issues.suggested[rows], issues.given[rows]))]
    return [_queued(run, row, BULK) for row in rows]


def page_rows(run: Run) -> tuple[Array, Array]:
    """The rows of training labels that get a card in the report, and which of those are spot checks."""
    rows = _open_rows(run)
    count = int(np.clip(_doubtful_count(run, rows), _FEWEST_ON_A_PAGE, _MOST_ON_A_PAGE))
    asked, spot_checks = with_spot_checks(_by_doubt(run, rows), _at_random(run, rows), _answered(run), count)
    others = rows[run.training_images.issues.flagged[rows] & ~np.isin(rows, asked)]
    return np.append(asked, others), np.append(spot_checks, np.zeros(len(others), bool))


def guess_for(run: Run, row: int) -> int:
    """The class to offer in place of a training label."""
    issues, predicted = run.training_images.issues, run.training_images.predicted[row]
    return int(issues.suggested[row] if issues.flagged[row] or predicted < 0 else predicted)


def queue_table(cards: list[Queued]) -> pd.DataFrame:
    return pd.DataFrame({name: text_column([getattr(card, name) for card in cards]) for name in Queued._fields})


def _open_rows(run: Run) -> Array:
    """The worst row of each image that nobody has looked at, worst first."""
    images, rows = run.training_images, run.training_images.issues.worst_first()
    # A check counts even if the process that took it was stopped before its refit.
    decided = [each.image for each in remembered(run.checks) if each.verdict != "drop copy" and each.reason != "bulk"]
    rows = rows[~(images.checked | np.isin(images.pixel_digests, decided))[rows]]
    return rows[np.sort(np.unique(np.array(images.pixel_digests, object)[rows], return_index=True)[1])]


def _by_doubt(run: Run, rows: Array) -> Array:
    return rows[np.argsort(-run.training_images.issues.doubt[rows], kind="stable")]


def _at_random(run: Run, rows: Array) -> Array:
    return rows[np.argsort(spot_check_places([run.training_images.pixel_digests[row] for row in rows]))]


def _doubtful_count(run: Run, rows: Array) -> int:
    return int(np.sum(run.training_images.issues.doubt[rows] > _LEAST_DOUBT))


def _answered(run: Run) -> int:
    return len({check.image for check in remembered(run.checks) if check.reason in ("model", "random")})


def _queued(run: Run, row: int, reason: str) -> Queued:
    images = run.training_images
    return Queued(images.names[row], run.classes[images.issues.given[row]], run.classes[guess_for(run, row)], reason)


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
