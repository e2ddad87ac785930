"""Tests of an error rate that stay valid however often they are repeated on a growing sample."""

import numpy as np
from scipy.special import betainc, betaln, logsumexp

from dubio._arrays import Array

_HALVINGS = 40
_HIGHER_ODDS = 1 + 2.0 ** np.arange(-3, 8)  # the multiples of the accepted odds of an error that a test looks for


def log_e_value(wrong: Array | float, count: Array | float, rate: Array | float) -> Array:
    """The evidence that the error rate is under `rate`, from `wrong` errors among `count` answers.

    The e-value is the likelihood ratio of a lower rate q to `rate`, averaged over q with a density of 1/√q on
    [0, rate] (Robbins, 1970). If the true rate is `rate` or more, it is a supermartingale, so by Ville's inequality it
    ever reaches 1/δ with a chance of at most δ.
    """
    a, b = np.add(wrong, 0.5), np.subtract(count, wrong) + 1
    with np.errstate(divide="ignore"):
        integral = np.log(betainc(a, b, rate)) + betaln(a, b)
    return integral - np.log(2) - a * np.log(rate) - (b - 1) * np.log1p(np.negative(rate))


def anytime_bound(wrong: Array, count: Array, delta: float) -> Array:
    """The lowest rate that the test rejects, which is an upper confidence sequence for the error rate."""
    low, high = np.zeros(np.shape(wrong)), np.ones(np.shape(wrong))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        rejected = log_e_value(wrong, count, middle) >= -np.log(delta)
        low, high = np.where(rejected, low, middle), np.where(rejected, middle, high)
    return high


def log_start_shares(batches: int) -> Array:
    """A test may start at any batch. The j-th gets 1/(j(j + 1)) of the chance to err, and these shares add up to 1."""
    numbers = np.arange(1.0, batches + 1)
    return -np.log(numbers * (numbers + 1))


def log_excess_e_values(wrong: Array, count: Array, rate: float) -> Array:
    """After each batch, the evidence that the error rate has been above `rate` since some batch or other.

    It averages the likelihood ratio over the higher rates and over the batch at which they begin (Shiryaev, 1963), so
    a long record of few errors does not hide a recent rise. It is a supermartingale while the rate is kept.
    """
    steps = _log_ratios(wrong, count, rate)
    totals = steps.cumsum(0)
    starts = np.logaddexp.accumulate(log_start_shares(len(steps))[:, None] - totals + steps)
    return logsumexp(totals + starts, 1) - np.log(len(_HIGHER_ODDS))


def log_excess_since(wrong: Array, count: Array, rate: float) -> Array:
    """For each batch, the evidence that the error rate has been above `rate` from there to the last."""
    return logsumexp(_log_ratios(wrong, count, rate)[::-1].cumsum(0)[::-1], 1) - np.log(len(_HIGHER_ODDS))


def _log_ratios(wrong: Array, count: Array, rate: float) -> Array:
    """[batches, higher rates]"""
    return np.outer(wrong, np.log(_HIGHER_ODDS)) - np.outer(count, np.log1p(rate * (_HIGHER_ODDS - 1)))
