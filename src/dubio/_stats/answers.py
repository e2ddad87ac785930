"""From per-view outputs to one calibrated answer for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dubio._outputs import Array, Crops, ViewOutputs
from dubio._settings import VoteRule
from dubio._stats.calibration import Calibration
from dubio._stats.metrics import margins, pick
from dubio._stats.voting import Ballots, pooled_logits


@dataclass(frozen=True)
class ViewPlan:
    """The whole image first. Crops follow, one at a time, while the answer's lead times √views is under `margin`.

    The lead is the gap between the two highest pooled logits. The error of a mean falls with the root of its size.
    """

    crops: Crops
    rule: VoteRule
    thresholds: dict[str, float]  # for each hard rule
    margin: float | None  # None draws crops for every image, and 0 for none

    def wants_more(self, pooled: Array, views: Array | int) -> Array:
        """For images with these pooled logits [images, classes] from so many views."""
        return (views <= self.crops.count) & (
            margins(pooled) * np.sqrt(views) < (np.inf if self.margin is None else self.margin)
        )

    @property
    def whole_only(self) -> bool:
        return self.crops.count == 0 or self.margin == 0


@dataclass(frozen=True)
class Evidence:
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

    @classmethod
    def of_each(cls, images: Sequence[Array], classes: int) -> Self:
        """From each image's own views [views, logits and the log-variance]."""
        whole = ViewOutputs.padded([views[:1] for views in images], classes)
        cropped = np.array([len(views) > 1 for views in images], bool)
        return cls(whole, cropped, ViewOutputs.padded([views for views in images if len(views) > 1], classes))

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

    def variance(self) -> Array:
        variance = np.exp(self.whole.log_variance[:, 0].astype(np.float64))
        variance[self.cropped] = np.exp(self.all_views.log_variance).mean(1, where=self.all_views.drawn)
        return variance

    def views(self) -> Array:
        views = np.ones(len(self), np.int64)
        views[self.cropped] = self.all_views.drawn.sum(1)
        return views


@dataclass(frozen=True)
class Answers:
    labels: Array
    probabilities: Array  # [images, classes]

    @property
    def confidence(self) -> Array:
        return pick(self.probabilities, self.labels)


def answer(evidence: Evidence, plan: ViewPlan, calibration: Calibration) -> Answers:
    """The vote picks the label. Its confidence comes from the calibrated mean probabilities, whatever the rule."""
    probabilities = calibration.probabilities(evidence.logits)
    labels = probabilities.argmax(1)
    if plan.rule != "mean" and evidence.cropped.any():
        ballots = Ballots.of(evidence.all_views, calibration)
        labels[evidence.cropped] = ballots.winners(plan.rule, plan.thresholds.get(plan.rule, 0.0))
    return Answers(labels, probabilities)
