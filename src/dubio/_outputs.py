"""Per-view outputs: the seam between the network and the array code that follows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class ViewOutputs:
    """What a network said about each view of each image."""

    logits: Array  # [images, views, classes]
    log_variance: Array  # [images, views]; NaN for a network without a variance output

    def __len__(self) -> int:
        return len(self.logits)

    @property
    def views(self) -> int:
        return self.logits.shape[1]

    def take(self, images: Array) -> Self:
        return type(self)(self.logits[images], self.log_variance[images])

    def first_views(self, count: int) -> Self:
        return type(self)(self.logits[:, :count], self.log_variance[:, :count])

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

    def names(self) -> list[str]:
        """For each crop, a name that is the same in every set that holds it."""
        return [f"{index}/{(1 - self.scale) / self.count:.6f}/{self.flip:d}" for index in range(self.count)]
