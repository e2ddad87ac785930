"""The backbone's features of whole images and of their crops."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from dubio._arrays import Array
from dubio._cache import PREPROCESSING_VERSION, FeatureCache
from dubio._console import progress
from dubio._data.blank import contrast
from dubio._data.dataset import LabelledImages
from dubio._errors import DivergedError
from dubio._large import joined, rows_of
from dubio._models.fitted_head import FittedHead
from dubio._processes import keeps_cache_for_machine, shared
from dubio._tta.adaptive import PendingImage, draw_views
from dubio._tta.crops import view_of
from dubio._tta.tiles import passes, pooled_over_tiles, tiled
from dubio._tta.views import NO_CROPS, Crops, ViewPlan

_Result = TypeVar("_Result")
_FEWEST_IN_A_CHUNK = 64

# From uint8 images and a view of each, as arrays or tensors, to a backbone's input.
Prepare = Callable[[Any, Any], Any]


class Network(ABC):
    """A backbone on one device, in one precision."""

    image_size: int
    batch_size: int
    precision: str
    runtime: str | None = None  # The library and its version, if another version may give other answers.

    @property
    def runtime_here(self) -> str | None:
        """`runtime`, then in brackets a digest of how it rounds on this CPU. A certificate records this."""
        return self.runtime

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for two networks only if they give the same features in the same precision."""

    @abstractmethod
    def __call__(self, pixels: Array, views: Array, prepare: Prepare) -> Array:
        """The features of what `prepare` makes of these images, which it does on the network's device."""


