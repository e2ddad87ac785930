"""Figures that the report plots. `truth` [images, classes] is one-hot for true labels, and otherwise an estimate."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from dubio._outputs import Array
from dubio._stats.answers import Answers, Evidence
from dubio._stats.calibration import Calibration
from dubio._stats.metrics import pick

Curve = list[tuple[float, float]]
_MOST_BINS, _FEWEST_IN_A_BIN = 10, 25


@dataclass(frozen=True)
class Diagnostics:
    raw: Curve  # confidence and accuracy, before calibration
    calibrated: Curve
    images: Array  # [classes]; of each true class
    answers: Array  # [classes]; how often each is the answer
    right: Array  # [classes]
    views: Curve  # mean views and accuracy, as more crops are allowed; empty if none were drawn


def diagnose(evidence: Evidence, answers: Answers, truth: Array, unbiased_truth: Array, views: Curve) -> Diagnostics:
    """Reliability takes the unbiased estimate, as the posterior agrees with the calibration by construction."""
    raw, classes = softmax(evidence.logits, axis=1), truth.shape[1]
    return Diagnostics(
        raw=_reliability(raw.max(1), pick(unbiased_truth, raw.argmax(1))),
        calibrated=_reliability(answers.confidence, pick(unbiased_truth, answers.labels)),
        images=truth.sum(0),
        answers=np.bincount(answers.labels, minlength=classes),
        right=np.bincount(answers.labels, pick(truth, answers.labels), classes),
        views=views,
    )


def accuracy_by_views(evidence: Evidence, calibration: Calibration, truth: Array) -> Curve:
    """By the mean of the views' probabilities."""
    most = evidence.all_views.views if evidence.cropped.any() else 0
    counts = np.unique(np.geomspace(1, most, 12).round().astype(int)) if most else ()
    return [
        (float(fewer.views().mean()), _share(pick(truth, calibration.logits(fewer.logits).argmax(1))))
        for fewer in map(evidence.first_views, counts)
    ]


def _reliability(confidence: Array, right: Array) -> Curve:
    """In bins of equal width. One with few images takes in more of the next, so that no point rests on a few."""
    order, cuts = np.argsort(confidence), [0]
    for cut in np.searchsorted(confidence[order], np.arange(1, _MOST_BINS) / _MOST_BINS):
        if min(cut - cuts[-1], len(order) - cut) >= _FEWEST_IN_A_BIN:
            cuts.append(int(cut))
    bins = np.split(order, cuts[1:])
    return [(float(confidence[images].mean()), _share(right[images])) for images in bins]


def _share(right: Array) -> float:
    return float(np.clip(right.mean(), 0, 1))
