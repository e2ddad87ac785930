"""The neighbour graph that every kind of issue shares."""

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
    found = nearest(vectors, vectors, count + 1)

    def others(values: Array, neighbours: Array, own: Array) -> Array:
        """An image is usually its own first neighbour, but need not be among copies with the same features."""
        return np.take_along_axis(values, np.argsort(neighbours == own[:, None], axis=1, kind="stable")[:, :-1], 1)

    return Graph(*(by_rows(others, each, found.neighbours, np.arange(len(vectors))) for each in vars(found).values()))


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
        found, size = [], block.stop - block.start
        for part in parts(len(queries), _SIMILARITIES_AT_ONCE // size):
            similarities = queries[part] @ references[block].T
            best = np.argpartition(similarities, -min(count, size), axis=1)[:, -count:]
            near = np.hstack([distances[part], 1 - np.take_along_axis(similarities, best, 1)])
            order = np.lexsort((best := np.hstack([neighbours[part], block.start + best]), near))[:, :count]
            found.append((np.take_along_axis(best, order, 1), np.take_along_axis(near, order, 1)))
        neighbours, distances = map(np.concatenate, zip(*found, strict=True))
    return Graph(neighbours, distances.clip(0))


def _approximately(queries: Array, references: Array, count: int) -> Graph:
    """By an inverted file (Sivic and Zisserman, 2003). A query is compared with the references of its nearest centre.

    Each reference belongs to several centres, so that two close images are not parted by the border between them.
    """
    mean, centres = _centres(references, len(references) // constants.CELL_SIZE + constants.CELLS_OF_AN_IMAGE)
    of_references = _cells_of(references, mean, centres, constants.CELLS_OF_AN_IMAGE)
    of_queries = of_references[:, :1] if queries is references else _cells_of(queries, mean, centres, 1)
    members, asking = _rows_by_cell(of_references, len(centres)), _rows_by_cell(of_queries, len(centres))

    def search(cell: int) -> Array:
        """[queries, 2, count]: the neighbours, and the bits of their distances."""
        rows = members[cell]
        for other in np.argsort(-(centres @ centres[cell])) if len(rows) < count else ():
            if len(rows := np.union1d(rows, members[other])) >= count:
                break
        found = _exactly(rows_of(queries, asking[cell]), rows_of(references, rows), count)
        return np.stack([rows[found.neighbours].astype(np.int32), found.distances.view(np.int32)], 1)

    by_cell = joined(search(cell) for cell in range(len(centres)) if len(asking[cell]))
    found = rows_of(by_cell, np.argsort(np.concatenate(asking)))
    return Graph(found[:, 0], found[:, 1].view(np.float32))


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
