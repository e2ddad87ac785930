"""Per-view outputs: the seam between the network and the array code that follows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class ViewOutputs:
    """What a network said about each view of each image. Views that were not drawn come last, and are NaN."""

    logits: Array  # [images, views, classes]
    log_variance: Array  # [images, views]; NaN for a network without a variance output

    def __len__(self) -> int:
        return len(self.logits)

    @property
    def views(self) -> int:
        return self.logits.shape[1]

    @property
    def drawn(self) -> Array:
        """[images, views]"""
        return ~np.isnan(self.logits[..., 0])

    def take(self, images: Array) -> Self:
        return type(self)(self.logits[images], self.log_variance[images])

    def first_views(self, count: int) -> Self:
        return type(self)(self.logits[:, :count], self.log_variance[:, :count])

    @classmethod
    def padded(cls, images: Sequence[Array], classes: int) -> Self:
        """From each image's own views [views, logits and the log-variance]."""
        values = np.full((len(images), max(map(len, images), default=1), classes + 1), np.nan, np.float32)
        for row, views in zip(values, images, strict=True):
            row[: len(views)] = views
        return cls(values[..., :-1], values[..., -1])

    def rows(self) -> Array:
        """[images, views, logits and the log-variance]"""
        return np.concatenate([self.logits, self.log_variance[..., None]], axis=2)

    @classmethod
    def join(cls, parts: Sequence[Self], *, axis: int = 0) -> Self:
        """Join along the images (axis 0) or the views (axis 1)."""
        return cls(
            np.concatenate([part.logits for part in parts], axis),
            np.concatenate([part.log_variance for part in parts], axis),
        )


@dataclass(frozen=True)
class Crops:
    """Which crops follow the whole image. Crop j takes its area from the j-th of `count` slices of [scale, 1]."""

    count: int
    scale: float
    flip: bool

    def first(self, count: int) -> Self:
        """The first `count` of these very crops."""
        return type(self)(count, 1 - count * (1 - self.scale) / self.count, self.flip)

    def name(self, view: int) -> str:
        """The same in every set that holds that view. View 0 is the whole image."""
        return f"{view - 1}/{(1 - self.scale) / self.count:.6f}/{self.flip:d}" if view else "whole"


NO_CROPS = Crops(0, 1.0, False)
