"""Images that have next to nothing in common with the rest.

Every data set has a tail of unusual images, and in inspection those are the defects. So being unusual is not enough:
junk is about as unlike the data as a picture of nothing is.
"""

import numpy as np

from dubio._arrays import TINY, Array
from dubio._audit import constants
from dubio._audit.graph import Graph, directions, nearest
from dubio._audit.quality import class_medians
from dubio._large import by_rows

_FEWEST_IMAGES = 20
_DEVIATIONS_PER_MAD = 1.4826


def outlier_scores(graph: Graph, labels: Array, features: Array, unrelated: Array) -> Array:
    """0 at the usual distance, and 1 at that of the unrelated pictures. Only an unusual image can pass the limit.

    The distance is to a late neighbour, which lies outside a clump of similar junk. Some classes are loose or lie
    apart, so what is usual comes from the image's class. Its label may be wrong, so its neighbours' classes count too.
    Without a label, its later neighbours stand in for the class.
    """
    if len(labels) < _FEWEST_IMAGES:
        return np.zeros(len(labels))
    class_size = np.median(np.bincount(labels + 1)[labels + 1])  # The images without a label count as one class.
    rank = min(int(np.clip(class_size // 2, *constants.OUTLIER_RANKS)), len(labels) // 4)
    distances = by_rows(lambda rows: rows[:, rank - 1].copy(), graph.distances)
    nearby = by_rows(lambda rows: np.median(distances[rows[:, rank // 2 : rank + rank // 2]], axis=1), graph.neighbours)
    median, of_class = np.median(distances), class_medians(distances, labels)
    of_neighbours = by_rows(lambda rows: np.median(of_class[rows[:, : rank // 2]], axis=1), graph.neighbours)
    usual = np.maximum(np.where(labels < 0, nearby, of_class), of_neighbours).clip(median)

    far, typical = _spread_out(distances), _spread_out(median)
    spread = _DEVIATIONS_PER_MAD * np.median(np.abs(far - typical)) / (typical + TINY)
    unusual = far > _spread_out(usual) * (1 + max(constants.OUTLIER_DEVIATIONS * spread, constants.LEAST_EXCESS))
    farthest = np.median(nearest(directions(unrelated), directions(features), rank).distances[:, -1])
    scores = (distances - usual) / np.maximum(farthest - usual, TINY)
    # The others keep their order under the limit, for a person who finds that the junk goes on.
    return scores.clip(0, 1) * np.where(unusual, 1, constants.OUTLIER)


def _spread_out(distances: Array) -> Array:
    """Cosine distances crowd toward 1 in a varied data set."""
    return -np.log((1 - distances).clip(1e-3, 1))
