"""The one test of how two images are related, which groups and leaks share.

Neighbours are only candidates. A first look at their thumbnails rules out most, and the originals decide the rest.
"""

import functools
import hashlib
import json
from collections.abc import Iterator
from enum import IntEnum
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.alignment import aligned
from dubio._audit.closer_look import Difference, blockiness, difference
from dubio._audit.first_look import colour_mismatch, correlation, detail_of, own_detail, shared_detail
from dubio._audit.graph import Graph
from dubio._audit.pictures import Pictures
from dubio._audit.resampling import grey_of, inverted
from dubio._audit.thumbnails import area_of, cut_out
from dubio._cache import Cache
from dubio._large import by_rows, parts

Pair = tuple[int, int]
_PAIRS_AT_ONCE, _LOOKED_UP_AT_ONCE = 64, 4096
_KEPT_THUMBNAILS, _KEPT_ORIGINALS = 4096, 32
_COMPARED = np.dtype([("key", np.int64), ("relation", np.int8), ("similarity", np.float32)])
_ALIKE, _UNLIKE = b"alike", b"unlike"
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

    def at(rank: int, neighbours: Array, distances: Array) -> Array:
        return np.where(few | (distances[:, rank] <= nearer * distances[:, -1]), neighbours[:, rank], -1)

    for rank in range(graph.neighbours.shape[1]):
        yield by_rows(functools.partial(at, rank), graph.neighbours, graph.distances)


def pair_keys(first: Array, second: Array, count: int) -> Array:
    """One number for each pair of numbers under `count`, in either order."""
    return np.minimum(first, second).astype(np.int64) * count + np.maximum(first, second)


