"""The transition matrix T[true, given], from counts that may be few."""

import numpy as np
from scipy.special import gammaln

from dubio._outputs import Array

_SPREAD_PRIORS = np.geomspace(0.5, 5000, 7)
_SMALLEST_SINGULAR_SHARE = 0.05
_ANCHOR_DIVISORS = (2, 4, 8, 16)
_CLEAR_LEAD = 2.0  # standard errors
_CLEAR_RATIO = 4  # for classes too small to lead by that much


def anchor_counts(probabilities: Array, labels: Array) -> Array:
    """[depths, true, given]: for each class, the labels of the images that score highest for it.

    The first depth takes half as many images as carry the class's label, and each later one half of those.
    """
    classes = probabilities.shape[1]
    counts = np.zeros((len(_ANCHOR_DIVISORS), classes, classes), np.int32)
    for index, size in enumerate(np.bincount(labels, minlength=classes)):
        ranked = labels[np.argsort(-probabilities[:, index], kind="stable")]
        counts[:, index] = [np.bincount(ranked[: size // divisor], minlength=classes) for divisor in _ANCHOR_DIVISORS]
    return counts


def visible_mistakes(anchors: Array) -> Array:
    """[true, given]: false where the model cannot pick the given class out from the true one.

    Such labels fit "all of them are wrong" as well as "the model cannot see the difference", and only the second is
    safe to assume.
    """
    own = np.einsum("dkk->dk", anchors)[..., None]
    leads = (own - anchors) / np.sqrt(np.maximum(own + anchors, 1))  # [depths, class, rival]
    picked_out = (leads > _CLEAR_LEAD).any(0) | (own[0] >= _CLEAR_RATIO * anchors[0])
    # A rival that outnumbers a class among its own anchors must not be explained as that class's mistakes either.
    outnumbered = ~picked_out & (leads[0] < -_CLEAR_LEAD)
    return picked_out.T & ~outnumbered & ~np.eye(len(picked_out), dtype=bool)


def spread_of_mistakes(counts: Array, visible: Array) -> Array:
    """For each true class, how its wrong labels divide among the others: rows sum to 1, with a zero diagonal.

    The counts are drawn toward "at random", as hard as marginal likelihood says: hardly at all when a few pairs of
    classes hold most mistakes, and fully when there are many classes with few images each.
    """
    others = np.where(visible.any(1, keepdims=True), visible, ~np.eye(len(counts), dtype=bool))
    wrong = counts * visible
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
