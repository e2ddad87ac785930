"""How sure an answer must be, and how long a list of candidates, to keep a chosen error rate."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import beta, binom

from dubio._outputs import Array
from dubio._stats.answers import Answers

RISK = 0.05  # the chance, over calibration samples, that a promise is broken
LABEL_ONLY = 2.0  # a cutoff that no probability reaches
_LEVELS = 200
_HEDGE = 0.2  # of the accepted error; added to expected errors, which a model that is too sure understates


@dataclass(frozen=True)
class Promise:
    kind: Literal["estimated", "certified"]
    images: int
    thresholds: Array  # confidences, falling to 0
    answered: Array  # the share of images expected at or above each threshold
    errors: Array  # the share of those answers expected to be wrong
    bounds: Array  # an upper confidence bound on that share
    cutoffs: Array  # probabilities, rising: a class at or above the cutoff is a candidate
    misses: Array  # a bound on the share of images whose candidates lack the true class

    def level(self, max_error: float) -> int | None:
        """The position of the lowest threshold that keeps the promise, if any does."""
        kept = self.bounds <= max_error
        if self.kind == "estimated":
            return int(np.flatnonzero(kept)[-1]) if kept.any() else None
        # Fixed-sequence testing: stopping at the first failure makes many tests as safe as one.
        first = self._likeliest_to_pass(max_error)
        passed = int(np.argmin(np.append(kept[first:], False)))
        return first + passed - 1 if passed else None

    def threshold(self, max_error: float) -> float:
        level = self.level(max_error)
        return math.inf if level is None else float(self.thresholds[level])

    def cutoff(self, max_error: float) -> float:
        return float(self.cutoffs[self.misses <= max_error].max(initial=0))

    def candidates(self, answers: Answers, max_error: float) -> Array:
        """[images, classes]; the answer itself is always one."""
        chosen = answers.probabilities >= self.cutoff(max_error)
        chosen[np.arange(len(chosen)), answers.labels] = True
        return chosen

    def _likeliest_to_pass(self, max_error: float) -> int:
        """Judged by expectations that were fixed before the checked labels were seen."""
        counts = binom.ppf(0.01, self.images, self.answered)  # The sample may hold fewer sure answers than expected.
        most_wrong = binom.ppf(RISK, counts, max_error) - 1
        power = binom.cdf(most_wrong, counts, np.minimum(self.errors + _HEDGE * max_error, 1))
        return int(np.argmax(power >= 0.99 * power.max())) if power.any() else len(power) - 1


def levels(confidence: Array) -> Array:
    quantiles = np.quantile(confidence, np.arange(1, _LEVELS) / _LEVELS, method="lower")
    return np.unique(np.append(quantiles, 0))[::-1].copy()


def sums_above(confidence: Array, thresholds: Array, values: Array) -> Array:
    """For each of the falling thresholds, the sum of `values` over the images at or above it."""
    first_level = np.searchsorted(-thresholds, -confidence)
    return np.cumsum(np.bincount(first_level, values, len(thresholds)))


def upper_bound(wrong: Array, count: Array) -> Array:
    """Clopper and Pearson's one-sided bound on an error rate."""
    return np.where(wrong < count, beta.ppf(1 - RISK, wrong + 1, np.maximum(count - wrong, 1e-9)), 1.0)
