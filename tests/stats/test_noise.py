from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import softmax

import dubio
from dubio._noise import fit
from dubio._noise.fit import fit_noise, fit_without_noise
from dubio._noise.issues import find_label_issues
from dubio._noise.model import Calibration, LabelNoise, Observations
from dubio._noise.synthetic import asymmetric_noise, symmetric_noise
from dubio._selective.metrics import expected_calibration_error
from simulated import calibrated_logits, calibrated_probabilities, f1


def small_case():
    logits, true = calibrated_logits(40, 3, 1.5, seed=0)
    spread = np.array([[0, 0.7, 0.3], [0.5, 0, 0.5], [0.1, 0.9, 0]])
    noise = LabelNoise(Calibration(1.3, np.array([0.2, -0.1, 0])), np.array([-1.0, -2, -0.5]), spread, 0.4)
    return noise, Observations.of(logits, symmetric_noise(true, 3, 0.3, seed=1))


def test_the_posterior_is_bayes_rule():
    noise, seen = small_case()
    for image, label in enumerate(seen.labels):
        prior = softmax(seen.logits[image] / 1.3 + noise.calibration.offsets)
        rates = 1 / (1 + np.exp(-noise.log_odds - 0.4 * seen.hardness[image]))
        joint = [prior[k] * (1 - rates[k] if k == label else rates[k] * noise.spread[k, label]) for k in range(3)]
        assert noise.posterior(seen)[image] == pytest.approx(np.array(joint) / sum(joint))
        assert noise.expected_labels(seen)[image, label] == pytest.approx(sum(joint))


def test_the_gradient_equals_finite_differences():
    noise, seen = small_case()
    seen = replace(seen, weights=np.linspace(0.5, 2, 40))

    def cost(point):
        moved = LabelNoise(Calibration(np.exp(point[0]), point[2:5]), point[5:], noise.spread, point[1])
        return fit._penalised_cost(moved, seen, 0.2)

    point = np.array([np.log(1.3), 0.4, *noise.calibration.offsets, *noise.log_odds])
    assert cost(point)[1] == pytest.approx(approx_fprime(point, lambda at: cost(at)[0]), abs=1e-4)


@pytest.mark.parametrize(("classes", "images", "separation"), [(2, 2000, 2.5), (10, 2000, 3.5), (200, 3000, 5)])
@pytest.mark.parametrize("rate", [0, 0.25])
def test_it_holds_from_2_to_200_classes(classes, images, separation, rate):
    logits, true = calibrated_logits(images, classes, separation, seed=classes)
    labels = symmetric_noise(true, classes, rate, seed=0)
    too_timid = softmax(logits / 3, axis=1)
    model = dubio.NoiseModel(labels, too_timid)
    flagged = model.label_issues().sort_index().flagged.to_numpy()
    calibrated = model.calibrate(too_timid)

    assert model.wrong_share == pytest.approx((labels != true).mean(), abs=0.02)
    assert expected_calibration_error(calibrated.max(1), calibrated.argmax(1) == true, 15) < 0.03
    assert f1(flagged, labels != true) > 0.88 if rate else flagged.mean() < 0.01


def test_look_alike_classes_are_found():
    probabilities, true = calibrated_probabilities(3000, 5, 3, seed=0)
    model = dubio.NoiseModel(asymmetric_noise(true, {0: 1, 2: 3}, 0.4, seed=0), probabilities)
    expected = np.eye(5)
    expected[0, :2] = expected[2, 2:4] = 0.6, 0.4
    assert model.transition == pytest.approx(expected, abs=0.06)


def test_a_rare_class_is_neither_condemned_nor_spared():
    probabilities, true = calibrated_probabilities(3000, 4, 3.5, seed=0, shares=[0.8, 0.15, 0.04, 0.01])
    labels = symmetric_noise(true, 4, 0.1, seed=0)
    flagged = dubio.NoiseModel(labels, probabilities).label_issues().sort_index().flagged.to_numpy()
    assert flagged[(true == 3) & (labels == 3)].mean() < 0.2
    assert flagged[(true != 3) & (labels == 3)].mean() > 0.9


@pytest.mark.parametrize("share", [0.5, 0.25])
def test_classes_that_the_model_cannot_tell_apart_keep_their_labels(share):
    logits, true = calibrated_logits(3000, 4, 4, seed=0)
    random = np.random.default_rng(1)
    labels = np.where((true == 0) & (random.random(3000) < share), 4, true)
    twin = logits[:, 0] + random.normal(0, 0.5, 3000) - 3
    model = dubio.NoiseModel(labels, softmax(np.column_stack([logits, twin]), axis=1))
    assert model.label_issues().flagged.mean() < 0.005
    assert model.accuracy()[0] == pytest.approx(1 - share / 4, abs=0.03)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_knows_nothing_does_not_blame_the_labels(classes, seed):
    random = np.random.default_rng(seed)
    model = dubio.NoiseModel(random.integers(0, classes, 500), random.dirichlet(np.ones(classes), 500))
    assert not model.label_issues().flagged.any()
    assert model.accuracy()[0] == pytest.approx(1 / classes, abs=0.08)


