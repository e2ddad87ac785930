"""Groups of images that show one thing, and within them the sets that are copies of one picture."""

from typing import NamedTuple

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.graph import Graph
from dubio._audit.matching import Matcher, Relation, candidates, largest_group, pair_keys
from dubio._audit.pictures import Pictures
from dubio._audit.searches import Searches
from dubio._audit.thumbnails import area_of
from dubio._large import cells_of


class Relatives(NamedTuple):
    """Each array has an entry for every image."""

    groups: Array  # equal for the images that show one thing
    copies: Array  # equal for the copies of one picture
    similarity: Array  # to the best match in the group, from 0 to 1
    area: Array  # the share of the image that is no margin; 1 for an image that is in no group


def find_relatives(graph: Graph, pictures: Pictures, blank: Array, keys: Array, searches: Searches) -> Relatives:
    """Each image follows its neighbours, nearest first, until a few are no relatives. A group's size is capped."""
    count, thumbnails = len(blank), pictures.thumbnails
    groups, copies, similarity, area = _Sets(count), _Sets(count), np.zeros(count), np.ones(count)
    if not thumbnails.comparable:
        return Relatives(groups.numbers, copies.numbers, similarity, area)
    matcher = Matcher(graph.neighbours, pictures, largest := largest_group(count))
    # Some backbones see a turned, padded or compressed copy as a stranger, which its outline does not.
    by_outline = searches.outline_graphs(keys, thumbnails)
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
