"""Sets of copies: images that were resized, re-encoded, cropped, mirrored or brightened, and the frames of a burst."""

import hashlib
import itertools
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.graph import Graph, neighbour_graph
from dubio._audit.matching import Matcher, candidates
from dubio._audit.thumbnails import Thumbnails
from dubio._cache import Cache


@dataclass(frozen=True)
class NearDuplicates:
    sets: Array  # [images]; equal for the images of one set
    similarity: Array  # [images]; to the best match in the set, from 0 to 1


def find_near_duplicates(graph: Graph, thumbnails: Thumbnails, largest: int, blank: Array) -> NearDuplicates:
    """The result is cached by all that it depends on, as training again with corrections would find the same."""
    settings = repr([largest, *(item for item in vars(constants).items() if item[0].isupper())]).encode()
    arrays = (each.tobytes() for each in (graph.neighbours, graph.distances, thumbnails.sizes, blank))
    key, cache = hashlib.sha256(settings), Cache("copies", version("dubio"), optional=True)
    for part in itertools.chain(arrays, thumbnails.jpegs):
        key.update(part)
    if stored := cache.read_bytes([key.hexdigest()])[0]:
        sets, similarity = np.frombuffer(stored, "<f8").reshape(2, -1)
        return NearDuplicates(sets.astype(np.int64), similarity)
    found = _search(graph, thumbnails, largest, blank)
    cache.write_bytes({key.hexdigest(): np.array([found.sets, found.similarity], "<f8").tobytes()})
    return found


def _search(graph: Graph, thumbnails: Thumbnails, largest: int, blank: Array) -> NearDuplicates:
    """Each image follows its neighbours, nearest first, until one is no copy. No set grows past `largest`."""
    matcher, images = Matcher(graph.neighbours, thumbnails, largest), range(len(blank))
    sets, similarity = DisjointSet(images), np.zeros(len(blank))
    if not thumbnails.comparable:
        return NearDuplicates(np.array(images), similarity)
    # Some backbones see a mirrored or compressed copy as a stranger, which its outline does not.
    by_outline = neighbour_graph(thumbnails.outlines(), constants.OUTLINE_NEIGHBOURS)
    for ranks in (candidates(graph, constants.CANDIDATE), candidates(by_outline, constants.OUTLINE_CANDIDATE)):
        searching = ~blank
        for others in ranks:
            searching &= (others >= 0) & ~blank[others]
            pairs = zip(np.flatnonzero(searching).tolist(), others[searching].tolist(), strict=True)
            apart = [pair for pair in pairs if not sets.connected(*pair)]
            for match, (image, other) in sorted(zip(matcher.similarities(apart), apart, strict=True), reverse=True):
                fits = sets.connected(image, other) or sets.subset_size(image) + sets.subset_size(other) <= largest
                if match and fits:
                    sets.merge(image, other)
                    similarity[[image, other]] = np.maximum(similarity[[image, other]], match)
                else:
                    searching[image] = False
    return NearDuplicates(np.array([sets[image] for image in images]), similarity)
