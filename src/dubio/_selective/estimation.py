"""The selective risk against the true classes, estimated from labels that may be wrong."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, ndtri

from dubio._arrays import TINY, Array, pick
from dubio._noise import spot_checks
from dubio._noise.labels import design_effect
from dubio._noise.model import Evidence, wrong_log_odds
from dubio._noise.spot_checks import Interval
from dubio._selective.risk import DELTA, LABEL_ONLY, EstimatedRisk, PredictionSets, levels, sums_above, upper_bound
from dubio._tta.voting import Answers

_CUTOFFS = np.append(np.geomspace(1e-5, 0.5, 60), LABEL_ONLY)
# Among the answers above one threshold, the odds of an error may differ from the calibration's by a shift. These are
# the shifts that are tried, and the standard deviation of their prior.
_SHIFTS, _SHIFT_PRIOR = np.linspace(-6, 6, 49), 1.5
# A posterior knows only the mistakes that checks have pointed to, so its expected errors are raised by this share.
_POSTERIOR_OPTIMISM = 0.2


class Account(NamedTuple):
    """The chance [images, classes] of each true class in one of the noise model's scenarios."""

    prior: Array  # from the image alone
    posterior: Array  # with its labels


def accounts_of(logits: Array, evidence: Evidence) -> list[Account]:
    priors = (evidence.calibration_in(each, logits).probabilities(logits) for each in range(len(evidence.likelihoods)))
    return [Account(prior, evidence.posterior(prior, scenario)) for scenario, prior in enumerate(priors)]


def taught_bound(rates: Array, sizes: Array) -> Array:
    """For rates from a posterior that checks have corrected. One failure is added for the sample's size."""
    return (1 + _POSTERIOR_OPTIMISM) * (rates * sizes + 1) / (sizes + 2)


def estimate_errors(
    logits: Array,
    evidence: Evidence,
    answers: Answers,
    class_weights: Array | None = None,
    accounts: list[Account] | None = None,
) -> tuple[EstimatedRisk, PredictionSets, Interval]:
    """Before checks, each bound is that of the noise model's least favourable scenario, plus a margin for the sample's
    size. As checks come in, it moves to the error that the corrected posterior expects, with one wrong answer added.

    With `class_weights`, the accuracy is weighted by them, and the risk is bounded both with and without them.
    A caller that has the `accounts` saves fitting them again.
    """
    thresholds, classes = levels(answers.confidence), logits.shape[1]
    counts = sums_above(answers.confidence, thresholds, np.ones(len(logits)))
    weightings = [np.ones(classes), *([] if class_weights is None else [class_weights])]
    curves, misses = [], []
    for prior, posterior in accounts or accounts_of(logits, evidence):
        curves.append(
            [_error_curve(prior, posterior, evidence.groups, answers, thresholds, each) for each in weightings]
        )
        misses.append([_miss_rates(posterior * each, answers) for each in weightings])

    errors = np.array([[curve.errors for curve in each] for each in curves])  # [scenarios, weightings, thresholds]
    sizes, dependence = np.array([curve.sizes for curve in curves[0]]), curves[0][0].dependence
    bounds, expected = upper_bound(errors.max(0) * sizes, sizes).max(0), errors[0].max(0)
    missed, estimate = np.max(misses, axis=(0, 1)), 1 - errors[0, -1, -1]
    if (taught := evidence.taught) is not None:
        own, own_sizes = np.stack([_plain_errors(taught, answers, thresholds, each) for each in weightings], 1)
        own_bounds = taught_bound(own, own_sizes / dependence).max(0)
        own_missed = np.max([_miss_rates(taught * each, answers) for each in weightings], axis=0)
        bounds, expected, missed = (
            evidence.toward_taught(before, after)
            for before, after in ((bounds, own_bounds), (expected, own.max(0)), (missed, own_missed))
        )
        estimate = 1 - own[-1, -1]

    accuracy = Interval(float(estimate))
    if evidence.certain:
        accuracy = Interval(float(estimate), *_wilson(estimate, sizes[-1, -1]).clip(0, 1).tolist())
    elif beliefs := evidence.beliefs:
        known = beliefs.without_spot_checks, evidence.labels, weightings[-1]
        accuracy = spot_checks.accuracy(float(estimate), answers.labels, *known)
    # Errors that the spot checks prove and the model does not expect may lie among its surest answers too.
    unexpected = max(0, estimate - accuracy.estimate)
    expected, bounds, missed = ((each + unexpected).clip(0, 1) for each in (expected, bounds, missed))
    risk = EstimatedRisk(len(logits), thresholds, counts / len(logits), expected, bounds)
    independent = len(logits) / dependence
    margin = ndtri(1 - DELTA) * np.sqrt(missed * (1 - missed) / independent) + 1 / (independent + 1)
    return risk, PredictionSets(_CUTOFFS, missed + margin), accuracy


