"""One answer from many views (Kornaev et al., equations 9 to 12)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax

from dubio._outputs import Array, ViewOutputs
from dubio._settings import VoteRule
from dubio._stats.calibration import Calibration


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


def pooled_logits(outputs: ViewOutputs) -> Array:
    """The logarithm of the views' mean probabilities, up to a constant for each image."""
    each = log_softmax(np.nan_to_num(outputs.logits.astype(np.float64)), axis=2)
    return logsumexp(np.where(outputs.drawn[..., None], each, -np.inf), axis=1)


def needs_variance(rule: VoteRule) -> bool:
    return rule.startswith("certainty")
