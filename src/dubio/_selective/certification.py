"""An anytime-valid bound on the error among answers and on misses, from a random sample with checked labels."""

import math
from dataclasses import replace

import numpy as np
import scipy  # It loads `stats` on first use, and predicting has no need of it.

from dubio._arrays import TINY, Array, pick
from dubio._noise.binomial import interval
from dubio._noise.spot_checks import Interval
from dubio._noise.truth import NO_LABEL
from dubio._selective.risk import (
    CLEAR,
    DELTA,
    LABEL_ONLY,
    CertifiedRisk,
    PredictionSets,
    RiskBound,
    Rule,
    hedged,
    starts,
    upper_bound,
)
from dubio._selective.sequential import anytime_bound, log_e_value
from dubio._tta.voting import Answers

_MORE_ANSWERS = np.unique(np.geomspace(1, 200_000, 400).round())[:, None]
_MOST_FORECAST = 10_000_000
_MOST_UNLABELLED = 0.05  # of a sample whose accuracy is still worth stating


def certify(pilot: RiskBound, answers: Answers, familiar: Array, labels: Array, absent: int = 0) -> CertifiedRisk:
    """Count the answers and the errors at each of the `pilot`'s thresholds, which must not depend on this sample.

    Unfamiliar images are never answered, as in deployment. An answer to an image with `NO_LABEL` counts as wrong, so
    the bound holds whichever images were left unchecked. An `absent` image was drawn and cannot be looked at. It may
    have had the surest wrong answer, so it counts as one at every threshold.

    In the same way, an image without a label counts as one of a limited class exactly where that makes it a miss.
    """
    counts = absent + pilot.sums(answers, familiar)
    wrong = absent + pilot.sums(answers, familiar & (answers.labels != labels))
    bounds, checked = anytime_bound(wrong, counts, DELTA), int(np.sum(labels != NO_LABEL))
    if limits := pilot.limits:
        members, elsewhere = labels[:, None] == limits.classes, answers.labels[:, None] != limits.classes
        known, unknown = (
            np.column_stack([pilot.sums(answers, familiar & column) for column in (elsewhere & each).T])
            for each in (members, labels[:, None] == NO_LABEL)
        )
        limits = replace(limits, missed=known + unknown + absent, members=members.sum(0) + unknown + absent)
    return CertifiedRisk(checked, pilot.thresholds, pilot.coverage, pilot.errors, bounds, counts, wrong, limits=limits)


def conformal_sets(answers: Answers, labels: Array) -> PredictionSets:
    """Split conformal prediction, which holds for all but DELTA of samples as the promise does (Vovk, 2012).

    The share of images that the r-th lowest score of n misses follows Beta(r, n - r + 1). This is its upper quantile.
    """
    cutoffs = np.append(np.sort(pick(answers.probabilities, labels)[answers.labels != labels]), LABEL_ONLY)
    return PredictionSets(cutoffs, upper_bound(np.arange(len(cutoffs)), np.array(len(labels))))


def refutes(wrong: float, answers: int, max_error: float) -> bool:
    """Whether so many wrong answers are clear evidence of an error rate above `max_error`."""
    return bool(scipy.stats.binom.sf(wrong - 1, answers, max_error) < CLEAR)


def measured_accuracy(answers: Answers, labels: Array, absent: int = 0) -> Interval | None:
    """Clopper and Pearson's interval. Its ends take the images without a label as all wrong, and as all right."""
    count, right = len(labels) + absent, int(np.sum(answers.labels == labels))
    unknown = int(np.sum(labels == NO_LABEL)) + absent
    if unknown > _MOST_UNLABELLED * count:
        return None
    return Interval((right + unknown / 2) / count, *interval(right, right + unknown, count, DELTA / 2))


def asking_threshold(pilot: RiskBound, max_error: float) -> float:
    """The confidence under which no answer is expected to be certified, so that checking such images is wasted."""
    return _asking_rule(pilot, max_error).threshold


def _asking_rule(pilot: RiskBound, max_error: float) -> Rule:
    """It accepts every answer that a certificate can be hoped for.

    A certificate needs rates well under the accepted ones, which leaves room for a pilot that is too modest.
    """
    rates, expected, _ = pilot.promises(max_error)
    last = np.flatnonzero((expected <= rates).all(1) | (starts(pilot, max_error) > 0)).max()
    return replace(pilot.rule_at(last), threshold=float(pilot.thresholds[: last + 1].min()))


def worth_checking(pilot: RiskBound, max_error: float, answers: Answers, familiar: Array) -> Array:
    """The images that could be answered, and those that are likelier than most to be of a limited class.

    Each of that class's images that is rightly withheld is evidence for its limit. The answers cannot be thinned out
    in favour of that class, as a miss may hide in any of them.
    """
    asked = familiar & _asking_rule(pilot, max_error).accepts(answers)
    if limits := pilot.limits:
        asked |= (answers.probabilities[:, limits.classes] >= limits.shares).any(1)
    return asked


def checks_expected(pilot: RiskBound, max_error: float) -> int | None:
    """How many checks would certify the promise if the pilot's errors were exact. None if no number would.

    With limits on misses it counts every drawn image, as the pilot does not say how many will be skipped.
    """
    asked = 1 if pilot.limits else pilot.coverage[pilot.thresholds >= asking_threshold(pilot, max_error)][-1]
    _, expected, shares = pilot.promises(max_error)
    return _rounded(asked * _images_to_add(pilot, 0 * expected, 0 * expected, expected, shares, max_error))


def checks_needed(risk: CertifiedRisk, max_error: float, chance: float) -> int | None:
    """The number of checks in all that has about this `chance` to certify the promise. None if no number has.

    It takes each rate at that quantile of its posterior. The pilot's rate is a weak prior, worth one error.
    """
    (rates, expected, shares), (wrong, counts) = risk.promises(max_error), risk.tallies()
    errors = scipy.stats.beta.ppf(chance, wrong + 1, counts - wrong + 1 / hedged(expected, rates))
    shares = (counts + shares) / (risk.images + 1)
    return _rounded(risk.images + _images_to_add(risk, wrong, counts, errors, shares, max_error))


def _images_to_add(
    pilot: RiskBound, wrong: Array, counts: Array, errors: Array, counted: Array, max_error: float
) -> float:
    """The arrays are [levels, promises]. `counted` is the share of images that each promise is about."""
    shares, rates, fewest = starts(pilot, max_error), pilot.promises(max_error)[0], math.inf
    for start in np.flatnonzero(shares):
        evidence = log_e_value(wrong[start] + errors[start] * _MORE_ANSWERS, counts[start] + _MORE_ANSWERS, rates)
        enough = np.where(evidence >= -np.log(DELTA * shares[start]), _MORE_ANSWERS, math.inf).min(0)
        fewest = min(fewest, (enough / counted[start].clip(TINY)).max())
    return fewest


def _rounded(count: float) -> int | None:
    """Up, to two digits or to a multiple of ten."""
    if count > _MOST_FORECAST:
        return None
    unit = max(10, 10 ** (len(str(int(count))) - 2))
    return unit * math.ceil(count / unit)