def _plain_errors(truth: Array, answers: Answers, thresholds: Array, weights: Array) -> Array:
    """[2, thresholds]: the error that the chances `truth` imply, and the effective number of answers."""
    mass = truth @ weights
    terms = mass - pick(truth, answers.labels) * weights[answers.labels], mass, mass**2
    wrong, total, squares = (sums_above(answers.confidence, thresholds, each) for each in terms)
    return np.stack([(wrong / total).clip(0, 1), total**2 / squares])


@dataclass(frozen=True)
class _ErrorCurve:
    errors: Array  # [thresholds]
    sizes: Array  # [thresholds]; how many independent, checked answers would be as informative
    dependence: float


def _error_curve(
    prior: Array, posterior: Array, groups: Array, answers: Answers, thresholds: Array, weights: Array
) -> _ErrorCurve:
    """The error at each threshold, once the calibration has been shifted to fit the labels of those answers alone.

    The posterior by itself would trust the calibration just where a promise needs it checked: on the surest answers.
    """
    log_odds = [wrong_log_odds(each, answers.labels) for each in (prior, posterior)]
    is_certain = np.count_nonzero(posterior, axis=1) == 1
    if_right = weights[answers.labels]
    others = posterior * (np.arange(len(weights)) != answers.labels[:, None]) + TINY**2
    if_wrong = others @ weights / others.sum(1)

    level = np.searchsorted(-thresholds, -answers.confidence)
    by_level = sparse.csr_array((np.ones(len(level)), (level, np.arange(len(level)))), (len(thresholds), len(level)))

    def sums(term: Array) -> Array:
        """From [images, shifts] to [shifts, thresholds]: the sum over the images at or above each threshold."""
        return (by_level @ term).cumsum(0).T

    before, after = (1 / (1 + np.outer(np.exp(-each), np.exp(-_SHIFTS))) for each in log_odds)
    after[is_certain] = log_odds[1][is_certain, None] > 0
    wrong = after * if_wrong[:, None]
    mass = wrong + (1 - after) * if_right[:, None]
    terms = after - before, before * (1 - before), after * (1 - after), wrong, mass, wrong**2, wrong * mass, mass**2
    table = np.stack([sums(term) for term in terms], 1)  # [shifts, terms, thresholds]
    dependence = design_effect(expit(log_odds[1]), groups)
    slopes = table[:, 0] / dependence - _SHIFTS[:, None] / _SHIFT_PRIOR**2
    # The likeliest shift is where the log-posterior's slope falls through 0. Of several such, the highest is cautious.
    last = (len(_SHIFTS) - 1 - (slopes[::-1] > 0).argmax(0)).clip(max=len(_SHIFTS) - 2) * (slopes > 0).any(0)
    columns = np.arange(len(thresholds))
    share = (slopes[last, columns] / np.maximum(slopes[last, columns] - slopes[last + 1, columns], TINY)).clip(0, 1)
    fitted = table[last, :, columns].T * (1 - share) + table[last + 1, :, columns].T * share
    _, spread_before, spread_after, wrong, mass, wrong_squares, products, mass_squares = fitted

    errors = wrong / mass
    # The variance of the ratio, and what is added by the true classes being unknown and the shift being fitted.
    information = np.maximum(spread_before - spread_after, 0) + dependence / _SHIFT_PRIOR**2
    counts = sums_above(answers.confidence, thresholds, np.ones(len(prior)))
    hidden = (2 * spread_after + spread_after**2 / information) * mass_squares / counts
    variance = (wrong_squares - 2 * errors * products + errors**2 * mass_squares + hidden) / mass**2
    sizes = np.minimum(mass**2 / mass_squares, (errors * (1 - errors) + TINY) / (variance + TINY**2))
    return _ErrorCurve(errors, sizes / dependence, dependence)


def _miss_rates(truth: Array, answers: Answers) -> Array:
    """For each cutoff, the share of `truth` [images, classes] that falls outside the prediction sets."""
    first_cutoff_to_drop = np.searchsorted(_CUTOFFS, answers.probabilities, side="right")
    first_cutoff_to_drop[np.arange(len(truth)), answers.labels] = len(_CUTOFFS)
    missed = np.bincount(first_cutoff_to_drop.ravel(), truth.ravel(), len(_CUTOFFS) + 1)[:-1].cumsum()
    return (missed / truth.sum()).clip(0, 1)


def _wilson(share: float, count: float) -> Array:
    z = ndtri(1 - DELTA / 2)
    half = z * np.sqrt(count * share * (1 - share) + z**2 / 4)
    return (share * count + z**2 / 2 + np.array([-half, half])) / (count + z**2)