class Matcher:
    """It compares each pair at most once. An image without a row in `neighbours` borrows its partner's rivals."""

    def __init__(self, neighbours: Array, pictures: Pictures, largest: int) -> None:
        self._rivals = neighbours[:, largest : largest + constants.RIVALS]
        self._thumbnails, self._known = pictures.thumbnails, np.zeros(0, _COMPARED)
        self._cache, self._identity = Cache("copies", version("dubio"), optional=True), pictures.identity
        settings = [item for item in vars(constants).items() if item[0].isupper()], pictures.thumbnails.side
        self._settings = hashlib.sha256(repr(settings).encode()).digest()
        self._original = functools.lru_cache(_KEPT_ORIGINALS)(pictures.original)
        self._pixels = pixels = functools.lru_cache(_KEPT_THUMBNAILS)(pictures.thumbnails.pixels)
        self._detail = functools.lru_cache(_KEPT_THUMBNAILS)(
            lambda image: detail_of(grey_of(pixels(image).astype(np.float32)))
        )

    def matches(self, images: Array, others: Array) -> tuple[Array, Array]:
        """Each pair's `Relation`, and its similarity from 0 to 1."""
        keys = pair_keys(images, others, len(self._thumbnails))
        new, found = np.setdiff1d(keys, self._known["key"]), [self._known]
        # The matrices are so small that more threads would only wait for each other, at several times the cost.
        with _blas().limit(limits=1):
            found += [self._compare(new[part]) for part in parts(len(new), _LOOKED_UP_AT_ONCE)]
        known = np.concatenate(found)
        self._known = known[np.argsort(known["key"], kind="stable")]
        own = self._known[np.searchsorted(self._known["key"], keys)]
        return own["relation"], own["similarity"]

    def _compare(self, keys: Array) -> Array:
        found, pairs = np.zeros(len(keys), _COMPARED), np.array(np.divmod(keys, len(self._thumbnails)))
        found["key"] = keys
        # Most pairs fail a test that no other image has a part in. The rest are cached together with their rivals.
        listed, new = pairs.T.tolist(), dict[str, bytes]()
        stored = self._cache.read_bytes(names := list(map(self._name, listed)))
        alike = [each for each, value in enumerate(stored) if value == _ALIKE]
        verdicts = self._cache.read_bytes([self._name_with_rivals(listed[each]) for each in alike])
        for each, verdict in zip(alike, verdicts, strict=True):
            stored[each] = verdict
            if verdict:
                found[each] = keys[each], *json.loads(verdict)
        tried = np.flatnonzero([not value for value in stored])
        for batch in (tried[at : at + _PAIRS_AT_ONCE] for at in range(0, len(tried), _PAIRS_AT_ONCE)):
            new |= {names[each]: _UNLIKE for each in batch}
            colours = np.array([list(map(self._pixels, side)) for side in pairs[:, batch].tolist()], np.float32)
            kept, orders, warps = aligned(grey_of(colours))
            for place, order, warp in zip(kept.tolist(), orders.T, warps, strict=True):
                if _alike(both := colours[order, place], warp):
                    match = self._match(tuple(pairs[order, each := batch[place]].tolist()), grey_of(both), warp)
                    found[each], new[names[each]] = (keys[each], *match), _ALIKE
                    new[self._name_with_rivals(listed[each])] = json.dumps(match).encode()
        self._cache.write_bytes(new)
        return found

    def _name(self, images: list[int], context: object = "") -> str:
        jpegs = (bytes(self._thumbnails.jpegs[each]) for each in images)
        return hashlib.sha256(b"".join([self._settings, *jpegs, str(context).encode()])).hexdigest()[:32]

    def _name_with_rivals(self, pair: list[int]) -> str:
        first, second = self._rivals_of(*pair), self._rivals_of(*pair[::-1])
        return self._name([*pair, *first, *second], [len(first), *map(self._identity, pair)])

    def _rivals_of(self, image: int, partner: int) -> list[int]:
        listed = self._rivals[image if image < len(self._rivals) else partner].tolist()
        return [each for each in listed if each not in (image, partner)]

    def _match(self, pair: Pair, grey: Array, warp: Array) -> Match:
        """The first of the pair is the scene, in which the warp finds the second."""
        # A cropped or mirrored image is unlike its rivals, so each image's frame gets a turn, and the worse one counts.
        shared, template = 1.0, 0.0
        for other, way in enumerate((warp, inverted(warp))):
            image, (both, inside) = pair[1 - other], shared_detail(grey[other], way, grey[1 - other])
            rivals = np.array(list(map(self._detail, self._rivals_of(image, pair[other]))), np.float32)
            own, explained = own_detail(both, rivals.reshape(-1, *inside.shape)[:, inside])
            shared, template = min(shared, own), max(template, explained)
            if shared < constants.OWN_DETAIL_OF_A_PERFECT_COPY:
                return Match()

        looks, distinctive = self._closer_looks(pair, warp), shared >= constants.OWN_DETAIL
        look, worst = next(looks), constants.COPY_WORST if distinctive else constants.PERFECT_COPY_WORST
        is_copy = look.overlap > _WHOLLY_INSIDE and look.worst < worst and self._copying_explains(look, pair, grey)
        if is_copy and all(each.worst < worst for each in looks):
            return Match(Relation.SAME_PICTURE, shared)
        # Among look-alikes, small differences are all that tells one thing from the next.
        differs = template > constants.TEMPLATE and look.worst > constants.SHOT_WORST_AMONG_LOOK_ALIKES
        if distinctive and look.mean < constants.SHOT_MEAN and not differs:
            return Match(Relation.SAME_SUBJECT, shared)
        return Match()

    def _copying_explains(self, look: Difference, pair: Pair, grey: Array) -> bool:
        """Two exposures by a fixed camera differ as little as a damaged copy does, so the damage needs a cause."""
        return (
            look.typical < constants.COPY_TYPICAL
            or (look.typical < constants.RESCALED_COPY_TYPICAL and self._rescaled(pair, look.warp))
            or (look.typical < constants.RECOMPRESSED_COPY_TYPICAL and self._recompressed(pair, grey))
        )

    def _recompressed(self, pair: Pair, grey: Array) -> bool:
        """Compression leaves blocks, and keeps the brightness."""
        if np.ptp(np.log(grey.mean((1, 2)) + 1)) > constants.SAME_LIGHT:
            return False
        return bool(np.ptp([blockiness(self._original(each)) for each in pair]) > constants.MORE_BLOCKS)

    def _rescaled(self, pair: Pair, warp: Array) -> bool:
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
            scene, part = (
                cut_out(image, box, side).astype(np.float32) for image, box in zip(images, boxes, strict=True)
            )
            yield (look := difference(scene, warp, part))
            warp, last = look.warp, side


def _alike(colours: Array, warp: Array) -> bool:
    """Whether two aligned thumbnails agree in their detail and their colours."""
    scene, part = grey_of(colours)
    if correlation(shared_detail(scene, warp, part)[0]) < constants.LEAST_DETAIL:
        return False
    return colour_mismatch(colours[0], warp, colours[1]) <= constants.SAME_COLOUR


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
