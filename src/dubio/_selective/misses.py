"""Limits on misses. An image is missed if it gets an `ok` answer of another class than its own.

An answer is withheld while a limited class keeps a probability above its cutoff. By Neyman and Pearson's lemma, no
other rule withholds fewer answers for the same share of misses, if the probabilities are calibrated.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from dubio._arrays import TINY, Array, pick
from dubio._noise.labels import design_effect
from dubio._noise.model import Evidence
from dubio._selective.baseline import Baseline
from dubio._selective.estimation import Account, taught_bound
from dubio._selective.risk import LABEL_ONLY, EstimatedRisk, MissLimits, Rule, sums_above, upper_bound
from dubio._tta.voting import Answers

CUTOFFS = np.array([0, *expit(np.linspace(-12, 0, 121)), LABEL_ONLY])
# A certificate tests rules that are expected to have these multiples of each accepted rate. Those above 1 pass where
# the run is too modest.
_MULTIPLES = np.geomspace(0.02, 5, 120)


@dataclass(frozen=True)
class MissCurves:
    """For every class, the share of its images that each of the `CUTOFFS` misses."""

    expected: Array  # [classes, cutoffs]
    bounds: Array  # [classes, cutoffs]
    shares: Array  # [classes]; of all images


def estimate_misses(accounts: list[Account], evidence: Evidence, answers: Answers) -> MissCurves:
    """As in `estimate_errors`, the bounds start at the least favourable scenario, and checks move them to their own."""
    rates, truth = [_miss_rates(each.posterior, answers) for each in accounts], accounts[0].posterior
    dependence = design_effect(1 - pick(truth, answers.labels), evidence.groups)
    sizes = truth.sum(0)[:, None] / dependence
    expected, bounds = rates[0], upper_bound(np.max(rates, 0) * sizes, sizes)
    if (taught := evidence.taught) is not None:
        own, truth = _miss_rates(taught, answers), taught
        expected = evidence.toward_taught(expected, own)
        bounds = evidence.toward_taught(bounds, taught_bound(own, taught.sum(0)[:, None] / dependence))
    bounds[:, 0] = 0  # Nothing is answered as another class, so nothing is missed.
    return MissCurves(expected.astype(np.float32), bounds.astype(np.float32), truth.mean(0))


def limited_risk(risk: EstimatedRisk, curves: MissCurves, seen: Baseline, rates: Mapping[int, float]) -> EstimatedRisk:
    """The risk among the answers that the limits leave. `rates` has the accepted share of misses, by class."""
    places = _loosest(curves.bounds, rates, 1)
    limits = _limits(curves, rates, np.tile(places, (len(risk.thresholds), 1)))
    return EstimatedRisk(risk.images, risk.thresholds, *_remaining(risk, seen, limits.cutoffs_at(0)), limits=limits)


def rules_to_certify(
    risk: EstimatedRisk, curves: MissCurves, seen: Baseline, rates: Mapping[int, float], max_error: float
) -> EstimatedRisk:
    """Rules from strict to loose, whose threshold and cutoffs relax together. They depend on no sample."""
    places = np.array([_loosest(curves.expected, rates, multiple) for multiple in _MULTIPLES])
    limits, rows = _limits(curves, rates, places), []
    for level, multiple in enumerate(_MULTIPLES):
        coverage, errors, bounds = _remaining(risk, seen, limits.cutoffs_at(level))
        last = np.flatnonzero(errors <= multiple * max_error).max(initial=0)
        rows.append([each[last] for each in (risk.thresholds, coverage, errors, bounds)])
    return EstimatedRisk(risk.images, *np.transpose(rows), limits=limits)


def _miss_rates(truth: Array, answers: Answers) -> Array:
    classes = truth.shape[1]
    first_to_miss = np.searchsorted(CUTOFFS, answers.probabilities, side="right")
    first_to_miss[np.arange(len(truth)), answers.labels] = len(CUTOFFS)
    cells = np.arange(classes) * (len(CUTOFFS) + 1) + first_to_miss
    missed = np.bincount(cells.ravel(), truth.ravel(), classes * (len(CUTOFFS) + 1)).reshape(classes, -1)
    return (missed[:, :-1].cumsum(1) / (truth.sum(0)[:, None] + TINY)).clip(0, 1)


def _loosest(curves: Array, rates: Mapping[int, float], multiple: float) -> Array:
    return np.array([np.flatnonzero(curves[each] <= multiple * rate).max() for each, rate in rates.items()])


def _limits(curves: MissCurves, rates: Mapping[int, float], places: Array) -> MissLimits:
    classes = list(rates)
    expected = curves.expected[classes, places].astype(float)
    return MissLimits(classes, np.array([*rates.values()]), curves.shares[classes], CUTOFFS[places], expected)


def _remaining(risk: EstimatedRisk, seen: Baseline, cutoffs: Mapping[int, float]) -> tuple[Array, Array, Array]:
    """The coverage, errors and bounds at each threshold, scaled by what the cutoffs do to the images that were `seen`.

    The error may rise, as the answers that are withheld need not be the worst.
    """
    answers = seen.answers
    kept, wrong = Rule(0, cutoffs).accepts(answers), 1 - pick(seen.truth, seen.labels) + 1e-6
    terms = np.ones(len(seen)), wrong, kept, kept * wrong
    count, errors, kept_count, kept_errors = (sums_above(answers.confidence, risk.thresholds, each) for each in terms)
    share = (kept_count + TINY) / (count + TINY)
    ratio = (kept_errors + TINY) / (errors + TINY) / share
    margin = (risk.bounds - risk.errors) * np.maximum(ratio, np.sqrt(ratio / share))
    expected = np.where(kept_count, risk.errors * ratio, 1).clip(0, 1)
    return risk.coverage * share, expected, (expected + margin).clip(0, 1)
