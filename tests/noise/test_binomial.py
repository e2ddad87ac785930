import pytest
from scipy.stats import binomtest

from dubio._noise.binomial import interval


@pytest.mark.parametrize(("hits", "trials"), [(0, 1), (1, 1), (0, 40), (3, 80), (79, 80), (80, 80), (5000, 10**6)])
def test_the_interval_is_the_exact_one(hits, trials):
    assert interval(hits, hits, trials, 0.025) == pytest.approx(tuple(binomtest(hits, trials).proportion_ci(0.95)))


def test_unknown_outcomes_count_against_both_ends():
    assert interval(3, 9, 80, 0.025) == (interval(3, 3, 80, 0.025)[0], interval(9, 9, 80, 0.025)[1])
