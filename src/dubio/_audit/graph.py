"""The neighbour graph that every kind of issue shares."""

from dataclasses import dataclass

import numpy as np

from dubio._arrays import TINY, Array, cast, unit
from dubio._audit import constants

_SIMILARITIES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Graph:
    """Each image's nearest others, nearest first, by the cosine distance of their features."""

    neighbours: Array  # [images, count]
    distances: Array  # [images, count]; from 0 to 2


def neighbour_graph(features: Array, count: int) -> Graph:
    vectors = directions(features)
    found = nearest(vectors, vectors, count + 1)
    # An image is usually its own first neighbour, but need not be among copies with the same features.
    others = np.argsort(found.neighbours == np.arange(len(vectors))[:, None], axis=1, kind="stable")[:, :-1]
    return Graph(np.take_along_axis(found.neighbours, others, 1), np.take_along_axis(found.distances, others, 1))


def directions(features: Array) -> Array:
    """Unit vectors. They are not centred, as a backbone puts much junk near the centre, which is no place to hide."""
    return unit(cast(features, "float32"))


def nearest(queries: Array, references: Array, count: int) -> Graph:
    """Each query's neighbours among the references. Both are unit vectors."""
    count = min(count, len(references))
    if min(len(queries), len(references)) > constants.EXACT_UP_TO:
        return _approximately(queries, references, count)
    neighbours, distances = np.empty((len(queries), count), np.int64), np.empty((len(queries), count), np.float32)
    rows = max(1, _SIMILARITIES_AT_ONCE // len(references))
    for part in (slice(start, start + rows) for start in range(0, len(queries), rows)):
        similarities = queries[part] @ references.T
        best = np.argpartition(similarities, -count, axis=1)[:, -count:]
        near = 1 - np.take_along_axis(similarities, best, 1)
        order = np.lexsort((best, near))
        neighbours[part], distances[part] = np.take_along_axis(best, order, 1), np.take_along_axis(near, order, 1)
    return Graph(neighbours, distances.clip(0))


def _approximately(queries: Array, references: Array, count: int) -> Graph:
    """By a hierarchical navigable small world (Malkov and Yashunin, 2018), in 8 bits."""
    import usearch.index

    # Between unit vectors, half the squared distance is the cosine distance, and centring does not change it.
    centre = references.mean(0)
    scale = 127 / float(max((references.max(0) - centre).max(), (centre - references.min(0)).max(), TINY))

    def quantised(vectors: Array) -> Array:
        parts = np.array_split(vectors, 1 + vectors.size // _SIMILARITIES_AT_ONCE)
        return np.concatenate([(scale * (part - centre)).round().clip(-127, 127).astype(np.int8) for part in parts])

    # Identical vectors would link only to each other and trap a search, so the index holds each of them once.
    coded = quantised(references)
    _, first, kind, sizes = np.unique(coded.view(f"V{coded.shape[1]}")[:, 0], True, True, True)
    index = usearch.index.Index(
        ndim=len(centre), metric="l2sq", dtype="i8", expansion_add=64, expansion_search=max(count, 32)
    )
    # With more threads, each run would give another graph.
    index.add(added := np.argsort(first), coded[first[added]], threads=1)
    found = index.search(quantised(queries), count)
    is_found = np.arange(found.keys.shape[1]) < found.counts[:, None]
    kinds = np.where(is_found, found.keys, 0).astype(np.int64)
    # Each vector that was found stands for all its copies. Where those are too few, the last one is repeated.
    ends = np.cumsum(np.where(is_found, sizes[kinds], 0), 1)
    ranks = np.minimum(np.arange(count), ends[:, -1:] - 1)
    places = np.column_stack([(ends <= rank[:, None]).sum(1) for rank in ranks.T])
    kinds, ends, distances = (np.take_along_axis(each, places, 1) for each in (kinds, ends, found.distances))
    neighbours = np.argsort(kind, kind="stable")[np.cumsum(sizes)[kinds] - (ends - ranks)]
    return Graph(neighbours, distances / (2 * scale**2))
