import functools
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dubio._head import HeadCache, HeadStart, fit_head, kernel, members
from dubio._head.tuning import best_penalty
from dubio._noise.issues import vote_scores
from dubio._noise.labels import Labels, Shown
from dubio._noise.synthetic import asymmetric_noise, symmetric_noise
from dubio._out_of_fold import NO_FOLD
from dubio._settings import TrainSettings

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def few_landmarks(monkeypatch):
    monkeypatch.setattr(kernel, "MAX_LANDMARKS", 100)


def features_of(true, spread=1.3):
    random = np.random.default_rng(0)
    return (random.normal(size=(60, 24))[true] + random.normal(0, spread, (len(true), 24))).astype(np.float32)


def fit(features, labels, validation=None, start=None, cache=None, **options):
    labels = labels if isinstance(labels, Labels) else Labels.single(labels)
    validation = np.zeros(len(features), bool) if validation is None else validation
    digests, classes = [row.tobytes().hex() for row in features], int(labels.label.max()) + 1
    return fit_head(features, labels, digests, validation, classes, TrainSettings(**options), start=start, cache=cache)


TRUE = np.arange(500) % 4
FEATURES, GIVEN = features_of(TRUE), asymmetric_noise(TRUE, {0: 1, 2: 3}, 0.35, seed=0)


@functools.cache
def usual_fit():
    return fit(FEATURES, GIVEN)


def wrong_share(found, labels):
    return vote_scores(found.beliefs.posterior, labels).mean()


@pytest.mark.parametrize("method", ["uanll", "ce", "mse"])
def test_it_learns_the_true_classes_through_look_alike_mistakes(method):
    found = fit(FEATURES, GIVEN, method=method)
    assert np.mean(found.noise.calibration.logits(found.logits).argmax(1) == TRUE) > 0.93
    assert wrong_share(found, Labels.single(GIVEN)) == pytest.approx(np.mean(GIVEN != TRUE), abs=0.03)


def test_the_variance_is_higher_where_labels_are_often_wrong():
    found = fit(FEATURES, asymmetric_noise(TRUE, {0: 1}, 0.4, seed=0))
    log_variance = found.head.rows(FEATURES, found.folds)[:, -1]
    assert log_variance[TRUE == 0].mean() > log_variance[TRUE == 2].mean() + 0.5


def test_the_logits_are_the_heads_and_validation_labels_are_not_learnt():
    validation = np.arange(500) >= 400
    found, other = (fit(FEATURES, labels, validation) for labels in (GIVEN, np.where(validation, 0, GIVEN)))
    assert np.array_equal(found.folds == NO_FOLD, validation)
    assert found.head.rows(FEATURES, found.folds)[:, :4] == pytest.approx(found.logits, abs=1e-3)
    assert np.array_equal(found.head.weight, other.head.weight)


@pytest.mark.parametrize("classes", [4, 50])
def test_random_labels_do_not_leak_into_their_own_logits(classes):
    given = np.random.default_rng(0).permutation(500) % classes
    assert np.mean(fit(FEATURES, given).logits.argmax(1) == given) < (1 + 0.13 * classes**0.5) / classes


def test_a_class_that_is_mostly_held_out_together_is_still_recognised(monkeypatch):
    true, place = np.arange(300) % 30, np.arange(300) // 30
    folds = (true + np.where(place < 5, 0, place % 4 + 1)) % 5  # Half of each class is in one fold.
    monkeypatch.setattr("dubio._head.fit.content_folds", lambda *_: folds)

    def accuracy():
        return np.mean(fit(features_of(true), true).logits.argmax(1) == true)

    weighted = accuracy()
    monkeypatch.setattr(members, "_MOST_IMBALANCE", 0)
    assert weighted > accuracy() + 0.03


def test_the_order_of_rows_changes_nothing():
    order = np.random.default_rng(0).permutation(500)
    assert fit(FEATURES[order], GIVEN[order]).logits == pytest.approx(usual_fit().logits[order], abs=0.02)


@pytest.mark.parametrize(("noise_model", "step"), [(True, 2), (False, 20)])
def test_successive_refits_end_where_a_cold_fit_does(noise_model, step):
    labels, cache = Labels.single(GIVEN), HeadCache()
    first = found = fit(FEATURES, labels, noise_model=noise_model)
    for count in range(step, 61, step):
        labels = replace(labels, checked=np.where(np.arange(500) < count, TRUE, -1))
        found = fit(FEATURES, labels, start=found.start, cache=cache, noise_model=noise_model)
    cold = fit(FEATURES, labels, noise_model=noise_model)
    assert found.tuning is first.tuning
    assert np.array_equal(found.folds, first.folds)
    assert np.abs(found.beliefs.posterior - cold.beliefs.posterior).mean() < 0.005
    assert wrong_share(found, labels) == pytest.approx(wrong_share(cold, labels), abs=0.01)


