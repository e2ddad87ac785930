import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dubio._data.splits import content_folds, content_keys, stratified_parts

pytestmark = pytest.mark.filterwarnings("error")

DIGESTS = np.array([f"{number:064x}" for number in range(1000)])


@given(st.lists(st.integers(0, 4), min_size=1), st.integers(2, 6), st.integers(0, 50))
def test_groups_stay_whole_and_two_groups_give_two_folds(groups, folds, seed):
    assigned = content_folds(DIGESTS[: len(groups)], np.array(groups), folds, seed)
    assert len(set(zip(groups, assigned, strict=True))) == len(set(groups))
    assert min(2, len(set(groups))) <= len(set(assigned))
    assert set(assigned) <= set(range(folds))


def test_other_groups_and_the_order_of_rows_move_no_image():
    groups, random = np.arange(1000) // 4, np.random.default_rng(0)
    rows = random.permutation(np.flatnonzero(groups % 3))
    renumbered = random.permutation(250)[groups[rows]]
    assert np.array_equal(content_folds(DIGESTS[rows], renumbered, 5, 0), content_folds(DIGESTS, groups, 5, 0)[rows])


@pytest.mark.parametrize("size", [1, 4])
def test_folds_are_about_equal(size):
    sizes = np.bincount(content_folds(DIGESTS, np.arange(1000) // size, 5, seed=0))
    assert sizes == pytest.approx(200, abs=40 * size**0.5)


def test_the_seed_decides():
    first, again, other = (content_folds(DIGESTS[:40], np.arange(40), 5, seed).tolist() for seed in (0, 0, 1))
    assert first == again != other


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 30)), min_size=1, max_size=60), st.booleans())
def test_drawn_parts_keep_groups_whole_and_single_images_are_stratified(images, alone):
    (labels, groups), shares = np.array(images).T, np.array([0.7, 0, 0.3])
    groups = np.arange(len(labels)) if alone else groups
    parts = stratified_parts(labels, groups, content_keys(DIGESTS[: len(labels)], 0), shares)
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    assert 1 not in parts
    for label in range(4 * alone):
        assert np.bincount(parts[labels == label], minlength=3) == pytest.approx(
            shares * (labels == label).sum(), abs=1
        )
