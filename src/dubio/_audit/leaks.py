"""New images that are copies or other shots of a run's training images."""

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.graph import directions, nearest
from dubio._audit.matching import Matcher, Relation, candidates, largest_group
from dubio._audit.pictures import Pictures
from dubio._audit.training_index import TrainingIndex


def find_leaks(index: TrainingIndex, pictures: Pictures, features: Array) -> Array:
    """Whether each new image is related to its nearest image in the index, by features or by outline."""
    leaked, count = np.zeros(len(pictures), bool), len(pictures)
    if not (count and index.thumbnails.comparable):
        return leaked
    graph = nearest(directions(features), index.directions, constants.NEIGHBOURS)
    outlines = zip(map(directions, pictures.thumbnails.outlines()), index.outlines, strict=True)
    by_outline = [nearest(new, known, constants.OUTLINE_NEIGHBOURS) for new, known in outlines]
    matcher = Matcher(count + graph.neighbours, pictures + index.pictures(), largest_group(len(index.names)))
    for ranks in candidates(graph, by_outline):
        others = next(ranks)
        tried = np.flatnonzero(~leaked & (others >= 0))
        leaked[tried] = matcher.matches(tried, count + others[tried])[0] != Relation.NONE
    return leaked
