"""Scores of probabilities against the true classes, and the curves that a report plots."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from dubio._arrays import TINY, Array, pick
from dubio._noise.calibration import Calibration
from dubio._tta.views import DrawnViews
from dubio._tta.voting import Answers

Curve = list[tuple[float, float]]
_MOST_BINS, _FEWEST_IN_A_BIN = 10, 25


def reliability(confidence: Array, correct: Array, bins: int) -> tuple[Array, Array, Array]:
    """Image count, mean confidence and accuracy of each occupied bin.

    Bins are (0, 1/bins], ..., (1 − 1/bins, 1], and a confidence of 0 joins the first.
    """
    index = np.searchsorted(np.arange(1, bins) / bins, confidence, side="left")
    counts = np.bincount(index, minlength=bins)
    used = counts > 0
    mean_confidence = np.bincount(index, confidence, bins)[used] / counts[used]
    accuracy = np.bincount(index, correct, bins)[used] / counts[used]
    return counts[used], mean_confidence, accuracy


def expected_calibration_error(confidence: Array, correct: Array, bins: int) -> float:
    counts, mean_confidence, accuracy = reliability(confidence, correct, bins)
    return float(np.average(np.abs(mean_confidence - accuracy), weights=counts))


def negative_log_likelihood(probabilities: Array, labels: Array) -> float:
    return float(-np.log(np.maximum(pick(probabilities, labels), TINY)).mean())


def brier_score(probabilities: Array, labels: Array) -> float:
    """Mean over images of the squared distance to the one-hot label: 0 to 2."""
    return float(((probabilities**2).sum(1) - 2 * pick(probabilities, labels) + 1).mean())


@dataclass(frozen=True)
class Diagnostics:
    raw: Curve  # confidence and accuracy, before calibration
    calibrated: Curve
    images: Array  # [classes]; of each true class
    answers: Array  # [classes]; how often each is the answer
    right: Array  # [classes]
    views: Curve  # mean views and accuracy, as more crops are allowed; empty if none were drawn


def diagnose(drawn: DrawnViews, answers: Answers, truth: Array, backward_corrected: Array, views: Curve) -> Diagnostics:
    """Reliability takes the unbiased estimate, as the posterior agrees with the calibration by construction."""
    raw, classes = softmax(drawn.logits, axis=1), truth.shape[1]
    return Diagnostics(
        raw=_reliability(raw.max(1), pick(backward_corrected, raw.argmax(1))),
        calibrated=_reliability(answers.confidence, pick(backward_corrected, answers.labels)),
        images=truth.sum(0),
        answers=np.bincount(answers.labels, minlength=classes),
        right=np.bincount(answers.labels, pick(truth, answers.labels), classes),
        views=views,
    )


def diagnose_tags(answers: Answers, truth: Array) -> Diagnostics:
    """Its curve is of each cell's probability against the share of such tags that is there."""
    curve, named = _reliability(answers.probabilities.ravel(), truth.ravel()), answers.labels
    return Diagnostics([], curve, truth.sum(0, dtype=float), named.sum(0), (truth * named).sum(0, dtype=float), [])


def accuracy_by_views(drawn: DrawnViews, calibration: Calibration, truth: Array) -> Curve:
    """Accuracy against the mean number of views, when the answer is the mean of their probabilities."""
    most = drawn.all_views.views if drawn.cropped.any() else 0
    counts = np.unique(np.geomspace(1, most, 12).round().astype(int)) if most else ()
    return [
        (float(fewer.views().mean()), _share(pick(truth, calibration.logits(fewer.logits).argmax(1))))
        for fewer in map(drawn.first_views, counts)
    ]


def _reliability(confidence: Array, right: Array) -> Curve:
    """Confidence and accuracy in bins of equal width. A bin with few images joins the next."""
    order, cuts = np.argsort(confidence), [0]
    for cut in np.searchsorted(confidence[order], np.arange(1, _MOST_BINS) / _MOST_BINS):
        if min(cut - cuts[-1], len(order) - cut) >= _FEWEST_IN_A_BIN:
            cuts.append(int(cut))
    bins = np.split(order, cuts[1:])
    return [(float(confidence[images].mean()), _share(right[images])) for images in bins]


def _share(right: Array) -> float:
    return float(np.clip(right.mean(), 0, 1))
