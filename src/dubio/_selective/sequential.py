"""A test of an error rate that stays valid however often it is repeated on a growing sample."""

import numpy as np
from scipy.special import betainc, betaln

from dubio._arrays import Array

_HALVINGS = 40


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
