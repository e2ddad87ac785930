"""Bounds on the selective risk, which is the error rate among answered images, and prediction sets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy.special import rel_entr

from dubio._arrays import Array, positions
from dubio._noise.binomial import upper_bounds
from dubio._selective.sequential import log_e_value
from dubio._tta.voting import Answers

DELTA = 0.05  # the chance, over calibration samples, that a promise is broken
CLEAR = 0.01  # the chance that a promise which holds is called refuted
LABEL_ONLY = 2.0  # a cutoff that no probability reaches
_LEVELS = 200
_ROUND_RATES = (0.001, 0.002, 0.005, *np.arange(1, 20) / 100, *np.arange(4, 19) / 20)
_HEDGE = 0.2  # of the accepted error; added to expected errors, which a model that is too sure understates
# Where tests start: a share of DELTA, a multiple of the expected errors, and a part of the coverage that would then be
# best. The first case is that new images are harder than held-out ones, and the last that the run is too modest.
_STARTS = ((0.25, 1.0, 0.6), (0.55, 1.0, 1.0), (0.2, 0.2, 1.0))


@dataclass(frozen=True)
class Rule:
    """Which answers to familiar images are `ok`. Export traces it."""

    threshold: float  # the lowest confidence
    cutoffs: Mapping[int, float]  # An answer of another class must leave each of these less than its probability.

    def accepts(self, answers: Answers) -> Array:
        accepted = answers.confidence >= min(self.threshold, LABEL_ONLY)
        for position, cutoff in self.cutoffs.items():
            accepted = accepted & ((answers.labels == position) | (answers.probabilities[:, position] < cutoff))
        return accepted


@dataclass(frozen=True)
class MissLimits:
    """The classes whose misses are limited, at each level of a risk."""

    classes: list[int]
    rates: Array  # [limits]; the share of the class's images that may be missed
    shares: Array  # [limits]; the share of all images that is expected to be of the class
    cutoffs: Array  # [levels, limits]
    expected: Array  # [levels, limits]; the share that is expected to be missed
    missed: Array | None = None  # [levels, limits]; in a certificate's sample
    members: Array | None = None  # [levels, limits]; the sample's images of the class

    def cutoffs_at(self, level: int) -> dict[int, float]:
        return dict(zip(self.classes, self.cutoffs[level].tolist(), strict=True))


@dataclass(frozen=True)
class RiskBound(ABC):
    """What users read as the promise."""

    kind: ClassVar[str]
    images: int
    thresholds: Array  # confidences, from strict to loose. Without limits they fall to 0
    coverage: Array  # the share of images expected at or above each threshold
    errors: Array  # the share of those answers expected to be wrong
    bounds: Array  # an upper confidence bound on that share
    limits: MissLimits | None = field(default=None, kw_only=True)

    @abstractmethod
    def level(self, max_error: float) -> int | None:
        """The position of the lowest threshold that keeps `max_error`, if any does."""

    def threshold(self, max_error: float) -> float:
        return self.rule(max_error).threshold

    def rule(self, max_error: float) -> Rule:
        level = self.level(max_error)
        return Rule(math.inf, {}) if level is None else self.rule_at(level)

    def rule_at(self, level: int) -> Rule:
        return Rule(float(self.thresholds[level]), self.limits.cutoffs_at(level) if self.limits else {})

    def sums(self, answers: Answers, values: Array) -> Array:
        """For each level, the sum of `values` over the images whose answer it accepts."""
        if not self.limits:
            return sums_above(answers.confidence, self.thresholds, values)
        return np.array([values[self.rule_at(each).accepts(answers)].sum() for each in range(len(self.errors))], float)

    def promises(self, max_error: float) -> tuple[Array, Array, Array]:
        """The accepted rates [promises], the expected ones [levels, promises], and the share of images under each.

        The first promise is about the errors, and any others are about misses.
        """
        if not (limits := self.limits):
            return np.array([max_error]), self.errors[:, None], self.coverage[:, None]
        shares = np.column_stack([self.coverage, np.broadcast_to(limits.shares, limits.expected.shape)])
        rates = np.where(np.less(limits.classes, 0), max_error, limits.rates)  # Those are part of the promise for tags.
        return np.append(max_error, rates), np.column_stack([self.errors, limits.expected]), shares


class EstimatedRisk(RiskBound):
    kind = "estimated"

    def level(self, max_error: float) -> int | None:
        kept = np.flatnonzero(self.bounds <= max_error)
        return int(kept[-1]) if len(kept) else None


@dataclass(frozen=True)
class CertifiedRisk(RiskBound):
    """Learn then Test (Angelopoulos et al., 2021) with e-values, in the fallback procedure (Wiens, 2003).

    Thresholds are tested from strict to loose, and one that passes hands its share of DELTA to the next. Neither the
    order nor the shares depend on the sample or its size, so one DELTA covers every try on a growing sample.

    With limits on misses, a level passes if every promise does. That needs no split of DELTA (Berger, 1982), as a level
    that breaks any of them has passed that one's test.
    """

    kind = "certified"
    counts: Array  # the sample's answers at or above each threshold
    wrong: Array

    def tallies(self) -> tuple[Array, Array]:
        """[levels, promises]: the sample's failures, and the images among which they are counted."""
        limits = self.limits
        if not limits or limits.missed is None or limits.members is None:
            return self.wrong[:, None], self.counts[:, None]
        return np.column_stack([self.wrong, limits.missed]), np.column_stack([self.counts, limits.members])

    def level(self, max_error: float) -> int | None:
        evidence, passed, share = log_e_value(*self.tallies(), self.promises(max_error)[0]).min(1), None, 0.0
        for position, own in enumerate(starts(self, max_error)):
            share += own
            if share and evidence[position] >= -math.log(DELTA * share):
                passed = position
            else:
                share = 0.0
        return passed


