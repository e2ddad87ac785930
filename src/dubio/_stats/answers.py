"""From per-view outputs to one calibrated answer for each image."""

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
    """The whole image first. Crops follow for an image whose two highest logits are closer than `margin`."""

    crops: Crops
    rule: VoteRule
    thresholds: dict[str, float]  # for each hard rule
    margin: float | None  # None draws crops for every image, and 0 for none

    def wants_crops(self, whole: ViewOutputs) -> Array:
        if self.crops.count == 0 or self.margin is None:
            return np.full(len(whole), self.crops.count > 0)
        return margins(whole.logits[:, 0]) < self.margin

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
        variance[self.cropped] = np.exp(self.all_views.log_variance).mean(1)
        return variance

    def views(self) -> Array:
        return np.where(self.cropped, self.all_views.views, 1)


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
