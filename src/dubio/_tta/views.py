"""Which views of an image are drawn, and what the network said about each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dubio._arrays import Array, cast, log_softmax, logsumexp, margins, precise
from dubio._settings import VoteRule

_NEVER = -1e30  # a logit; some ONNX runtimes mishandle infinities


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
        """A mask [images, views] that is true where the view was drawn."""
        return ~np.isnan(self.logits[..., 0])

    def take(self, images: Array) -> Self:
        return type(self)(self.logits[images], self.log_variance[images])

    def first_views(self, count: int) -> Self:
        return type(self)(self.logits[:, :count], self.log_variance[:, :count])

    @classmethod
    def padded(cls, images: Sequence[Array], classes: int) -> Self:
        """Build it from each image's own views [views, logits and the log-variance]."""
        values = np.full((len(images), max(map(len, images), default=1), classes + 1), np.nan, np.float32)
        for row, views in zip(values, images, strict=True):
            row[: len(views)] = views
        return cls.of_rows(values)

    @classmethod
    def of_rows(cls, rows: Array) -> Self:
        """The inverse of `rows`."""
        return cls(rows[..., :-1], rows[..., -1])

    def variance(self) -> Array:
        """The mean over each image's views."""
        drawn = self.drawn
        return np.where(drawn, np.exp(precise(self.log_variance)), 0).sum(1) / cast(drawn, "float32").sum(1)

    def rows(self) -> Array:
        """Both outputs in one array [images, views, logits and the log-variance]."""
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
        """The description that gives exactly the first `count` of these crops."""
        return type(self)(count, 1 - count * (1 - self.scale) / self.count, self.flip)

    @property
    def area_step(self) -> float:
        """The width of a slice. It is rounded so that `first` leaves it, and with it each crop, exactly the same."""
        return round((1 - self.scale) / self.count, 6)

    def name(self, view: int) -> str:
        """A view's key in the cache, which is the same in every set that holds it. View 0 is the whole image."""
        return f"crop {view}/{self.area_step:.6f}/{self.flip:d}" if view else "whole"


NO_CROPS = Crops(0, 1.0, False)


@dataclass(frozen=True)
class ViewPlan:
    """The whole image first. Crops follow, one at a time, while the logit margin times √views is under `margin`.

    The logit margin is the gap between the two highest pooled logits. A mean's error falls with √views.
    """

    crops: Crops
    rule: VoteRule
    thresholds: dict[str, float]  # for each hard rule
    margin: float | None  # None draws crops for every image, and 0 for none

    def wants_more(self, pooled: Array, views: Array | int) -> Array:
        """Whether each image needs another view, given its pooled logits [images, classes]."""
        limit = -_NEVER if self.margin is None else self.margin
        return (views <= self.crops.count) & (margins(pooled) * views**0.5 < limit)

    @property
    def whole_only(self) -> bool:
        return self.crops.count == 0 or self.margin == 0


@dataclass(frozen=True)
class DrawnViews:
    """Every view that was drawn of some images."""

    whole: ViewOutputs  # one view of each image
    cropped: Array  # [images]; true for those with more views
    all_views: ViewOutputs  # of the cropped images: the whole image, then its crops

    @classmethod
    def whole_only(cls, whole: ViewOutputs) -> Self:
        cropped = np.zeros(len(whole), bool)
        return cls(whole, cropped, whole.take(cropped))

    @classmethod
    def of_all(cls, all_views: ViewOutputs) -> Self:
        return cls(all_views.first_views(1), np.ones(len(all_views), bool), all_views)

    def first_views(self, count: int) -> Self:
        return type(self)(self.whole, self.cropped, self.all_views.first_views(count))

    def __len__(self) -> int:
        return len(self.whole)

    def take(self, mask: Array) -> Self:
        return type(self)(self.whole.take(mask), self.cropped[mask], self.all_views.take(mask[self.cropped]))

    @cached_property
    def logits(self) -> Array:
        logits = self.whole.logits[:, 0].astype(np.float64)
        if self.cropped.any():
            logits[self.cropped] = pooled_logits(self.all_views)
        return logits

    def views(self) -> Array:
        views = np.ones(len(self), np.int64)
        views[self.cropped] = self.all_views.drawn.sum(1)
        return views


def pooled_logits(outputs: ViewOutputs) -> Array:
    """The logarithm of the views' mean probabilities, up to a constant for each image."""
    drawn = outputs.drawn[..., None]
    each = log_softmax(np.where(drawn, precise(outputs.logits), 0))
    return logsumexp(np.where(drawn, each, _NEVER), 1)
