import numpy as np

from dubio._stats import novelty as novelty_module
from dubio._stats.novelty import Novelty

CENTRES = 2 * np.random.default_rng(0).normal(size=(4, 32))


def features(labels, seed):
    return CENTRES[labels] + np.random.default_rng(seed).normal(size=(len(labels), 32))


def fit(known, labels, groups=None):
    groups = np.arange(len(labels)) if groups is None else groups
    return Novelty.fit(known, labels, groups, np.ones(len(labels), bool), np.random.default_rng(0))


def test_a_new_class_is_unfamiliar_and_ordinary_images_are_not():
    labels = np.arange(1500) % 3
    novelty = fit(features(labels, 1), labels)
    assert 0 < novelty.unfamiliar(features(labels, 2)).mean() <= 0.02
    assert novelty.unfamiliar(features(np.full(200, 3), 3)).mean() > 0.95


def test_copies_in_training_do_not_make_ordinary_images_unfamiliar():
    labels = np.arange(500) % 3
    novelty = fit(np.tile(features(labels, 1), (4, 1)), np.tile(labels, 4), groups=np.tile(np.arange(500), 4))
    assert novelty.unfamiliar(features(labels, 2)).mean() <= 0.03


def test_a_rare_class_keeps_references(monkeypatch):
    monkeypatch.setattr(novelty_module, "MAX_REFERENCES", 200)
    labels = np.append(np.arange(3000) % 2, np.full(20, 2))
    assert fit(features(labels, 1), labels).unfamiliar(features(np.full(100, 2), 2)).mean() < 0.1


def test_too_few_images_call_nothing_unfamiliar():
    labels = np.arange(20) % 2
    assert not fit(features(labels, 1), labels).unfamiliar(features(np.full(50, 3), 2)).any()
