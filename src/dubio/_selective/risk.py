"""Bounds on the selective risk, which is the error rate among answered images, and prediction sets."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betaincinv, rel_entr

from dubio._arrays import Array, positions
from dubio._selective.sequential import log_e_value
from dubio._tta.voting import Answers

DELTA = 0.05  # the chance, over calibration samples, that a promise is broken
LABEL_ONLY = 2.0  # a cutoff that no probability reaches
_LEVELS = 200
_ROUND_RATES = (0.001, 0.002, 0.005, *np.arange(1, 20) / 100, *np.arange(4, 19) / 20)
_HEDGE = 0.2  # of the accepted error; added to expected errors, which a model that is too sure understates
# Where tests start: a share of DELTA, a multiple of the expected errors, and a part of the coverage that would then be
# best. The first case is that new images are harder than held-out ones, and the last that the run is too modest.
_STARTS = ((0.25, 1.0, 0.6), (0.55, 1.0, 1.0), (0.2, 0.2, 1.0))


@dataclass(frozen=True)
class RiskBound(ABC):
    """What users read as the promise."""

    kind: ClassVar[str]
    images: int
    thresholds: Array  # confidences, falling to 0
    coverage: Array  # the share of images expected at or above each threshold
    errors: Array  # the share of those answers expected to be wrong
    bounds: Array  # an upper confidence bound on that share

    @abstractmethod
    def level(self, max_error: float) -> int | None:
        """The position of the lowest threshold that keeps `max_error`, if any does."""

    def threshold(self, max_error: float) -> float:
        level = self.level(max_error)
        return math.inf if level is None else float(self.thresholds[level])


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
    """

    kind = "certified"
    counts: Array  # the sample's answers at or above each threshold
    wrong: Array

    def level(self, max_error: float) -> int | None:
        evidence, passed, share = log_e_value(self.wrong, self.counts, max_error), None, 0.0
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


def hedged_errors(pilot: RiskBound, max_error: float) -> Array:
    return np.minimum(pilot.errors + _HEDGE * max_error, 1)


def starts(pilot: RiskBound, max_error: float) -> Array:
    """Each threshold's own share of DELTA. The best coverage is that at which the evidence grows fastest."""
    shares, multiples, parts = np.transpose(_STARTS)
    errors = np.minimum(np.outer(multiples, pilot.errors) + _HEDGE * max_error, max_error)
    growth = pilot.coverage * (rel_entr(errors, max_error) + rel_entr(1 - errors, 1 - max_error))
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
    return np.where(wrong < count, betaincinv(wrong + 1, np.maximum(count - wrong, 1e-9), 1 - DELTA), 1.0)
