"""Neighbour graphs, for finding copies and outliers."""

from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array, cast, unit
from dubio._audit import constants
from dubio._large import by_rows, joined, parts, rows_of

_SIMILARITIES_AT_ONCE, _REFERENCES_AT_ONCE = 2**22, 2**15
_SAMPLED_FOR_A_CENTRE, _ROUNDS = 32, 4


@dataclass(frozen=True)
class Graph:
    """Each image's nearest others, nearest first, by the cosine distance of their features."""

    neighbours: Array  # [images, count]
    distances: Array  # [images, count]; from 0 to 2


def neighbour_graph(features: Array, count: int) -> Graph:
    vectors = directions(features)
    return _without_own(nearest(vectors, vectors, count + 1), np.arange(len(vectors)))


def extended_graph(features: Array, count: int, earlier: Graph, before: Array) -> Graph:
    """As `neighbour_graph`, from a graph of mostly the same images. `before` is each image's row there, or −1.

    An image is searched for again only if it is new or has lost a neighbour. The rest are compared with the new ones.
    """
    if earlier.neighbours.shape[1] != min(count, len(features) - 1):
        return neighbour_graph(features, count)
    now, new = np.full(len(earlier.neighbours), -1, np.int32), np.flatnonzero(before < 0)
    now[before[before >= 0]] = np.flatnonzero(before >= 0)
    complete = by_rows(lambda rows: now[rows].min(1, initial=0), earlier.neighbours) >= 0
    searched = np.flatnonzero((before < 0) | ~complete[before])
    # A new search compares each image with the members of one cell, which may be fewer.
    if len(searched) + len(new) > constants.CELL_SIZE * constants.CELLS_OF_AN_IMAGE:
        return neighbour_graph(features, count)
    if not len(searched) and np.array_equal(now, np.arange(len(features))):
        return earlier
    vectors, count = directions(features), earlier.neighbours.shape[1]
    of_new, found = (
        rows_of(vectors, new),
        _without_own(_exactly(rows_of(vectors, searched), vectors, count + 1), searched),
    )

    def of_part(part: slice) -> Array:
        neighbours, distances = now[earlier.neighbours[before[part]]], earlier.distances[before[part]]
        if len(new):
            similarities = vectors[part] @ of_new.T
            rows = np.flatnonzero(1 - similarities.max(1) < distances[:, -1])
            neighbours[rows], distances[rows] = _merged(
                neighbours[rows], distances[rows], similarities[rows], new, count
            )
        if len(rows := searched[own := slice(*np.searchsorted(searched, (part.start, part.stop)))] - part.start):
            neighbours[rows], distances[rows] = found.neighbours[own], found.distances[own]
        return _packed(neighbours, distances.clip(0))

    return _unpacked(joined(map(of_part, parts(len(features), _SIMILARITIES_AT_ONCE // max(len(new), 2 * count + 1)))))


def _without_own(found: Graph, images: Array) -> Graph:
    """An image is usually its own first neighbour, but need not be among copies with the same features."""

    def others(values: Array, neighbours: Array, own: Array) -> Array:
        return np.take_along_axis(values, np.argsort(neighbours == own[:, None], axis=1, kind="stable")[:, :-1], 1)

    return Graph(*(by_rows(others, each, found.neighbours, images) for each in vars(found).values()))


def directions(features: Array) -> Array:
    """Unit vectors. They are not centred, as a backbone puts much junk near the centre, which is no place to hide."""
    return by_rows(lambda rows: unit(cast(rows, "float32")), features)


def nearest(queries: Array, references: Array, count: int) -> Graph:
    """Each query's neighbours among the references. Both are unit vectors."""
    count = min(count, len(references))
    many = min(len(queries), len(references)) > constants.CELL_SIZE
    if many and len(queries) * len(references) > constants.EXACT_UP_TO**2:
        return _approximately(queries, references, count)
    return _exactly(queries, references, count)


def _exactly(queries: Array, references: Array, count: int) -> Graph:
    neighbours, distances = np.zeros((len(queries), 0), np.int64), np.zeros((len(queries), 0), np.float32)
    for block in parts(len(references), _REFERENCES_AT_ONCE):
        numbers = np.arange(block.start, block.stop)
        found = [
            _merged(neighbours[part], distances[part], queries[part] @ references[block].T, numbers, count)
            for part in parts(len(queries), _SIMILARITIES_AT_ONCE // max(1, len(numbers)))
        ]
        neighbours, distances = map(np.concatenate, zip(*found, strict=True))
    return Graph(neighbours, distances.clip(0))


def _merged(neighbours: Array, distances: Array, similarities: Array, others: Array, count: int) -> tuple[Array, Array]:
    """The nearest among each image's neighbours so far and these `others`, to which it has the `similarities`."""
    best = np.argpartition(similarities, -min(count, len(others)), axis=1)[:, -count:]
    distances = np.hstack([distances, 1 - np.take_along_axis(similarities, best, 1)])
    order = np.lexsort((neighbours := np.hstack([neighbours, others[best]]), distances))[:, :count]
    return np.take_along_axis(neighbours, order, 1), np.take_along_axis(distances, order, 1)


def _packed(neighbours: Array, distances: Array) -> Array:
    """[images, 2, count]: the neighbours, and the bits of their distances."""
    return np.stack([neighbours.astype(np.int32), distances.view(np.int32)], 1)


def _unpacked(packed: Array) -> Graph:
    return Graph(packed[:, 0], packed[:, 1].view(np.float32))


def _approximately(queries: Array, references: Array, count: int) -> Graph:
    """By an inverted file (Sivic and Zisserman, 2003). A query is compared with the references of its nearest centre.

    Each reference belongs to several centres, so that two close images are not parted by the border between them.
    """
    mean, centres = _centres(references, len(references) // constants.CELL_SIZE + constants.CELLS_OF_AN_IMAGE)
    of_references = _cells_of(references, mean, centres, constants.CELLS_OF_AN_IMAGE)
    of_queries = of_references[:, :1] if queries is references else _cells_of(queries, mean, centres, 1)
    members, asking = _rows_by_cell(of_references, len(centres)), _rows_by_cell(of_queries, len(centres))

    def search(cell: int) -> Array:
        rows = members[cell]
        for other in np.argsort(-(centres @ centres[cell])) if len(rows) < count else ():
            if len(rows := np.union1d(rows, members[other])) >= count:
                break
        found = _exactly(rows_of(queries, asking[cell]), rows_of(references, rows), count)
        return _packed(rows[found.neighbours], found.distances)

    by_cell = joined(search(cell) for cell in range(len(centres)) if len(asking[cell]))
    return _unpacked(rows_of(by_cell, np.argsort(np.concatenate(asking))))


def _centres(vectors: Array, count: int) -> tuple[Array, Array]:
    """The vectors' mean, and directions from it, by spherical k-means on a sample (Dhillon and Modha, 2001).

    Plain k-means gives a few huge cells, as the mean of many images is nearer to every image than the mean of few is.
    """
    sample = rows_of(vectors, np.random.default_rng(0).permutation(len(vectors))[: _SAMPLED_FOR_A_CENTRE * count])
    centres = unit(sample[:count] - (mean := sample.mean(0)))
    for _ in range(_ROUNDS):
        for cell, rows in enumerate(_rows_by_cell(_cells_of(sample, mean, centres, 1), count)):
            centres[cell] = unit(sample[rows].mean(0) - mean) if len(rows) else centres[cell]
    return mean, centres


def _cells_of(vectors: Array, mean: Array, centres: Array, count: int) -> Array:
    """[vectors, count]: the nearest centres, nearest first."""

    def of_rows(rows: Array) -> Array:
        apart = (mean - rows) @ centres.T
        best = np.argpartition(apart, count - 1, axis=1)[:, :count]
        return np.take_along_axis(best, np.argsort(np.take_along_axis(apart, best, 1)), 1)

    return by_rows(of_rows, vectors)


def _rows_by_cell(cells: Array, count: int) -> list[Array]:
    order = np.argsort(cells, axis=None, kind="stable")
    return np.split(order // cells.shape[1], np.bincount(cells.ravel(), minlength=count).cumsum()[:-1])
