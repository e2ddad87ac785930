import numpy as np
import pytest

from dubio._ood.batches import Reference, groups_of

CENTRES = np.random.default_rng(0).normal(size=(6, 48)).astype(np.float32)


def features(labels, seed):
    return CENTRES[labels] + np.random.default_rng(seed).normal(size=(len(labels), 48)).astype(np.float32)


@pytest.fixture(scope="module")
def reference():
    labels = np.arange(600) % 4
    return Reference.of(features(labels, 1), np.eye(4, dtype=np.float32)[labels], np.arange(600))


def test_ordinary_batches_have_no_cluster_and_few_novel_images(reference):
    found = [reference.beside(features(np.arange(150) % 4, seed)) for seed in range(2, 12)]
    assert not any(each.has_new_cluster() for each in found)
    assert np.mean([each.novel() for each in found]) < 0.04
    assert max(each.style for each in found) < 0.1


def test_a_new_class_is_a_cluster_of_novel_images(reference):
    found = reference.beside(features(np.append(np.arange(270) % 4, np.full(30, 4)), 2))
    assert found.has_new_cluster()
    assert found.novel()[270:].mean() > 0.9


def test_a_style_that_all_classes_share_is_measured(reference):
    assert reference.beside(features(np.arange(300) % 4, 2) + 0.5 * CENTRES[5]).style > 0.3


def test_one_image_can_be_compared(reference):
    found = reference.beside(features([0], 2))
    assert (found.novel().shape, found.has_new_cluster()) == ((1,), False)


def test_groups_are_numbered_from_the_largest():
    labels = np.repeat([4, 5], [8, 14])
    assert groups_of(features(labels, 3)).tolist() == [2] * 8 + [1] * 14
