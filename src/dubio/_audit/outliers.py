"""Images that are far from the rest. The distance to a late neighbour also shows a clump of similar junk."""

import numpy as np

from dubio._arrays import TINY, Array
from dubio._audit import constants
from dubio._audit.graph import Graph
from dubio._audit.quality import class_medians

_FEWEST_IMAGES = 20
_DEVIATIONS_PER_MAD = 1.4826


def typical_class_size(labels: Array) -> float:
    """The images without a label count as one class."""
    return float(np.median(np.bincount(labels + 1)[labels + 1]))


def find_outliers(graph: Graph, labels: Array, class_size: float) -> Array:
    """A score for every image, which is 0 unless it is an outlier. `class_size` is that of a typical image's class.

    Some classes are loose or lie apart, so each distance is divided by what is usual in the image's class. Its label
    may be wrong, so its neighbours' classes count too. Without a label, its later neighbours stand in for the class.
    """
    if len(labels) < _FEWEST_IMAGES:
        return np.zeros(len(labels))
    rank = min(int(np.clip(class_size // 2, *constants.OUTLIER_RANKS)), len(labels) // 4)
    # Cosine distances crowd toward 1 in a varied data set, and the logarithm spreads them out again.
    far = -np.log((1 - graph.distances[:, rank - 1]).clip(1e-3, 1))
    nearby = np.median(far[graph.neighbours[:, rank // 2 : rank + rank // 2]], axis=1)
    median, of_class = np.median(far), class_medians(far, labels)
    of_neighbours = np.median(of_class[graph.neighbours[:, : rank // 2]], axis=1)
    ratios = far / (np.maximum(np.where(labels < 0, nearby, of_class), of_neighbours).clip(median) + TINY)
    spread = _DEVIATIONS_PER_MAD * np.median(np.abs(far - median)) / (median + TINY)
    limit = 1 + max(constants.OUTLIER_DEVIATIONS * spread, constants.LEAST_EXCESS)
    return np.where(ratios > limit, 1 - 1 / np.maximum(ratios, 1), 0)
