"""The backbone's features of whole images and of their crops."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from dubio._console import progress
from dubio._data.cache import FeatureCache
from dubio._data.dataset import LabelledImages
from dubio._data.images import ImageSource, load_batches
from dubio._engine.devices import Runtime
from dubio._engine.pixels import vanished
from dubio._engine.processes import shared
from dubio._errors import DubioError
from dubio._launch import process_count
from dubio._nn.backbones import Backbone
from dubio._nn.crops import crop, view_boxes
from dubio._outputs import Array, Crops

# Runs with different seeds draw the same views, and so can share cached features.
_VIEW_SEED = 0
_FEWEST_IN_A_CHUNK = 64


class FeatureExtractor:
    def __init__(self, backbone: Backbone, runtime: Runtime, *, cached: bool) -> None:
        self._backbone = backbone.to(runtime.device)
        self._runtime = runtime
        self._cache = FeatureCache(backbone.fingerprint()) if cached else None
        self.chunk_size = max(_FEWEST_IN_A_CHUNK, 2 * runtime.batch_size(backbone.architecture.image_size))

    def stream(self, sources: Sequence[ImageSource], crops: Crops | None) -> Iterator[Array | None]:
        """For each image its features [views, width], or None if it is unreadable. No `crops` is the whole image."""
        size = self._backbone.architecture.image_size
        images_per_batch = max(1, self._runtime.batch_size(size) // (crops.count if crops else 1))
        for batch in load_batches(sources, size, images_per_batch):
            readable = [pixels for pixels in batch if pixels is not None]
            features = iter(self._forward(readable, crops) if readable else ())
            yield from (None if pixels is None else next(features) for pixels in batch)

    def of(self, images: LabelledImages, *, quiet: bool = False) -> Array:
        """Features [images, 1, width] of whole images that have been checked."""
        features = np.empty((0, 1, 0), np.float32)
        for positions, part in self.chunks(images, None, quiet=quiet):
            if not positions[0]:  # Filling one array takes half the memory of joining the parts.
                features = np.empty((len(images), *part.shape[1:]), np.float32)
            features[positions] = part
        return features

    def chunks(
        self, images: LabelledImages, crops: Crops | None, *, quiet: bool = False
    ) -> Iterator[tuple[Array, Array]]:
        """Positions and their features [images, views, width], from the cache as far as it has them."""
        chunks = np.split(np.arange(len(images)), range(self.chunk_size, len(images), self.chunk_size))
        with progress("Looking at crops" if crops else "Looking at images", 0 if quiet else len(images)) as advance:

            def work(own: Sequence[Array]) -> Iterator[Array]:
                return (self._cached_or_computed(images.take(positions), crops, advance) for positions in own)

            for turn, (positions, features) in enumerate(zip(chunks, shared(chunks, work), strict=True)):
                if turn % process_count():  # The main process, which draws the bar, has counted only its own.
                    advance(len(positions))
                yield positions, features

    def _cached_or_computed(self, images: LabelledImages, crops: Crops | None, advance: Callable[[int], None]) -> Array:
        views = crops.names() if crops else ["whole"]
        keys = [[f"{digest}/{view}/{self._runtime.dtype}" for view in views] for digest in images.digests]
        features: list[Array | None] = [None] * len(images)
        if self._cache:
            features = self._cache.read(keys)
        missing = [row for row, found in enumerate(features) if found is None]
        advance(len(images) - len(missing))
        computed = self._compute(images.take(missing), crops, advance)
        for row, found in zip(missing, computed, strict=True):
            features[row] = found
        if self._cache and missing:
            self._cache.write([keys[row] for row in missing], computed)
        return np.array(features)

    def _compute(self, images: LabelledImages, crops: Crops | None, advance: Callable[[int], None]) -> list[Array]:
        computed = []
        for name, features in zip(images.names, self.stream(images.sources, crops), strict=True):
            if features is None:
                raise vanished(name)
            computed.append(features)
            advance(1)
        return computed

    @torch.no_grad()
    def _forward(self, pixels: list[Array], crops: Crops | None) -> Array:
        images = self._runtime.images(pixels)
        self._backbone.eval()
        with self._runtime.autocast():
            if crops is None:
                parts = [self._backbone(images)]
            else:
                boxes = view_boxes(images, crops.count, crops.scale, crops.flip, _VIEW_SEED).flatten(0, 1)
                pairs = torch.arange(len(boxes), device=images.device).split(self._runtime.batch_size(images.shape[2]))
                parts = [self._backbone(crop(images[pair // crops.count], boxes[pair])) for pair in pairs]
        features = torch.cat(parts).float().cpu().numpy()
        require_finite(features)
        return features.reshape(len(pixels), -1, features.shape[1])


def require_finite(outputs: Array) -> None:
    if not np.isfinite(outputs).all():
        raise DubioError("The network's output is not finite. Train again with --no-mixed-precision.")
