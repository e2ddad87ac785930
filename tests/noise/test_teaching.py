"""What checks teach, and the intervals that rest on spot checks."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from scipy.stats import beta

import dubio
from dubio._noise import spot_checks
from dubio._noise.group_mates import support_from_mates
from dubio._noise.labels import Labels, Shown
from dubio._noise.synthetic import symmetric_noise
from dubio._noise.teaching import taught_posterior
from simulated import calibrated_logits, calibrated_probabilities, f1


def shared_mistake(seed=0):
    """Labellers and model alike call one of eight clusters by another's name. Returns labels, inputs and the truth."""
    random = np.random.default_rng(seed)
    cluster = random.integers(0, 8, 1200)
    true, given = cluster // 2, np.where(cluster == 1, 1, cluster // 2)
    logits = 3.5 * (random.normal(size=(1200, 4)) + 3.5 * np.eye(4)[given])
    return given, softmax(logits, axis=1), np.eye(8)[cluster] + random.normal(0, 0.15, (1200, 8)), true


def review(model, verdicts, count, at_once=20):
    for _ in range(count // at_once):
        cards = model.next_checks(at_once).index
        model.check(cards, verdicts[cards])
    return model


def labels_right(model, true):
    return np.mean(model.label_issues().sort_index().suggested == true)


def sampled(labels, true, images):
    """The labels after spot checks of these images."""
    checked, shown = np.where(np.isin(np.arange(len(true)), images), true, -1), labels.review.shown.copy()
    shown[images] = Shown.RANDOM
    return replace(labels, checked=checked, review=replace(labels.review, shown=shown))


def test_the_process_equals_a_literal_one():
    (logits, true), random = calibrated_logits(12, 3, 1, seed=0), np.random.default_rng(0)
    given, features = symmetric_noise(true, 3, 0.3, seed=0), random.normal(size=(12, 4))
    likelihood, checked = 0.1 + 0.7 * np.eye(3)[given], np.arange(5)
    labels = replace(Labels.single(given), checked=np.where(np.arange(12) < 5, true, -1))

    prior, roots, centred = softmax(logits, axis=1), np.sqrt(softmax(logits / 2, axis=1)), features - features.mean(0)
    base = prior * likelihood
    base = np.log(base / base.sum(1, keepdims=True) + 5 / 35 * 0.003 * (prior + 0.1 / 3))
    kernel, wrong = np.zeros((12, 12)), np.arange(3) != given[:, None]
    for i, j in itertools.product(range(12), repeat=2):
        cosine = centred[i] @ centred[j] / np.linalg.norm(centred[i]) / np.linalg.norm(centred[j])
        near = np.exp(2 * (cosine - 1)) * (1 + np.exp(4 * (roots[i] @ roots[j] - 1))) / 2
        kernel[i, j] = (given[i] == given[j]) + 9 * near * (1 + (given[i] == given[j]))

    def scores(point, selection):
        return (1 + point[0]) * base + (point[1] + selection) * wrong + kernel[:, :5] @ point[3:].reshape(5, 3)

    def cost(point):
        chances, weights = np.exp(log_softmax(scores(point, point[2]), axis=1)), point[3:].reshape(5, 3)
        penalty = np.square(point[:3] / [0.25, 1.5, 10]).sum() + np.trace(weights.T @ kernel[:5, :5] @ weights)
        return penalty / 2 - np.log(0.98 * chances[checked, true[:5]] + 0.02 / 3).sum()

    best = minimize(cost, np.zeros(18), bounds=[(0 if each == 2 else None, None) for each in range(18)]).x
    found = taught_posterior(logits, likelihood, labels, features)
    assert found[5:] == pytest.approx(softmax(scores(best, 0), axis=1)[5:], abs=0.005)
    assert found[:5].tolist() == np.eye(3)[true[:5]].tolist()


def test_a_mistake_that_all_share_is_claimed_nowhere_and_then_found():
    given, probabilities, features, true = shared_mistake()
    model = dubio.NoiseModel(given, probabilities, features=features)
    assert (model.wrong_share_range, model.accuracy()[1:]) == ((0, 1), (0, 1))
    assert not model.label_issues().flagged.any()

    issues = review(model, true, 100).label_issues().sort_index()
    assert f1(issues.flagged, issues.given != true) > 0.85
    low, high = model.wrong_share_range
    assert low <= np.mean(issues.given != true) <= high < 0.35


def test_no_more_is_answered_than_the_spot_checks_allow():
    given, probabilities, _, true = shared_mistake()
    model = dubio.NoiseModel(given, probabilities)
    assert model.threshold(0.05) < 0.5
    cards = model.next_checks(12)
    verdicts = np.where(cards.reason == "spot check", (true[cards.index] + 2) % 4, given[cards.index])
    model.check(cards.index, verdicts)
    assert model.accuracy()[2] < 0.7
    assert model.threshold(0.05) == np.inf


def test_a_reviewer_who_is_wrong_on_a_tenth_still_gains():
    given, probabilities, features, true = shared_mistake(1)
    model = dubio.NoiseModel(given, probabilities, features=features)
    before = labels_right(model, true)
    assert labels_right(review(model, symmetric_noise(true, 4, 0.1, seed=0), 100), true) > before + 0.06


@pytest.mark.parametrize("offered", [False, True], ids=["brought", "offered"])
def test_recorded_mistakes_are_no_sample_and_one_confirmation_changes_little(offered):
    probabilities, true = calibrated_probabilities(2000, 5, 2.5, seed=0)
    given = symmetric_noise(true, 5, 0.2, seed=0)
    model = dubio.NoiseModel(given, probabilities)
    seen = model.next_checks(300).index.to_numpy() if offered else np.arange(450)
    model.check(fixed := seen[given[seen] != true[seen]], true[fixed])
    before, left = model.wrong_share, (np.sum(given != true) - len(fixed)) / 2000
    assert before == pytest.approx(left, abs=0.03)
    assert model.wrong_share_range[0] <= left <= model.wrong_share_range[1]
    assert offered or model.wrong_share_range == (0, 1)
    model.check(right := seen[given[seen] == true[seen]][:1], true[right])
    assert model.wrong_share == pytest.approx(before, abs=0.01)


def test_one_more_check_moves_the_estimates_only_a_little():
    probabilities, true = calibrated_probabilities(1000, 5, 2.5, seed=0)
    model, figures = dubio.NoiseModel(symmetric_noise(true, 5, 0.2, seed=0), probabilities), []
    for _ in range(16):
        figures.append([model.wrong_share, model.accuracy()[0], model.label_issues().flagged.mean()])
        review(model, true, 1, at_once=1)
    assert np.abs(np.diff(figures, axis=0)).max() < 0.04


@pytest.mark.parametrize(("separation", "rate"), [(1.5, 0), (1.5, 0.1), (2.5, 0.02)])
def test_one_more_image_moves_the_estimates_only_a_little(separation, rate):
    """The last two dozen are from another source, on which the model is sure and often wrong."""
    logits, true = calibrated_logits(1024, 6, separation, seed=0)
    logits[1000:] = 2 * np.roll(logits[1000:], 1, axis=0)
    given, probabilities = symmetric_noise(true, 6, rate, seed=0), softmax(logits, axis=1)
    shares = [dubio.NoiseModel(given[:count], probabilities[:count]).wrong_share for count in range(1000, 1025)]
    assert np.abs(np.diff(shares)).max() < 0.03


def test_one_soft_row_among_hard_probabilities_flags_nothing():
    logits, true = calibrated_logits(1200, 10, 2.5, seed=0)
    probabilities = np.eye(10)[logits.argmax(1)]
    probabilities[0] = softmax(logits[0] / 3)
    assert not dubio.NoiseModel(true, probabilities).label_issues().flagged.any()


def test_bulk_acceptance_replaces_labels_and_proves_nothing():
    probabilities, true = calibrated_probabilities(1000, 5, 3, seed=0)
    model = dubio.NoiseModel(symmetric_noise(true, 5, 0.2, seed=0), probabilities)
    before, sure = (model.accuracy(), model.threshold()), model.label_issues().query("score > 0.99")
    model.check(sure.index, sure.suggested, bulk=True)
    issues = model.label_issues().loc[sure.index]
    assert issues.given.tolist() == sure.suggested.tolist()
    assert (issues.score > 0).all()
    assert (model.accuracy(), model.threshold()) == before
    low, high = review(model, true, 300, at_once=300).wrong_share_range
    assert low <= np.mean(model.label_issues().sort_index().given != true) <= high < 0.1


@pytest.mark.parametrize("trusted", [0.0, 0.5, 1.0], ids=["misleading", "useless", "right"])
def test_intervals_hold_whatever_the_model_believes(trusted):
    random, holds = np.random.default_rng(0), []
    true = random.integers(0, 2, 400)
    given = np.where(random.random(400) < 0.15, 1 - true, true)
    expectations = np.eye(2)[np.where(random.random(400) < trusted, true, 1 - true)]
    for _ in range(200):
        labels = Labels.single(given)
        labels = replace(labels, review=replace(labels.review, places=random.permutation(400)))
        labels = sampled(labels, true, np.argsort(labels.review.places)[:30])
        share = spot_checks.wrong_share(np.zeros(400), expectations, labels)
        accuracy = spot_checks.accuracy(0.5, given, expectations, labels, np.ones(2))
        left = np.mean((given != true) & (labels.checked < 0))
        holds.append([share.low <= left <= share.high, accuracy.low <= np.mean(given == true) <= accuracy.high])
    assert (np.mean(holds, axis=0) >= 0.94).all()


def test_one_stratum_gives_clopper_and_pearsons_interval_and_a_gap_counts_against_both_ends():
    true = np.arange(1000) % 2
    labels, expectations = Labels.single(true), np.eye(2)[true]
    order, answers = np.argsort(labels.review.places), true.copy()
    answers[order[:4]] = 1 - true[order[:4]]
    for drawn, gaps in ((order[:40], 0), (np.delete(order[:40], 20), 1)):
        found = spot_checks.accuracy(0.9, answers, np.eye(2)[answers], sampled(labels, true, drawn), np.ones(2))
        assert (found.low, found.high) == pytest.approx((beta.ppf(0.025, 36 - gaps, 5 + gaps), beta.ppf(0.975, 37, 4)))
    everything = replace(labels, checked=true)
    assert spot_checks.wrong_share(np.zeros(1000), expectations, everything) == spot_checks.Interval(0, 0, 0)


def test_with_every_image_checked_the_accuracy_is_still_that_of_a_sample():
    true = np.arange(100) % 2
    answers, labels = np.where(np.arange(100) < 40, 1 - true, true), replace(Labels.single(true), checked=true)
    found = spot_checks.accuracy(0.6, answers, np.eye(2)[true], labels, np.ones(2))
    assert (found.low, found.high) == pytest.approx((beta.ppf(0.025, 60, 41), beta.ppf(0.975, 61, 40)), abs=0.01)


def test_images_of_no_class_count_against_the_accuracy_whoever_asked_for_them():
    probabilities, true = calibrated_probabilities(600, 3, 6, seed=0)
    probabilities[:120] = np.random.default_rng(0).dirichlet(np.full(3, 9), 120)
    model = review(dubio.NoiseModel(true, probabilities), np.where(np.arange(600) < 120, dubio.NO_CLASS, true), 180, 60)
    assert model.accuracy()[1] < 0.8 < model.accuracy()[2]


def test_the_checks_that_it_asks_for_give_the_width():
    probabilities, true = calibrated_probabilities(1500, 5, 4, seed=0)
    model = dubio.NoiseModel(symmetric_noise(true, 5, 0.2, seed=0), probabilities)
    issues = model.label_issues()
    count = round(spot_checks.checks_for(0.05, issues.score.to_numpy(), issues.flagged.to_numpy(), 0))
    low, high = review(model, true, count, count).wrong_share_range
    assert high - low == pytest.approx(0.1, abs=0.025)


def test_a_group_counts_only_against_a_label_that_it_outvotes_and_only_if_groups_are_pure():
    groups = np.arange(600) // 6
    given = groups % 3
    given[0] = 1
    pure = support_from_mates(replace(Labels.single(given), groups=groups), 3)(slice(None))
    assert pure[0, 0] > 100
    assert (np.delete(pure.ravel(), 0) == 1).all()
    mixed = np.random.default_rng(0).integers(0, 3, 600)
    assert support_from_mates(replace(Labels.single(mixed), groups=groups), 3)(slice(None)).max() < 1.5


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [([9], [0], "positions from 0 to 5"), ([0, 1], [0], "each of the 2"), ([0], [None], "a class"), ([0], [7], "'7'")],
)
def test_bad_checks_are_explained_and_change_nothing(images, labels, message):
    model = dubio.NoiseModel(np.arange(6) % 2, 0.1 + 0.8 * np.eye(2)[np.arange(6) % 2])
    before = model.label_issues()
    with pytest.raises(dubio.DubioError, match=message):
        model.check(images, labels)
    assert model.label_issues().equals(before)