def test_the_blind_spots_of_a_weak_model_are_not_wrong_labels():
    logits, true = calibrated_logits(4000, 10, 2, seed=0)
    logits[:320] = np.roll(logits[:320], 1, axis=0)
    model = dubio.NoiseModel(true, softmax(logits, axis=1))
    assert model.label_issues().flagged.mean() < 0.02
    assert model.accuracy()[0] == pytest.approx((logits.argmax(1) == true).mean(), abs=0.03)


@pytest.mark.parametrize("images", [60, 200, 2000])
def test_a_few_mistakes_between_two_easy_classes_are_found(images):
    logits, true = calibrated_logits(images, 2, 9, seed=0)
    labels = np.where(np.arange(images) < images // 20, 1 - true, true)
    flagged = dubio.NoiseModel(labels, softmax(logits / 25, axis=1)).label_issues().sort_index().flagged
    assert (flagged == (labels != true)).all()


def test_the_interval_covers_the_true_accuracy_and_the_threshold_keeps_its_promise():
    covered, errors = 0, []
    for seed in range(10):
        probabilities, true = calibrated_probabilities(21_000, 5, 2.5, seed)
        model = dubio.NoiseModel(symmetric_noise(true[:1000], 5, 0.3, seed + 99), probabilities[:1000])
        new = model.calibrate(probabilities[1000:])
        right, answered = new.argmax(1) == true[1000:], new.max(1) >= model.threshold(0.05)
        _, low, high = model.accuracy()
        covered += low <= right.mean() <= high
        errors.append(1 - right[answered].mean() if answered.any() else np.nan)
        assert high - low < 0.15
    assert covered >= 9
    assert np.isfinite(errors).sum() >= 8
    assert np.nanmax(errors) < 0.06


def test_mistakes_on_hard_images_are_noticed_only_where_they_are():
    logits, true = calibrated_logits(6000, 5, 3, seed=0)
    random_labels = symmetric_noise(true, 5, 0.2, seed=1)
    hard = Observations.of(logits, true).hardness > 0
    hard_labels = np.where(hard, symmetric_noise(true, 5, 0.35, seed=1), symmetric_noise(true, 5, 0.05, seed=1))
    assert fit_noise(Observations.of(logits, random_labels)).slope == 0
    assert fit_noise(Observations.of(logits, hard_labels)).slope > 0.3


@pytest.mark.parametrize("fit", [fit_noise, fit_without_noise])
@pytest.mark.parametrize("shift", [0, 1], ids=["all right", "all wrong"])
def test_six_images_give_a_finite_temperature(fit, shift):
    true = np.arange(6) % 3
    temperature = fit(Observations.of(5.0 * np.eye(3)[true], (true + shift) % 3)).calibration.temperature
    assert 0.01 < temperature < 100


def test_reviewed_labels_and_tiny_classes_are_never_flagged():
    true = np.arange(200) % 2
    labels = true.copy()
    labels[:10], labels[10:12] = 1 - true[:10], 2
    seen = Observations.of(np.random.default_rng(0).normal(size=(200, 3)) + 9 * np.eye(3)[true], labels)
    issues = find_label_issues(fit_noise(seen), seen, checked=np.arange(200) < 5)
    assert np.flatnonzero(issues.flagged).tolist() == [5, 6, 7, 8, 9]
    assert issues.suggested[5:10].tolist() == true[5:10].tolist()


@pytest.mark.parametrize(
    ("labels", "probabilities", "message"),
    [
        ([0, 1], [[2.0, -1], [0, 3]], "apply softmax"),
        ([0, 1], [[np.nan, 1], [0, 1]], "sum to 1"),
        ([0, 1], [0.2, 0.9], r"\[images, classes\]"),
        ([0], [[1.0, 0], [0, 1]], "Expected 2 labels"),
        (["cat", "dog"], [[1.0, 0], [0, 1]], "Encode them"),
        ([1, 2], [[1.0, 0], [0, 1]], "0 to 1"),
    ],
)
def test_bad_arrays_are_explained(labels, probabilities, message):
    with pytest.raises(dubio.DubioError, match=message):
        dubio.NoiseModel(labels, probabilities)
