"""The one test of how two images are related, which groups and leaks share.

Neighbours are only candidates. A first look at their thumbnails rules out most, and the originals decide the rest.
"""

import functools
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.alignment import aligned
from dubio._audit.closer_look import Difference, difference
from dubio._audit.first_look import colour_mismatch, detail_of, own_detail
from dubio._audit.graph import Graph
from dubio._audit.pictures import Pictures
from dubio._audit.resampling import grey_of, inverted
from dubio._audit.thumbnails import area_of, cut_out

Pair = tuple[int, int]
_PAIRS_AT_ONCE = 64
_KEPT_DETAILS, _KEPT_ORIGINALS = 8192, 32
_OTHER_SCALE = 1.2
_WHOLLY_INSIDE = 0.9  # Two pieces of a larger picture that merely overlap are no copies.


class Relation(IntEnum):
    NONE = 0
    SAME_SUBJECT = 1  # another shot of the same thing
    SAME_PICTURE = 2


class Match(NamedTuple):
    relation: Relation = Relation.NONE
    similarity: float = 0.0  # from 0 to 1


def largest_group(images: int) -> int:
    """What more images share is a template. Labels play no part, so that a check moves no image to another fold."""
    return int(np.clip(images // 4, *constants.LARGEST_GROUP))


def candidates(by_features: Graph, by_outline: list[Graph]) -> Iterator[Iterator[Array]]:
    """For each graph, the neighbours that are worth comparing."""
    yield _near_enough(by_features, constants.CANDIDATE)
    yield from (_near_enough(graph, constants.OUTLINE_CANDIDATE) for graph in by_outline)


def _near_enough(graph: Graph, nearer: float) -> Iterator[Array]:
    """For each rank: each image's neighbour there, or −1 unless that is so much nearer than its last one."""
    few = graph.neighbours.shape[1] < constants.OUTLINE_NEIGHBOURS
    for neighbours, distances in zip(graph.neighbours.T, graph.distances.T, strict=True):
        yield np.where(few | (distances <= nearer * graph.distances[:, -1]), neighbours, -1)


class Matcher:
    """It compares each pair at most once. An image without a row in `neighbours` borrows its partner's rivals."""

    def __init__(self, neighbours: Array, pictures: Pictures, largest: int) -> None:
        self._rivals = neighbours[:, largest : largest + constants.RIVALS]
        self._thumbnails, self._known = pictures.thumbnails, dict[Pair, Match]()
        self._original = functools.lru_cache(_KEPT_ORIGINALS)(pictures.original)
        self._detail = functools.lru_cache(_KEPT_DETAILS)(
            lambda image: detail_of(grey_of(pictures.thumbnails.pixels([image])[0]))
        )

    def matches(self, pairs: Sequence[Pair]) -> list[Match]:
        keys = [(min(pair), max(pair)) for pair in pairs]
        new = sorted(set(keys) - self._known.keys())
        self._known |= dict.fromkeys(new, Match())
        for start in range(0, len(new), _PAIRS_AT_ONCE):
            batch = new[start : start + _PAIRS_AT_ONCE]
            colours = np.stack([self._thumbnails.pixels(images) for images in zip(*batch, strict=True)])
            kept, orders, warps = aligned(grey_of(colours))
            for each, (scene, part), warp in zip(kept.tolist(), orders.T.tolist(), warps, strict=True):
                pair = batch[each][scene], batch[each][part]
                self._known[batch[each]] = self._match(pair, colours[[scene, part], each], warp)
        return [self._known[key] for key in keys]

    def _match(self, pair: Pair, colours: Array, warp: Array) -> Match:
        """The first of the pair is the scene, in which the warp finds the second."""
        # A cropped or mirrored image is unlike its rivals, so each image's frame gets a turn, and the worse one counts.
        grey, shared, template = grey_of(colours), 1.0, 0.0
        for other, way in enumerate((warp, inverted(warp))):
            image = pair[1 - other]
            listed = self._rivals[image if image < len(self._rivals) else pair[other]].tolist()
            details = np.array([self._detail(each) for each in (image, *listed) if each != pair[other]])
            correlation, explained = own_detail(grey[other], way, details[0], details[1:])
            shared, template = min(shared, correlation), max(template, explained)
            if shared < constants.OWN_DETAIL:
                return Match()
        if colour_mismatch(colours[0], warp, colours[1]) > constants.SAME_COLOUR:
            return Match()

        looks = self._closer_looks(pair, warp)
        look = next(looks)
        most = constants.RESCALED_COPY_TYPICAL if self._rescaled(pair, warp) else constants.COPY_TYPICAL
        is_copy = look.typical < most and look.overlap > _WHOLLY_INSIDE
        if is_copy and look.worst < constants.COPY_WORST and all(each.worst < constants.COPY_WORST for each in looks):
            return Match(Relation.SAME_PICTURE, float(shared))
        # Among look-alikes, small differences are all that tells one thing from the next.
        differs = template > constants.TEMPLATE and look.worst > constants.SHOT_WORST_AMONG_LOOK_ALIKES
        if look.mean < constants.SHOT_MEAN and not differs:
            return Match(Relation.SAME_SUBJECT, float(shared))
        return Match()

    def _rescaled(self, pair: Pair, warp: Array) -> bool:
        """Two exposures by a fixed camera are nearly as alike as copies, but they show their subject at one scale."""
        scene, part = (self._thumbnails.sizes[each].prod() * area_of(self._thumbnails.box(each)) for each in pair)
        return bool(abs(np.log(scene * abs(np.linalg.det(warp[:, :2])) / part)) / 2 > np.log(_OTHER_SCALE))

    def _closer_looks(self, pair: Pair, warp: Array) -> Iterator[Difference]:
        """At growing sizes, while both images have the pixels for them."""
        images, boxes = list(map(self._original, pair)), list(map(self._thumbnails.box, pair))
        areas = [area_of(box) * image.width * image.height for image, box in zip(images, boxes, strict=True)]
        available, last = np.sqrt(min(areas[0] * abs(np.linalg.det(warp[:, :2])), areas[1])), 0
        for most in constants.CLOSER_SIDES:
            if (side := int(np.clip(available // 8 * 8, constants.SMALLEST_COMPARED, most))) < 1.5 * last:
                return
            scene, part = (cut_out(image, box, side) for image, box in zip(images, boxes, strict=True))
            yield (look := difference(scene, warp, part))
            warp, last = look.warp, side
