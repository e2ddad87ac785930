"""One answer from many views (Kornaev et al., equations 9 to 12)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from dubio._arrays import Array, pick
from dubio._noise.calibration import Calibration
from dubio._settings import VoteRule
from dubio._tta.views import DrawnViews, ViewOutputs, ViewPlan, pooled_logits


@dataclass(frozen=True)
class Ballots:
    """What the rules need of each view. Worked out once, as a search tries many rules on the same views."""

    choice: Array  # [images, views]
    confidence: Array  # [images, views]
    certainty: Array  # [images, views]
    drawn: Array  # [images, views]
    mean_probabilities: Array  # [images, classes]

    @classmethod
    def of(cls, outputs: ViewOutputs, calibration: Calibration) -> Self:
        probabilities = softmax(calibration.shifted(outputs.logits), axis=2)
        certainty = expit(-outputs.log_variance.astype(np.float64))
        mean = calibration.probabilities(pooled_logits(outputs))
        return cls(probabilities.argmax(2), probabilities.max(2), certainty, outputs.drawn, mean)

    def scores(self, rule: VoteRule) -> Array:
        """The per-view score that a weighted or hard rule looks at."""
        return self.certainty if needs_variance(rule) else self.confidence

    def winners(self, rule: VoteRule, threshold: float) -> Array:
        """The class that each image's views elect.

        A tie goes to the tied class with the highest mean probability, then to the first of them.
        Where no view passes a hard threshold, every view counts, as in `mode`.
        """
        if rule == "mean":
            return self.mean_probabilities.argmax(1)
        totals = np.zeros_like(self.mean_probabilities)
        np.add.at(totals, (np.arange(len(totals))[:, None], self.choice), self._weights(rule, threshold))
        tied = totals == totals.max(1, keepdims=True)
        return np.where(tied, self.mean_probabilities, -1).argmax(1)

    def _weights(self, rule: VoteRule, threshold: float) -> Array:
        if rule == "mode":
            return self.drawn.astype(np.float64)
        if not rule.endswith("-hard"):
            return np.where(self.drawn, self.scores(rule), 0)
        passed = self.scores(rule) > threshold
        return (self.drawn & (passed | ~passed.any(1, keepdims=True))).astype(np.float64)


def needs_variance(rule: VoteRule) -> bool:
    return rule.startswith("certainty")


@dataclass(frozen=True)
class Answers:
    labels: Array
    probabilities: Array  # [images, classes]

    @property
    def confidence(self) -> Array:
        return pick(self.probabilities, self.labels)


def answer(drawn: DrawnViews, plan: ViewPlan, calibration: Calibration) -> Answers:
    """The vote picks the label. Its confidence comes from the calibrated mean probabilities, whatever the rule."""
    probabilities = calibration.probabilities(drawn.logits)
    labels = probabilities.argmax(1)
    if plan.rule != "mean" and drawn.cropped.any():
        ballots = Ballots.of(drawn.all_views, calibration)
        labels[drawn.cropped] = ballots.winners(plan.rule, plan.thresholds.get(plan.rule, 0.0))
    return Answers(labels, probabilities)
