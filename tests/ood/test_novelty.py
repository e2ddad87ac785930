import numpy as np
import pytest
from scipy.stats import multivariate_normal

from dubio._data.blank import blank_threshold, contrast
from dubio._head_cache import HeadCache
from dubio._ood import ClassSupport, Density, neighbours

CENTRES = 2 * np.random.default_rng(0).normal(size=(4, 32))


def features(labels, seed):
    return CENTRES[labels] + np.random.default_rng(seed).normal(size=(len(labels), 32))


def fit(known, labels, groups=None, kind=ClassSupport):
    groups = np.arange(len(labels)) if groups is None else groups
    return kind.fit(known, labels, groups, np.ones(len(labels), bool), np.random.default_rng(0))


@pytest.mark.parametrize("kind", [ClassSupport, Density])
def test_a_new_class_is_unfamiliar_and_ordinary_images_are_not(kind):
    labels = np.arange(1500) % 3
    novelty = fit(features(labels, 1), labels, kind=kind)
    assert 0 < novelty.unfamiliar(features(labels, 2)).mean() <= 0.02
    assert novelty.unfamiliar(features(np.full(200, 3), 3)).mean() > 0.95


def test_copies_in_training_do_not_make_ordinary_images_unfamiliar():
    labels = np.arange(500) % 3
    novelty = fit(np.tile(features(labels, 1), (4, 1)), np.tile(labels, 4), groups=np.tile(np.arange(500), 4))
    assert novelty.unfamiliar(features(labels, 2)).mean() <= 0.03


def test_a_rare_class_keeps_references(monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_REFERENCES", 200)
    labels = np.append(np.arange(3000) % 2, np.full(20, 2))
    assert fit(features(labels, 1), labels).unfamiliar(features(np.full(100, 2), 2)).mean() < 0.1


@pytest.mark.parametrize("kind", [ClassSupport, Density])
def test_too_few_images_call_nothing_unfamiliar(kind):
    labels = np.arange(20) % 2
    assert not fit(features(labels, 1), labels, kind=kind).unfamiliar(features(np.full(50, 3), 2)).any()


def test_the_density_is_that_of_a_gaussian_for_each_class():
    labels = np.arange(3000) % 3
    known, new = features(labels, 1), features(np.arange(20) % 4, 2)
    ridge = 1e-3 * known.var(0).mean() * np.eye(32)
    parts = [
        multivariate_normal(known[labels == k].mean(0), np.cov(known[labels == k].T, bias=True) + ridge).logpdf(new)
        for k in range(3)
    ]
    expected = np.logaddexp.reduce(parts) - np.log(3) + 16 * np.log(2 * np.pi)
    assert Density._of(known, labels).scores(new) == pytest.approx(expected, rel=1e-3)


def test_a_new_class_between_known_ones_is_unfamiliar():
    labels = np.arange(1500) % 4
    between = CENTRES.mean(0) + np.random.default_rng(3).normal(size=(200, 32))
    assert fit(features(labels, 1), labels).unfamiliar(between).mean() > 0.95


def test_both_tests_follow_their_literal_formulas():
    labels = np.arange(60) % 3
    known, new = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (features(labels, 1), CENTRES))
    directions = [(each - known.mean(0)) / np.linalg.norm(each - known.mean(0)) for each in [*known, *new]]
    kernel = np.array([[np.exp(3 * (one @ other - 1)) for other in directions[:60]] for one in directions])
    support = (kernel[60:] @ np.linalg.solve(kernel[:60] + np.eye(60), np.eye(3)[labels])).max(1)
    nearness = [-np.sort(np.square(known - each).sum(1))[:5].mean() for each in new]
    assert fit(known, labels)._tests(new) == pytest.approx(np.column_stack([nearness, support]), abs=2e-3)


def test_sensor_noise_is_blank_and_a_small_mark_is_not():
    noisy = np.random.default_rng(0).normal(128, 4, (224, 224, 3)).astype(np.uint8)
    marked = np.full((224, 224, 3), 255, np.uint8)
    marked[100:104, 100:104] = 0
    threshold = blank_threshold(np.full(10, 200.0), np.arange(10) % 2)
    assert contrast(noisy) < threshold < contrast(marked)


def test_nothing_is_blank_where_plain_images_are_a_class():
    assert blank_threshold(np.repeat([200.0, 0], [20, 5]), np.repeat([0, 1], [20, 5])) == 0
    assert blank_threshold(np.repeat([200.0, 0], [20, 1]), np.repeat([0, 1], [20, 1])) == 8


def test_a_cache_serves_other_labels_but_not_other_images():
    labels, cache, groups, probes = np.arange(300) % 3, HeadCache(), np.arange(300), np.ones(300, bool)
    known, changed, new = features(labels, 1), np.where(groups < 30, 0, labels), features(np.arange(20) % 4, 2)
    first, again, other = (
        ClassSupport.fit(*each, groups, probes, np.random.default_rng(0), cache)
        for each in ((known, labels), (known, changed), (known + 1, changed))
    )
    assert again.references is first.references is not other.references
    assert again.scores(new) == pytest.approx(fit(known, changed).scores(new), abs=1e-3)
