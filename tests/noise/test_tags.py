"""The noise model for tags, through `NoiseModel`."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dubio
from dubio._head.tags import tag_loss


def simulated(images=1500, shares=(0.4, 0.3, 0.2, 0.1), missing=0.2, extra=0.02, seed=0):
    """The true tags, the given ones, and calibrated probabilities."""
    random, shares = np.random.default_rng(seed), np.array(shares)
    there = random.random((images, len(shares))) < shares
    logits = 3 * (3 * (there - 0.5) + random.normal(size=there.shape)) + np.log(shares / (1 - shares))
    return there, there ^ (random.random(there.shape) < np.where(there, missing, extra)), expit(logits)


def flags_of(noise, shape):
    flags, issues = np.zeros(shape, bool), noise.label_issues().query("flagged")
    flags[issues.index, issues.tag.astype(int)] = True
    return flags


def test_each_tag_has_its_own_rates_and_small_ones_borrow():
    missing, extra = np.array([0.45, 0.2, 0.2, 0.2, 0.2, 0.9]), np.array([0.02, 0.02, 0.1, 0.02, 0.02, 0])
    there, given, probabilities = simulated(4000, (0.4, 0.3, 0.3, 0.2, 0.2, 0.0005), missing, extra)
    noise = dubio.NoiseModel(given, probabilities, multi_label=True)
    assert noise.transition[:5, 1, 0] == pytest.approx(missing[:5], abs=0.04)
    assert noise.transition[:5, 0, 1] == pytest.approx(extra[:5], abs=0.015)
    assert 0.15 < noise.transition[5, 1, 0] < 0.35
    assert noise.wrong_share == pytest.approx(np.mean(there != given), abs=0.006)
    answers = noise.calibrate(probabilities**2)
    assert np.abs(noise.calibrate(probabilities) - probabilities).mean() < 0.01 < np.abs(answers - probabilities).mean()
    assert 1 - there[noise.calibrate(probabilities) >= noise.threshold(0.03)].mean() < 0.04


def test_clean_tags_are_hardly_flagged():
    there, _, probabilities = simulated()
    assert flags_of(dubio.NoiseModel(there, probabilities, multi_label=True), there.shape).mean() < 0.002


def test_scores_that_rise_like_a_regressions_do_not_pass_for_forgotten_tags():
    random = np.random.default_rng(0)
    latent = random.normal(size=(4000, 4))
    there = random.random(latent.shape) < expit(5 * latent - 8)
    given = there ^ (random.random(there.shape) < np.where(there, 0.2, 0.002))
    noise = dubio.NoiseModel(given, expit(np.exp(latent) / 5), multi_label=True)
    assert noise.wrong_share == pytest.approx(np.mean(there != given), rel=0.15)


def test_a_blind_classifier_does_not_blame_tags_that_go_together():
    random = np.random.default_rng(0)
    there = random.random((600, 8)) < random.choice([0.03, 0.9], (6, 8), p=[0.7, 0.3])[random.integers(6, size=600)]
    probabilities = expit(random.normal(-1, 0.3, there.shape))
    assert flags_of(dubio.NoiseModel(there, probabilities, multi_label=True), there.shape).mean() < 0.03


def test_tags_that_go_together_inform_each_other():
    """The classifier sees little of two tags, which always come together."""
    there, given, probabilities = simulated(3000, (0.4, 0.3, 0.3, 0.3, 0.3))
    random = np.random.default_rng(1)
    there[:, 4] = there[:, 3]
    given[:, 4] = there[:, 4] ^ (random.random(3000) < np.where(there[:, 4], 0.2, 0.02))
    probabilities[:, 3:] = expit(there[:, 3:] - 0.5 + random.normal(size=(3000, 1)) - 0.85)

    def found(columns):
        noise = dubio.NoiseModel(given[:, columns], probabilities[:, columns], multi_label=True)
        return flags_of(noise, there.shape)[there[:, 3] & ~given[:, 3], 3].mean()

    assert found([0, 1, 2, 3, 4]) > 0.3 + found([0, 1, 2, 3])


def test_checks_teach_a_mistake_that_the_classifier_shares():
    there, given, probabilities = simulated(1000)
    features = np.random.default_rng(1).normal(size=(1000, 8))
    overlooked = features[:, 0] > 0.8
    there[overlooked, 1], probabilities[overlooked, 1], features[:, 0] = True, 0.4, 6 * overlooked
    given[overlooked, 1] = features[overlooked, 1] > 0.3
    overlooked &= ~given[:, 1]
    noise = dubio.NoiseModel(given, probabilities, features=features, multi_label=True)
    before = flags_of(noise, there.shape)[overlooked, 1].mean()
    for _ in range(6):  # No doubt leads to those images, so it takes a spot check to meet the first.
        cards = noise.next_checks(20)
        noise.check(cards.index, there[cards.index, cards.tag.astype(int)], tags=cards.tag)
    assert flags_of(noise, there.shape)[overlooked, 1].mean() > 0.7 > 0.1 > before
    assert noise.wrong_share_range[1] < 0.5


def test_a_careless_annotator_counts_for_less():
    there, careful, probabilities = simulated(missing=0.03, extra=0.005)
    careless = there & (np.random.default_rng(1).random(there.shape) < 0.4)
    votes = np.stack([careful, careless, careless & False], 1).astype(float)
    votes[:, 2] = np.nan
    issues = dubio.NoiseModel(votes, probabilities, multi_label=True).label_issues()
    assert (issues.suggested == there[issues.index, issues.tag.astype(int)]).mean() > 0.98


def test_lists_and_tables_are_read_as_marks():
    _, given, probabilities = simulated(200)
    names = np.array(list("abcd"))
    expected = dubio.NoiseModel(given, probabilities, multi_label=True).label_issues()
    numbers = dubio.NoiseModel([np.flatnonzero(row).tolist() for row in given], probabilities, multi_label=True)
    pd.testing.assert_frame_equal(numbers.label_issues(), expected)
    for labels in ([names[row].tolist() for row in given], pd.DataFrame(given, columns=names)[list("dcba")]):
        noise = dubio.NoiseModel(labels, pd.DataFrame(probabilities, columns=names), multi_label=True)
        assert noise.label_issues().tag.tolist() == names[expected.tag.astype(int)].tolist()
    noise.check([0, 1], [["a", "d"], []])
    assert noise.label_issues().query("index < 2").tag.sort_values().tolist() == ["a", "d"]


def test_bad_input_is_refused():
    _, given, probabilities = simulated(50)
    with pytest.raises(dubio.DubioError, match="multi_label=True"):
        dubio.NoiseModel(given, probabilities)
    partly = np.where(np.eye(50, 4), np.nan, given)
    for labels, message in ((partly, "partly empty"), (given[:, :3], "Expected `labels`"), ([["x"]] * 50, "holds 'x'")):
        with pytest.raises(dubio.DubioError, match=message):
            dubio.NoiseModel(labels, probabilities, multi_label=True)


@pytest.mark.parametrize("method", ["uanll", "ce", "mse"])
def test_the_gradient_of_the_loss(method):
    random = np.random.default_rng(0)
    loss, targets = partial(tag_loss, method), random.random((3, 5))
    outputs = random.uniform(-1, 1, (2, 3 + (method == "uanll"), 5))
    step = 1e-6 * random.normal(size=outputs.shape)
    change = (loss(outputs + step, targets)[0] - loss(outputs - step, targets)[0]) / 2
    assert change == pytest.approx((loss(outputs, targets)[1] * step).sum(1), rel=1e-5)
