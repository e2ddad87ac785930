"""The test of whether two images are copies, which near-duplicates and leaks share.

Neighbours are candidates, and their pixels decide. A match must also stand out from how well each image matches its
distant neighbours, as in Lowe's ratio test (2004), because products on white or scans of one form all match a little.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.alignment import mismatch
from dubio._audit.graph import Graph
from dubio._audit.thumbnails import Thumbnails

Pair = tuple[int, int]
_PAIRS_AT_ONCE = 64


def typical_class_size(labels: Array) -> float:
    """The images without a label count as one class."""
    return float(np.median(np.bincount(labels + 1)[labels + 1]))


def largest_set(labels: Array) -> int:
    """Cap a set of copies at half the typical class size."""
    return int(np.clip(typical_class_size(labels) // 2, *constants.LARGEST_SET))


def candidates(graph: Graph, nearer: float) -> Iterator[Array]:
    """For each rank: each image's neighbour there, or −1 unless that is so much nearer than its last one."""
    few = graph.neighbours.shape[1] < constants.OUTLINE_NEIGHBOURS
    for neighbours, distances in zip(graph.neighbours.T, graph.distances.T, strict=True):
        yield np.where(few | (distances <= nearer * graph.distances[:, -1]), neighbours, -1)


class Matcher:
    """It compares each pair's pixels at most once. Only the first images need a row in `neighbours`."""

    def __init__(self, neighbours: Array, thumbnails: Thumbnails, largest: int) -> None:
        first = max(1, min(largest, neighbours.shape[1] - constants.RIVALS))
        self._rivals = neighbours[:, first : first + constants.RIVALS]  # too far down the list to be copies
        self._thumbnails, self._known = thumbnails, dict[Pair, Array]()

    def similarities(self, pairs: Sequence[Pair]) -> list[float]:
        """1 − the mismatch for copies, and 0 for other pairs."""
        detail, colour = self._mismatches(pairs).T
        matched = (detail < constants.SAME_DETAIL) & (colour < constants.SAME_COLOUR)
        rivals = {each: self._with_rivals(pairs[each]) for each in np.flatnonzero(matched).tolist()}
        self._mismatches([pair for own in rivals.values() for pair in own])  # Whole batches are quicker.
        for each, own in rivals.items():
            matched[each] = detail[each] < constants.RATIO * self._mismatches(own)[:, 0].min(initial=1)
        return np.where(matched, 1 - detail, 0).tolist()

    def _with_rivals(self, pair: Pair) -> list[Pair]:
        listed = (image for image in pair if image < len(self._rivals))
        return [(image, rival) for image in listed for rival in self._rivals[image].tolist() if rival not in pair]

    def _mismatches(self, pairs: Sequence[Pair]) -> Array:
        keys = [(min(pair), max(pair)) for pair in pairs]
        new = sorted({key for key in keys if key not in self._known})
        for start in range(0, len(new), _PAIRS_AT_ONCE):
            batch = new[start : start + _PAIRS_AT_ONCE]
            first, second = map(self._thumbnails.pixels, zip(*batch, strict=True))
            self._known |= zip(batch, mismatch(first, second), strict=True)
        return np.array([self._known[key] for key in keys]).reshape(-1, 2)
