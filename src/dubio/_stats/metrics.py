"""Scores of probabilities against labels that are taken as true."""

import numpy as np

from dubio._outputs import Array

TINY = 1e-12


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


def pick(per_class: Array, labels: Array) -> Array:
    """Each row's entry for its own label."""
    return per_class[np.arange(len(labels)), labels]


def margins(logits: Array) -> Array:
    """The gap between each row's two highest entries."""
    highest = np.partition(logits, -2, axis=1)
    return highest[:, -1] - highest[:, -2]
