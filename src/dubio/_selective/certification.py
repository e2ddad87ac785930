"""A finite-sample bound on the error among answers, from a random sample with checked labels."""

import math
from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array, pick
from dubio._noise.calibration import Calibration
from dubio._selective.risk import (
    DELTA,
    LABEL_ONLY,
    CertifiedRisk,
    PredictionSets,
    levels,
    sums_above,
    upper_bound,
)
from dubio._tta.views import DrawnViews, ViewPlan
from dubio._tta.voting import Answers, answer

_FEWEST_TO_REFIT, _REFIT_SHARE = 400, 0.25


@dataclass(frozen=True)
class Pilot:
    """Thresholds to try, and what to expect at each. It must not depend on the sample that certifies them."""

    thresholds: Array
    coverage: Array
    errors: Array

    @classmethod
    def of(cls, confidence: Array) -> "Pilot":
        thresholds = levels(confidence)
        counts = sums_above(confidence, thresholds, np.ones_like(confidence))
        return cls(thresholds, counts / len(confidence), sums_above(confidence, thresholds, 1 - confidence) / counts)


def certify_sample(
    drawn: DrawnViews,
    familiar: Array,
    labels: Array,
    plan: ViewPlan,
    calibration: Calibration,
    pilot: Pilot,
    seed: int,
) -> tuple[Calibration, CertifiedRisk, PredictionSets]:
    """Certify on a random sample with true `labels`. A part of a large sample refits the temperature instead."""
    refits = np.zeros(len(labels), bool)
    if len(labels) >= _FEWEST_TO_REFIT:
        refits[np.random.default_rng(seed).permutation(len(labels))[: int(_REFIT_SHARE * len(labels))]] = True
        calibration = calibration.temperature_scaled(drawn.logits[refits], labels[refits])
        pilot = Pilot.of(answer(drawn.take(refits), plan, calibration).confidence)
    answers = answer(drawn.take(~refits), plan, calibration)
    return calibration, *_certify(answers, familiar[~refits], labels[~refits], pilot)


def _certify(answers: Answers, familiar: Array, labels: Array, pilot: Pilot) -> tuple[CertifiedRisk, PredictionSets]:
    """Unfamiliar images are never answered, as in deployment."""
    wrong = answers.labels != labels
    counts = sums_above(answers.confidence, pilot.thresholds, familiar)
    bounds = upper_bound(sums_above(answers.confidence, pilot.thresholds, familiar & wrong), counts)
    # Split conformal prediction: the r-th lowest score of n misses a new image with chance at most r/(n + 1).
    cutoffs = np.append(np.sort(pick(answers.probabilities, labels)[wrong]), LABEL_ONLY)
    misses = np.arange(1, len(cutoffs) + 1) / (len(labels) + 1)
    return CertifiedRisk(len(labels), pilot.thresholds, pilot.coverage, pilot.errors, bounds), PredictionSets(
        cutoffs, misses
    )


def images_needed(max_error: float, error: float = 0.0) -> int:
    """The fewest answers that back `max_error` if the share `error` of them, which must be lower, is wrong."""
    count = math.ceil(math.log(DELTA) / math.log1p(-max_error))
    while upper_bound(np.array(error * count), np.array(count)) > max_error:
        count = math.ceil(count * 1.05)
    return count


def sample_needed(
    drawn: DrawnViews, familiar: Array, labels: Array, plan: ViewPlan, calibration: Calibration, max_error: float
) -> int | None:
    """Roughly how large a sample would certify what this one could not. None if its errors leave no hope."""
    answers = answer(drawn, plan, calibration)
    thresholds = levels(answers.confidence)
    counts = sums_above(answers.confidence, thresholds, familiar)
    errors = (sums_above(answers.confidence, thresholds, familiar & (answers.labels != labels)) + 0.5) / (counts + 1)
    hopeful = errors < 0.9 * max_error
    if not hopeful.any():
        return None
    pairs = zip(errors[hopeful], counts[hopeful] / len(labels), strict=True)
    needed = min(images_needed(max_error, error) / answered for error, answered in pairs)
    # The best threshold in hindsight flatters, and a part of the sample goes to the temperature.
    return 10 * math.ceil(max(needed, len(labels)) / (1 - _REFIT_SHARE) / 10)
