"""The transition matrix T[true, given], from counts that may be few."""

import numpy as np
from scipy.special import gammaln

from dubio._outputs import Array

_SPREAD_PRIORS = np.geomspace(0.5, 5000, 7)
_SMALLEST_SINGULAR_SHARE = 0.05


def anchor_counts(probabilities: Array, labels: Array) -> Array:
    """For each class, the labels of the images that score highest for it: half as many as carry its label."""
    classes = probabilities.shape[1]
    counts = np.zeros((classes, classes))
    for index, size in enumerate(np.bincount(labels, minlength=classes)):
        anchors = np.argsort(-probabilities[:, index], kind="stable")[: size // 2]
        counts[index] = np.bincount(labels[anchors], minlength=classes)
    return counts


def spread_of_mistakes(counts: Array) -> Array:
    """For each true class, how its wrong labels divide among the others: rows sum to 1, with a zero diagonal.

    The counts are drawn toward "at random", as hard as marginal likelihood says: hardly at all when a few pairs of
    classes hold most mistakes, and fully when there are many classes with few images each.
    """
    others = ~np.eye(len(counts), dtype=bool)
    wrong = counts * others
    at_random = normalised(others * (counts.sum(0) + 1))

    def log_evidence(strength: float) -> float:
        rows = gammaln(strength) - gammaln(strength + wrong.sum(1))
        prior = strength * at_random[others]
        return rows.sum() + (gammaln(prior + wrong[others]) - gammaln(prior)).sum()

    return normalised(wrong + max(_SPREAD_PRIORS, key=log_evidence) * at_random)


def normalised(counts: Array) -> Array:
    return counts / counts.sum(1, keepdims=True)


def unmixing(transition: Array) -> Array:
    """T's inverse. Over the labels that a true class gets, the mean of row [label] is that class's one-hot vector.

    Directions that the labels all but erase are damped, not blown up.
    """
    left, values, right = np.linalg.svd(transition)
    return (right.T / np.maximum(values, _SMALLEST_SINGULAR_SHARE * values[0])) @ left.T
