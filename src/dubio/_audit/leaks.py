"""New images that are copies of a run's training images."""

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.graph import directions, nearest
from dubio._audit.matching import Matcher, candidates, largest_set
from dubio._audit.thumbnails import Thumbnails
from dubio._audit.training_index import TrainingIndex


def find_leaks(index: TrainingIndex, thumbnails: Thumbnails, features: Array) -> Array:
    """Whether each new image is a copy of its nearest image in the index, by features or by outline."""
    leaked, count = np.zeros(len(thumbnails), bool), len(thumbnails)
    if not (count and index.thumbnails.comparable):
        return leaked
    graph = nearest(directions(features), index.directions, constants.NEIGHBOURS)
    by_outline = nearest(directions(thumbnails.outlines()), index.outlines, constants.OUTLINE_NEIGHBOURS)
    matcher = Matcher(count + graph.neighbours, thumbnails + index.thumbnails, largest_set(index.labels))
    for ranks in (candidates(graph, constants.CANDIDATE), candidates(by_outline, constants.OUTLINE_CANDIDATE)):
        others = next(ranks)
        tried = np.flatnonzero(~leaked & (others >= 0))
        pairs = list(zip(tried.tolist(), (count + others[tried]).tolist(), strict=True))
        leaked[tried] = np.array(matcher.similarities(pairs)) > 0
    return leaked
