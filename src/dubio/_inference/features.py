"""The backbone's features of whole images and of their crops."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from dubio._arrays import Array
from dubio._console import progress
from dubio._data.dataset import LabelledImages
from dubio._errors import DubioError
from dubio._inference.cache import FeatureCache
from dubio._inference.devices import Runtime, enough_memory, is_out_of_memory
from dubio._models.backbones import Backbone
from dubio._models.classifier import Classifier
from dubio._processes import shared
from dubio._tta.adaptive import PendingImage, draw_views
from dubio._tta.crops import crop, view_boxes
from dubio._tta.views import NO_CROPS, Crops, ViewPlan

_Result = TypeVar("_Result")
# Runs with different seeds draw the same views, and so can share cached features.
VIEW_SEED = 0
_FEWEST_IN_A_CHUNK = 64


class FeatureExtractor:
    def __init__(self, backbone: Backbone, runtime: Runtime, *, cached: bool) -> None:
        with enough_memory():
            self._backbone, self.runtime = backbone.to(runtime.device), runtime
        self._cache = FeatureCache(backbone.fingerprint()) if cached else None
        self.image_size = backbone.architecture.image_size
        self.batch_size = self._fitting = runtime.batch_size(self.image_size)
        self.chunk_size = max(_FEWEST_IN_A_CHUNK, 4 * self.batch_size)

    def of(self, images: LabelledImages, *, mirrored: bool = False) -> Array:
        """Features [images, 1, width] of whole images that have been checked."""
        features = np.empty((0, 1, 0), np.float32)
        description = "Looking at mirror images" if mirrored else "Looking at images"
        for positions, part in self.in_chunks(images, lambda chunk, _: self._whole(chunk, mirrored), description):
            if not positions[0]:  # Filling one array takes half the memory of joining the parts.
                features = np.empty((len(images), 1, part.shape[1]), np.float32)
            features[positions, 0] = part
        return features

    def of_views(self, pixels: list[Array], views: list[int], crops: Crops, digests: list[str]) -> Array:
        """Features [batch, width] of one view of each image, where view 0 is the whole image."""

        def compute(rows: list[int]) -> Array:
            return self._forward([pixels[row] for row in rows], [views[row] for row in rows], crops)

        return self._cached_or_computed(digests, views, crops, compute)

    def draw_views(
        self, images: Iterable[PendingImage], plan: ViewPlan, classifier: Classifier
    ) -> Iterator[PendingImage]:
        def network(batch: list[PendingImage], views: list[int]) -> tuple[Array, Array]:
            pixels = [image.pixels for image in batch if image.pixels is not None]
            features = self.of_views(pixels, views, plan.crops, [image.digest for image in batch])
            return features, classifier.outputs(features[:, None], np.array([image.fold for image in batch])).rows()[
                :, 0
            ]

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

        keys = [f"{key}/mirrored" if mirrored else key for key in images.cache_keys]
        return self._cached_or_computed(keys, [0] * len(images), NO_CROPS, compute)

    def _cached_or_computed(
        self, digests: list[str], views: list[int], crops: Crops, compute: Callable[[list[int]], Array]
    ) -> Array:
        if self._cache is None:
            return compute(list(range(len(views))))
        precision = self.runtime.precision
        keys = [f"{digest}/{crops.name(view)}/{precision}" for digest, view in zip(digests, views, strict=True)]
        features = self._cache.read(keys)
        if missing := [row for row, found in enumerate(features) if found is None]:
            computed = compute(missing)
            self._cache.write([keys[row] for row in missing], computed)
            for row, found in zip(missing, computed, strict=True):
                features[row] = found
        return np.array(features)

    def _forward(self, pixels: list[Array], views: list[int], crops: Crops) -> Array:
        """A batch that does not fit in the GPU's memory is halved, and so are all later ones."""
        with enough_memory():
            while True:
                parts = [slice(start, start + self._fitting) for start in range(0, len(pixels), self._fitting)]
                try:
                    return np.concatenate([self._run_network(pixels[part], views[part], crops) for part in parts])
                except RuntimeError as error:
                    if not is_out_of_memory(error) or self._fitting == 1:
                        raise
                    self._fitting //= 2

    @torch.no_grad()
    def _run_network(self, pixels: list[Array], views: list[int], crops: Crops) -> Array:
        images = self.runtime.images(pixels)
        if cropped := [row for row, view in enumerate(views) if view]:
            boxes = view_boxes(images[cropped], crops.count, crops.scale, crops.flip, VIEW_SEED)
            images[cropped] = crop(images[cropped], boxes[range(len(cropped)), [views[row] - 1 for row in cropped]])
        with self.runtime.autocast():
            features = self._network(images).float().cpu().numpy()
        require_finite(features, self.runtime)
        return features

    @cached_property
    def _network(self) -> Callable[[Tensor], Tensor]:
        if not self.runtime.int8:
            return self._backbone.eval()
        from dubio._inference.onnx_graphs import int8_backbone

        return int8_backbone(self._backbone)


def require_finite(outputs: Array, runtime: Runtime) -> None:
    if not np.isfinite(outputs).all():
        # Only float16 overflows sooner than float32 does.
        overflows = runtime.dtype == torch.float16
        raise DubioError(
            "The network's output is not finite, as happens when training diverges. Train again with a lower "
            f"--learning-rate{', or with --no-mixed-precision' if overflows else ''}."
        )