def test_the_head_learns_from_a_few_checks_what_all_labels_have_wrong():
    cluster = np.arange(500) % 8
    features, true, given = features_of(cluster, 0.8), cluster // 2, np.where(cluster == 1, 1, cluster // 2)
    labels, some = Labels.single(given), np.arange(500) < 40
    review = replace(labels.review, shown=some * Shown.RANDOM, places=np.arange(500))
    before, sampled = fit(features, labels), replace(labels, checked=np.where(some, true, -1), review=review)
    some |= np.isin(np.arange(500), np.argsort(fit(features, sampled).beliefs.posterior.max(1))[:10])
    review = replace(review, shown=np.maximum(review.shown, some * Shown.BY_MODEL))
    after = fit(features, replace(labels, checked=np.where(some, true, -1), review=review))
    accuracies = [np.mean(each.head.rows(features, each.folds)[:, :4].argmax(1) == true) for each in (before, after)]
    assert accuracies[0] < 0.88 < 0.96 < accuracies[1]


def test_a_refit_reuses_the_factorisations_until_an_image_is_dropped(monkeypatch):
    first, made, ridge = fit(FEATURES, GIVEN, cache=(cache := HeadCache())), [], members.Ridge
    monkeypatch.setattr(members, "Ridge", lambda *arguments: made.append(1) or ridge(*arguments))
    fit(FEATURES, GIVEN, start=first.start, cache=cache)
    assert not made
    fewer = fit(FEATURES[3:], GIVEN[3:], start=first.start, cache=cache)
    assert made
    assert fewer.head.kernel is first.head.kernel
    assert np.array_equal(fewer.folds, first.folds[3:])


@pytest.mark.parametrize(
    ("rows", "given", "options"),
    [
        (500, np.where(np.arange(500) < 9, 4, GIVEN), {}),
        (500, GIVEN.clip(max=2), {}),
        (200, GIVEN, {}),
        (500, GIVEN, {"method": "ce"}),
        (500, GIVEN, {"noise_model": False}),
        (500, GIVEN, {"epochs": 2}),
    ],
    ids=["class added", "class emptied", "other images", "method", "no noise model", "epochs"],
)
def test_a_start_that_does_not_fit_is_ignored(rows, given, options):
    data, start = (FEATURES[:rows], given[:rows]), usual_fit().start
    assert np.array_equal(fit(*data, start=start, **options).logits, fit(*data, **options).logits)


def test_a_run_that_kept_no_tuning_is_fitted_cold():
    first = usual_fit()
    assert np.array_equal(fit(FEATURES, GIVEN, start=HeadStart(first.head, first.noise, {})).logits, first.logits)


def test_epochs_limit_the_passes_and_the_batch_size_changes_nothing():
    usual = usual_fit().logits
    assert fit(FEATURES, GIVEN, batch_size=30).logits == pytest.approx(usual, abs=0.02)
    assert np.abs(fit(FEATURES, GIVEN, epochs=1).logits - usual).max() > 0.2


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("alike", [False, True])
def test_four_images_in_two_groups_are_enough(seed, alike):
    labels = replace(Labels.single(np.array([0, 1, 0, 1])), groups=np.array([0, 0, 1, 1]))
    features, settings = (
        np.ones((4, 24), np.float32) if alike else features_of(labels.label, 0.1),
        TrainSettings(seed=seed),
    )
    found = fit_head(features, labels, list("abcd"), np.zeros(4, bool), 2, settings)
    assert np.isfinite(found.logits).all()
    assert alike or found.logits.argmax(1).tolist() == [0, 1, 0, 1]


def test_classes_of_three_to_ten_images_are_learnt_and_seldom_flagged():
    true = np.repeat(np.arange(16), 3 + np.arange(16) % 8)
    found = fit(features := features_of(true, 0.6), true)
    assert np.mean(found.head.rows(features)[:, :16].argmax(1) == true) == 1
    assert wrong_share(found, Labels.single(true)) < 0.03


def test_with_many_classes_the_default_head_is_as_good_as_cross_entropys():
    true = np.arange(600) % 60
    features, given = features_of(true, 0.8), symmetric_noise(true, 60, 0.08, seed=0)
    own, rival = (fit(features, given, noise_model=False, method=method).logits for method in ("uanll", "ce"))
    assert np.mean(own.argmax(1) == true) > np.mean(rival.argmax(1) == true) - 0.02 > 0.75


@pytest.mark.parametrize("best", [1e-5, 0.1, 300])
def test_the_search_for_a_penalty_has_no_edge(best):
    found = best_penalty(0.1, lambda at, _: SimpleNamespace(score=-50 * np.log(at / best) ** 2, penalty=at))
    assert best / 2 < found.penalty < 2 * best


def test_it_needs_neither_torch_nor_scikit_learn():
    program = """
import sys, numpy as np
from dubio._head import fit_head
from dubio._noise.labels import Labels
from dubio._settings import TrainSettings
fit_head(np.eye(6, dtype="f"), Labels.single(np.arange(6) % 2), list("abcdef"), np.zeros(6, bool), 2, TrainSettings())
assert not {"torch", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
