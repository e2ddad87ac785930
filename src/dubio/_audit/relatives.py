"""Groups of images that show one thing, and within them the sets that are copies of one picture."""

import hashlib
import itertools
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.graph import Graph, neighbour_graph
from dubio._audit.matching import Matcher, Relation, candidates, largest_group
from dubio._audit.pictures import Pictures
from dubio._audit.thumbnails import area_of
from dubio._cache import Cache


class Relatives(NamedTuple):
    """Each array has an entry for every image."""

    groups: Array  # equal for the images that show one thing
    copies: Array  # equal for the copies of one picture
    similarity: Array  # to the best match in the group, from 0 to 1
    area: Array  # the share of the image that is no margin; 1 for an image that is in no group


def find_relatives(graph: Graph, pictures: Pictures, blank: Array) -> Relatives:
    """The result is cached by all that it depends on, as training again with corrections would find the same."""
    settings = repr([*(item for item in vars(constants).items() if item[0].isupper()), pictures.digests]).encode()
    arrays = (each.tobytes() for each in (graph.neighbours, graph.distances, blank))
    key, cache = hashlib.sha256(settings), Cache("copies", version("dubio"), optional=True)
    for part in itertools.chain(arrays, pictures.thumbnails.jpegs):
        key.update(part)
    if stored := cache.read_bytes([key.hexdigest()])[0]:
        groups, copies, *rest = np.frombuffer(stored, "<f8").reshape(len(Relatives._fields), -1)
        return Relatives(groups.astype(np.int64), copies.astype(np.int64), *rest)
    found = _search(graph, pictures, blank)
    cache.write_bytes({key.hexdigest(): np.array(found, "<f8").tobytes()})
    return found


def _search(graph: Graph, pictures: Pictures, blank: Array) -> Relatives:
    """Each image follows its neighbours, nearest first, until one is no relative. A group's size is capped."""
    images, largest, thumbnails = range(len(blank)), largest_group(len(blank)), pictures.thumbnails
    groups, copies, similarity = DisjointSet(images), DisjointSet(images), np.zeros(len(blank))
    if not thumbnails.comparable:
        return Relatives(np.array(images), np.array(images), similarity, np.ones(len(blank)))
    matcher = Matcher(graph.neighbours, pictures, largest)
    # Some backbones see a turned, padded or compressed copy as a stranger, which its outline does not.
    by_outline = [neighbour_graph(each, constants.OUTLINE_NEIGHBOURS) for each in thumbnails.outlines()]
    for ranks in candidates(graph, by_outline):
        searching = ~blank
        for rank, others in enumerate(ranks):
            searching &= (others >= 0) & ~blank[others]
            pairs = zip(np.flatnonzero(searching).tolist(), others[searching].tolist(), strict=True)
            # Within a group, only the nearest neighbour is likely to be a copy.
            apart = [pair for pair in pairs if not (groups if rank else copies).connected(*pair)]
            for match, (image, other) in sorted(zip(matcher.matches(apart), apart, strict=True), reverse=True):
                size = groups.subset_size(image) + groups.subset_size(other)
                if not match.relation or (size > largest and not groups.connected(image, other)):
                    searching[image] = False
                    continue
                groups.merge(image, other)
                if match.relation == Relation.SAME_PICTURE:
                    copies.merge(image, other)
                similarity[[image, other]] = np.maximum(similarity[[image, other]], match.similarity)
    area = [area_of(thumbnails.box(each)) if similarity[each] else 1 for each in images]
    numbers = (np.array([sets[image] for image in images]) for sets in (groups, copies))
    return Relatives(next(numbers), next(numbers), similarity, np.array(area, float))