class FeatureExtractor:
    def __init__(self, network: Network, tiles: int = 1, *, cached: bool, read_only: bool = False) -> None:
        """With `read_only`, features that are in the cache are used, and no others are added."""
        self.network, self.tiles, self.image_size = network, tiles, tiles * network.image_size
        weights = network.fingerprint() if cached else ""
        self._cache = FeatureCache(weights, read_only=read_only) if cached else None
        # Equal for two cached extractors only if they give the same features.
        self.fingerprint = weights and f"{weights}/{network.precision}/{tiles}/{PREPROCESSING_VERSION}"
        self.batch_size = -(-network.batch_size // passes(tiles))
        self.chunk_size = max(_FEWEST_IN_A_CHUNK, 2 * self.batch_size)
        self._known: tuple[dict[str, int], Array] = {}, np.zeros((0, 0))

    def of(self, images: LabelledImages, *, mirrored: bool = False) -> Array:
        """Features [images, 1, width] of whole images that have been checked."""
        if not len(images):
            return np.empty((0, 1, 0), np.float32)
        description = "Looking at mirror images" if mirrored else "Looking at images"
        chunks = self.in_chunks(images, lambda chunk, _: self._whole(chunk, mirrored), description)

        def kept(positions: Array, part: Array) -> Array:
            """With all finished features on every machine, a lost machine takes none with it."""
            if keeps_cache_for_machine():
                keys = _keys(images.take(positions), mirrored)
                self._cached_or_computed(keys, [0] * len(keys), NO_CROPS, lambda missing: part[missing])
            return part

        return joined(itertools.starmap(kept, chunks))[:, None]

    def remember(self, digests: list[str], features: Array) -> None:
        """Use these features of whole images, which this extractor once gave, whatever the cache holds."""
        self._known = {digest: row for row, digest in enumerate(digests)}, features

    def contrasts(self, images: LabelledImages) -> Array:
        """Each image's contrast, in the pixels that the network is given."""

        def of_chunk(chunk: LabelledImages, _: Array) -> Array:
            def compute(rows: list[int]) -> Array:
                loaded = chunk.take(rows).load(self.image_size, 2 * self.batch_size)
                return np.array([[contrast(pixels)] for pixels in loaded], np.float32)

            keys = [f"{key}/contrast" for key in chunk.cache_keys]
            return self._cached_or_computed(keys, [0] * len(chunk), NO_CROPS, compute)[:, 0]

        return np.concatenate([part for _, part in self.in_chunks(images, of_chunk, "Looking for blank images")])

    def of_views(self, pixels: list[Array], views: list[int], crops: Crops, digests: list[str]) -> Array:
        """Features [batch, width] of one view of each image, where view 0 is the whole image."""

        def compute(rows: list[int]) -> Array:
            return self._forward([pixels[row] for row in rows], [views[row] for row in rows], crops)

        return self._cached_or_computed(digests, views, crops, compute)

    def draw_views(self, images: Iterable[PendingImage], plan: ViewPlan, head: FittedHead) -> Iterator[PendingImage]:
        def network(batch: list[PendingImage], views: list[int]) -> tuple[Array, Array]:
            pixels = [image.pixels for image in batch if image.pixels is not None]
            features = self.of_views(pixels, views, plan.crops, [image.digest for image in batch])
            return features, head.rows(features, np.array([image.fold for image in batch]))

        return draw_views(images, plan, network, self.batch_size)

    def in_chunks(
        self, images: LabelledImages, work: Callable[[LabelledImages, Array], _Result], description: str
    ) -> Iterator[tuple[Array, _Result]]:
        """Positions, and the work's result for the images there. Several processes take the chunks in turn."""
        chunks = np.split(np.arange(len(images)), range(self.chunk_size, len(images), self.chunk_size))
        results = shared(chunks, lambda own: (work(images.take(positions), positions) for positions in own))
        with progress(description, len(images)) as advance:
            for positions, result in zip(chunks, results, strict=True):
                advance(len(positions))
                yield positions, result

    def _whole(self, images: LabelledImages, mirrored: bool) -> Array:
        def compute(rows: list[int]) -> Array:
            loaded = images.take(rows).load(self.image_size, 2 * self.batch_size)
            pixels = map(np.fliplr, loaded) if mirrored else loaded
            batches = iter(lambda: list(itertools.islice(pixels, self.batch_size)), [])
            return np.concatenate([self._forward(batch, [0] * len(batch), NO_CROPS) for batch in batches])

        keys, (positions, remembered) = _keys(images, mirrored), self._known
        known = np.array([positions.get(key, -1) for key in keys], np.int64)
        if not (found := known >= 0).any():
            return self._cached_or_computed(keys, [0] * len(images), NO_CROPS, compute)
        features = rows_of(remembered, known.clip(0)).astype(np.float32)
        if not found.all():
            features[~found] = self._whole(images.take(~found), mirrored)
        return features

    def _cached_or_computed(
        self, digests: list[str], views: list[int], crops: Crops, compute: Callable[[list[int]], Array]
    ) -> Array:
        if self._cache is None:
            return compute(list(range(len(views))))
        way = self.network.precision + (f"/{self.tiles} tiles" if self.tiles > 1 else "")
        keys = [f"{digest}/{crops.name(view)}/{way}" for digest, view in zip(digests, views, strict=True)]
        features = self._cache.read(keys)
        if missing := [row for row, found in enumerate(features) if found is None]:
            computed = compute(missing)
            self._cache.write([keys[row] for row in missing], computed)
            for row, found in zip(missing, computed, strict=True):
                features[row] = found
        return np.array(features)

    def _forward(self, pixels: list[Array], views: list[int], crops: Crops) -> Array:
        def prepare(images: Any, own_views: Any) -> Any:
            return tiled(view_of(images, own_views, crops if any(views) else NO_CROPS), self.tiles)

        features = self.network(np.stack(pixels), np.array(views), prepare)
        require_finite(features, self.network.precision)
        return pooled_over_tiles(features, self.tiles)


def _keys(images: LabelledImages, mirrored: bool) -> list[str]:
    return [f"{key}/mirrored" if mirrored else key for key in images.cache_keys]


def require_finite(outputs: Array, precision: str) -> None:
    if not np.isfinite(outputs).all():
        # Only float16 overflows sooner than float32 does.
        raise DivergedError(
            "The network's output is not finite, as happens when training diverges. Train again with a lower "
            f"--learning-rate{', or with --no-mixed-precision' if precision == 'float16' else ''}."
        )
