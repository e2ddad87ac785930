import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dubio._noise.queue import labelling_order, review_order


@given(st.integers(0, 600), st.floats(0.05, 3), st.integers(0, 99))
def test_every_flag_is_queued_once_and_worst_first(count, shape, seed):
    score = np.random.default_rng(seed).beta(shape / 4, shape, count)
    order, spot_checks = review_order(score, flagged := score > 0.4, 1.5)
    assert len(set(order)) == len(order) >= min(count, 24)
    assert set(np.flatnonzero(flagged)) <= set(order[~spot_checks])
    assert (np.diff(score[order[~spot_checks]]) <= 0).all()
    assert spot_checks.sum() <= len(order) / 9


def test_spot_checks_go_where_the_information_is():
    score = np.repeat([0.99, 0.04, 0.004], [360, 1000, 5000])
    order, spot_checks = review_order(score, score > 0.5, 0.0)
    assert np.flatnonzero(spot_checks).tolist() == list(range(9, 400, 10))
    share = 1000 * 0.04 * 0.96 / (1000 * 0.04 * 0.96 + 5000 * 0.004 * 0.996)
    assert abs(np.sum(score[order[spot_checks]] == 0.04) - 40 * share) <= 1


def test_a_doubtful_image_is_labelled_first_and_its_copy_late():
    first = np.array([0.9, 0.5, 0.5, 0.6, 0.99])
    features = np.eye(5)[[0, 1, 1, 3, 4]]
    assert labelling_order(np.column_stack([first, 1 - first]), features, 9).tolist() == [1, 3, 0, 4, 2]