@dataclass(frozen=True)
class PredictionSets:
    """What users read as the candidates: every class whose probability reaches a cutoff, and the answer itself."""

    cutoffs: Array  # probabilities, rising
    misses: Array  # a bound on the share of images whose set lacks the true class

    def cutoff(self, max_error: float) -> float:
        return float(self.cutoffs[self.misses <= max_error].max(initial=0))

    def of(self, answers: Answers, max_error: float) -> Array:
        """[images, classes]: true for the members of each image's set."""
        classes = positions(answers.labels, answers.probabilities.shape[1])
        return (answers.probabilities >= self.cutoff(max_error)) | (classes == answers.labels[:, None])


def lowest_rate(risk: RiskBound) -> float | None:
    """The lowest round error rate at which anything is answered."""
    return next((float(rate) for rate in _ROUND_RATES if risk.level(rate) is not None), None)


def hedged(expected: Array, accepted: Array | float) -> Array:
    return np.minimum(expected + _HEDGE * accepted, 1)


def starts(pilot: RiskBound, max_error: float) -> Array:
    """Each threshold's own share of DELTA. The best coverage is that at which the evidence grows fastest."""
    shares, multiples, parts = np.transpose(_STARTS)
    rates, expected, counted = pilot.promises(max_error)
    errors = np.minimum(hedged(multiples[:, None, None] * expected, rates), rates)
    growth = (counted * (rel_entr(errors, rates) + rel_entr(1 - errors, 1 - rates))).min(2)
    # Where no threshold is expected to pass, the surer half of the images stands in.
    best = np.where(growth.max(1) > 0, pilot.coverage[growth.argmax(1)], 0.5)
    positions = np.abs(pilot.coverage - (parts * best)[:, None]).argmin(1)
    return np.bincount(positions, shares, len(pilot.errors))


def levels(confidence: Array) -> Array:
    quantiles = np.quantile(confidence, np.arange(1, _LEVELS) / _LEVELS, method="lower")
    return np.unique(np.append(quantiles, 0))[::-1].copy()


def sums_above(confidence: Array, thresholds: Array, values: Array) -> Array:
    """For each of the falling thresholds, the sum of `values` over the images at or above it."""
    first_level = np.searchsorted(-thresholds, -confidence)
    return np.cumsum(np.bincount(first_level, values, len(thresholds)))


def upper_bound(wrong: Array, count: Array) -> Array:
    """Clopper and Pearson's one-sided bound on an error rate."""
    return upper_bounds(wrong, count, DELTA)
