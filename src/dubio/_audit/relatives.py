"""Groups of images that show one thing, and within them the sets that are copies of one picture."""

import hashlib
import itertools
from typing import NamedTuple

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.graph import Graph, neighbour_graph
from dubio._audit.matching import Matcher, Relation, cache_of_matches, candidates, largest_group, pair_keys
from dubio._audit.pictures import Pictures
from dubio._audit.thumbnails import area_of
from dubio._large import bytes_of, cells_of, parts_of


class Relatives(NamedTuple):
    """Each array has an entry for every image."""

    groups: Array  # equal for the images that show one thing
    copies: Array  # equal for the copies of one picture
    similarity: Array  # to the best match in the group, from 0 to 1
    area: Array  # the share of the image that is no margin; 1 for an image that is in no group


def find_relatives(graph: Graph, pictures: Pictures, blank: Array) -> Relatives:
    """The result is cached by all that it depends on, as training again with corrections would find the same."""
    cache, settings = cache_of_matches()
    key, arrays = hashlib.sha256(settings), (graph.neighbours, graph.distances, blank)
    numbers = (each[part].tobytes() for each in arrays for part in parts_of(each))
    for part in itertools.chain(numbers, map(str.encode, pictures.digests), bytes_of(pictures.thumbnails.jpegs)):
        key.update(part)
    if stored := cache.read_bytes([key.hexdigest()])[0]:
        groups, copies, *rest = np.frombuffer(stored, "<f8").reshape(len(Relatives._fields), -1)
        return Relatives(groups.astype(np.int64), copies.astype(np.int64), *rest)
    found = _search(graph, pictures, blank)
    cache.write_bytes({key.hexdigest(): np.array(found, "<f8").tobytes()})
    return found


def _search(graph: Graph, pictures: Pictures, blank: Array) -> Relatives:
    """Each image follows its neighbours, nearest first, until a few are no relatives. A group's size is capped."""
    count, thumbnails = len(blank), pictures.thumbnails
    groups, copies, similarity, area = _Sets(count), _Sets(count), np.zeros(count), np.ones(count)
    if not thumbnails.comparable:
        return Relatives(groups.numbers, copies.numbers, similarity, area)
    matcher = Matcher(graph.neighbours, pictures, largest := largest_group(count))
    # Some backbones see a turned, padded or compressed copy as a stranger, which its outline does not.
    by_outline = [neighbour_graph(each, constants.OUTLINE_NEIGHBOURS) for each in thumbnails.outlines()]
    for ranks, searched in zip(candidates(graph, by_outline), (graph, *by_outline), strict=True):
        misses = np.where(blank, constants.MISSES, 0)
        for rank, others in enumerate(ranks):
            misses[(others < 0) | blank[others]] = constants.MISSES
            if not (searching := misses < constants.MISSES).any():
                break
            # Within a group, only the nearest neighbour is likely to be a copy.
            sets = (groups if rank else copies).numbers
            images = np.flatnonzero(searching & (sets != sets[others]))
            # One pair is enough to join two sets, and the nearest has the best chance.
            images = images[np.argsort(cells_of(searched.distances, images, np.full(len(images), rank)), kind="stable")]
            images = images[np.unique(pair_keys(sets[images], sets[others[images]], count), return_index=True)[1]]
            relations, similarities = matcher.matches(images, others[images])
            misses[images[relations == Relation.NONE]] += 1
            for each in np.lexsort((-similarities, -relations))[: np.count_nonzero(relations)]:
                pair = [int(images[each]), int(others[images[each]])]
                if not groups.join(pair, largest):
                    misses[pair[0]] = constants.MISSES
                    continue
                if relations[each] == Relation.SAME_PICTURE:
                    copies.join(pair, largest)
                similarity[pair] = np.maximum(similarity[pair], similarities[each])
    for each in np.flatnonzero(similarity).tolist():
        area[each] = area_of(thumbnails.box(each))
    return Relatives(groups.numbers, copies.numbers, similarity, area)


class _Sets:
    """Small disjoint sets of images. An image that is alone costs only its number."""

    def __init__(self, count: int) -> None:
        self.numbers, self._members = np.arange(count), dict[int, list[int]]()

    def join(self, pair: list[int], largest: int) -> bool:
        """Unless the set would grow too large. Whether the two images are in one set afterwards."""
        first, second = self.numbers[pair].tolist()
        if first != second:
            members = self._members.get(first, [first]) + self._members.get(second, [second])
            if len(members) > largest:
                return False
            self.numbers[members], self._members[first] = first, members
            self._members.pop(second, None)
        return True
