import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dubio._data.splits import assign_folds

pytestmark = pytest.mark.filterwarnings("error")


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 12)), min_size=1), st.integers(2, 6))
def test_groups_stay_whole_and_no_fold_is_needlessly_empty(images, folds):
    labels, groups = np.array(images).T
    assigned = assign_folds(labels, groups, folds, seed=0)
    assert len(set(zip(groups, assigned, strict=True))) == len(set(groups))
    assert set(assigned) == set(range(min(folds, len(set(groups)))))


@pytest.mark.parametrize("sizes", [[95, 5], [9, 1], [1] * 10, [500] * 200])
def test_each_class_and_the_total_are_spread_evenly(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    counts = np.zeros((len(sizes), 5), dtype=int)
    np.add.at(counts, (labels, assign_folds(labels, np.arange(len(labels)), 5, seed=0)), 1)
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(0)) <= 1


def test_the_groups_of_a_rare_class_go_to_different_folds():
    labels, groups = np.repeat([0, 1], [90, 10]), np.arange(100) // 2
    assert set(assign_folds(labels, groups, 5, seed=0)[labels == 1]) == set(range(5))


def test_the_seed_decides():
    first, again, other = (assign_folds(np.arange(40) % 2, np.arange(40), 5, seed).tolist() for seed in (0, 0, 1))
    assert first == again != other
