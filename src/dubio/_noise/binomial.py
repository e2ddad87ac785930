"""Clopper and Pearson's bounds on a rate. The counts need not be whole, as with an effective sample size."""

import numpy as np
from scipy.special import betaincinv

from dubio._arrays import TINY, Array


def upper_bounds(hits: Array | float, trials: Array | float, tail: float) -> Array:
    """The true rate lies above such a bound with a chance of at most `tail`."""
    return np.where(hits < trials, betaincinv(hits + 1, np.maximum(trials - hits, TINY), 1 - tail), 1.0)


def interval(fewest: float, most: float, trials: float, tail: float) -> tuple[float, float]:
    """The lower bound for the `fewest` hits that there may have been, and the upper bound for the `most`."""
    return 1 - float(upper_bounds(trials - fewest, trials, tail)), float(upper_bounds(most, trials, tail))
