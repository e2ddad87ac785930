"""An anytime-valid bound on the error among answers, from a random sample with checked labels."""

import math

import numpy as np
from scipy.stats import beta, binom

from dubio._arrays import Array, pick
from dubio._noise.spot_checks import Interval
from dubio._noise.truth import NO_LABEL
from dubio._selective.risk import (
    DELTA,
    LABEL_ONLY,
    CertifiedRisk,
    PredictionSets,
    RiskBound,
    hedged_errors,
    starts,
    sums_above,
    upper_bound,
)
from dubio._selective.sequential import anytime_bound, log_e_value
from dubio._tta.voting import Answers

_CLEAR = 0.01  # the chance that a promise which holds is called refuted
_MORE_ANSWERS = np.unique(np.geomspace(1, 200_000, 400).round())
_MOST_UNLABELLED = 0.05  # of a sample whose accuracy is still worth stating


def certify(pilot: RiskBound, answers: Answers, familiar: Array, labels: Array, absent: int = 0) -> CertifiedRisk:
    """Count the answers and the errors at each of the `pilot`'s thresholds, which must not depend on this sample.

    Unfamiliar images are never answered, as in deployment. An answer to an image with `NO_LABEL` counts as wrong, so
    the bound holds whichever images were left unchecked. An `absent` image was drawn and cannot be looked at. It may
    have had the surest wrong answer, so it counts as one at every threshold.
    """
    counts = absent + sums_above(answers.confidence, pilot.thresholds, familiar)
    wrong = absent + sums_above(answers.confidence, pilot.thresholds, familiar & (answers.labels != labels))
    bounds, checked = anytime_bound(wrong, counts, DELTA), int(np.sum(labels != NO_LABEL))
    return CertifiedRisk(checked, pilot.thresholds, pilot.coverage, pilot.errors, bounds, counts, wrong)


def conformal_sets(answers: Answers, labels: Array) -> PredictionSets:
    """Split conformal prediction, which holds for all but DELTA of samples as the promise does (Vovk, 2012).

    The share of images that the r-th lowest score of n misses follows Beta(r, n - r + 1). This is its upper quantile.
    """
    cutoffs = np.append(np.sort(pick(answers.probabilities, labels)[answers.labels != labels]), LABEL_ONLY)
    return PredictionSets(cutoffs, upper_bound(np.arange(len(cutoffs)), np.array(len(labels))))


def refutes(wrong: int, answers: int, max_error: float) -> bool:
    """Whether so many wrong answers are clear evidence of an error rate above `max_error`."""
    return bool(binom.sf(wrong - 1, answers, max_error) < _CLEAR)


def measured_accuracy(answers: Answers, labels: Array, absent: int = 0) -> Interval | None:
    """Clopper and Pearson's interval. Its ends take the images without a label as all wrong, and as all right."""
    count, right = len(labels) + absent, int(np.sum(answers.labels == labels))
    unknown = int(np.sum(labels == NO_LABEL)) + absent
    if unknown > _MOST_UNLABELLED * count:
        return None
    most = right + unknown
    low = beta.ppf(DELTA / 2, right, count - right + 1) if right else 0.0
    high = beta.ppf(1 - DELTA / 2, most + 1, count - most) if most < count else 1.0
    return Interval((right + unknown / 2) / count, float(low), float(high))


def asking_threshold(pilot: RiskBound, max_error: float) -> float:
    """The confidence under which no answer is expected to be certified, so that checking such images is wasted.

    A certificate needs an error well under `max_error`, which leaves room for a pilot that is too modest.
    """
    hopeful = np.flatnonzero(pilot.errors <= max_error)
    return float(pilot.thresholds[max(hopeful.max(initial=0), *np.flatnonzero(starts(pilot, max_error)))])


def checks_expected(pilot: RiskBound, max_error: float) -> int | None:
    """How many checks would certify `max_error` if the pilot's errors were exact. None if no number would."""
    asked = pilot.coverage[pilot.thresholds >= asking_threshold(pilot, max_error)][-1]
    none = np.zeros(len(pilot.thresholds))
    return _rounded(asked * _images_to_add(pilot, none, none, pilot.errors, pilot.coverage, max_error))


def checks_needed(risk: CertifiedRisk, max_error: float, chance: float) -> int | None:
    """The number of checks in all that has about this `chance` to certify `max_error`. None if no number has.

    It takes each threshold's error rate at that quantile of its posterior. The pilot's rate is a weak prior, worth
    one error.
    """
    errors = beta.ppf(chance, risk.wrong + 1, risk.counts - risk.wrong + 1 / hedged_errors(risk, max_error))
    answered = (risk.counts + risk.coverage) / (risk.images + 1)
    return _rounded(risk.images + _images_to_add(risk, risk.wrong, risk.counts, errors, answered, max_error))


def _images_to_add(
    pilot: RiskBound, wrong: Array, counts: Array, errors: Array, answered: Array, max_error: float
) -> float:
    shares, fewest = starts(pilot, max_error), math.inf
    for start in np.flatnonzero(shares):
        evidence = log_e_value(wrong[start] + errors[start] * _MORE_ANSWERS, counts[start] + _MORE_ANSWERS, max_error)
        enough = _MORE_ANSWERS[evidence >= -np.log(DELTA * shares[start])]
        fewest = min(fewest, enough.min(initial=math.inf) / answered[start])
    return fewest


def _rounded(count: float) -> int | None:
    """Up, to two digits or to a multiple of ten."""
    if math.isinf(count):
        return None
    unit = max(10, 10 ** (len(str(int(count))) - 2))
    return unit * math.ceil(count / unit)
