"""How sure an answer must be, and how long a list of candidates, to keep a chosen error rate."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import beta, binom

from dubio._outputs import Array
from dubio._stats.answers import Answers
from dubio._stats.metrics import pick

RISK = 0.05  # the chance, over calibration samples, that a promise is broken
LABEL_ONLY = 2.0  # a cutoff that no probability reaches
_LEVELS = 200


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

    def candidates(self, answers: Answers, max_error: float) -> Array:
        """[images, classes]; the answer itself is always one."""
        chosen = answers.probabilities >= self.cutoffs[self.misses <= max_error].max(initial=0)
        chosen[np.arange(len(chosen)), answers.labels] = True
        return chosen

    def _likeliest_to_pass(self, max_error: float) -> int:
        """Judged by expectations that were fixed before the checked labels were seen."""
        counts = np.round(self.answered * self.images)
        most_wrong = binom.ppf(RISK, counts, max_error) - 1
        power = binom.cdf(most_wrong, counts, self.errors)
        return int(np.argmax(power >= 0.99 * power.max())) if power.any() else len(power) - 1


@dataclass(frozen=True)
class Pilot:
    """Thresholds to try, and what to expect at each. It must not depend on the sample that certifies them."""

    thresholds: Array
    answered: Array
    errors: Array

    @classmethod
    def of(cls, confidence: Array) -> "Pilot":
        thresholds = levels(confidence)
        counts = sums_above(confidence, thresholds, np.ones_like(confidence))
        return cls(thresholds, counts / len(confidence), sums_above(confidence, thresholds, 1 - confidence) / counts)


def certify(answers: Answers, familiar: Array, labels: Array, pilot: Pilot) -> Promise:
    """From a random sample with true `labels`. Unfamiliar images are never answered, as in deployment."""
    wrong = answers.labels != labels
    counts = sums_above(answers.confidence, pilot.thresholds, familiar)
    bounds = upper_bound(sums_above(answers.confidence, pilot.thresholds, familiar & wrong), counts)
    # Split conformal prediction: the r-th lowest score of n misses a new image with chance at most r/(n + 1).
    cutoffs = np.append(np.sort(pick(answers.probabilities, labels)[wrong]), LABEL_ONLY)
    misses = np.arange(1, len(cutoffs) + 1) / (len(labels) + 1)
    return Promise("certified", len(labels), pilot.thresholds, pilot.answered, pilot.errors, bounds, cutoffs, misses)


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


def images_needed(max_error: float, error: float = 0.0) -> int:
    """The fewest answers that back `max_error` if the share `error` of them, which must be lower, is wrong."""
    count = math.ceil(math.log(RISK) / math.log1p(-max_error))
    while upper_bound(np.array(error * count), np.array(count)) > max_error:
        count = math.ceil(count * 1.05)
    return count
