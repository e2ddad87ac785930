import math
from dataclasses import replace

import certification as simulation
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.special import softmax
from scipy.stats import binom

from dubio._arrays import pick
from dubio._selective.certification import (
    NO_LABEL,
    asking_threshold,
    certify,
    conformal_sets,
    measured_accuracy,
)
from dubio._selective.risk import DELTA, EstimatedRisk, levels, starts, sums_above, upper_bound
from dubio._selective.sequential import anytime_bound, log_e_value
from dubio._tta.voting import Answers
from simulated import calibrated_logits


def draw(images, seed):
    """The answers of a model that is too sure, and the true classes."""
    logits, true = calibrated_logits(images, 5, 2.5, seed)
    return Answers(logits.argmax(1), softmax(2 * logits, axis=1)), true


@pytest.fixture(scope="module")
def pilot():
    confidence = draw(1000, 10**6)[0].confidence
    thresholds = levels(confidence)
    counts, wrong = (sums_above(confidence, thresholds, each) for each in (np.ones(1000), 1 - confidence))
    return EstimatedRisk(1000, thresholds, counts / 1000, wrong / counts, wrong / counts)


def certified(pilot, answers, labels, familiar=None):
    return certify(pilot, answers, np.ones(len(labels), bool) if familiar is None else familiar, labels)


@given(st.integers(0, 300), st.floats(0, 1), st.floats(0.001, 0.9))
def test_the_e_value_is_the_mixture_of_likelihood_ratios(count, share, rate):
    wrong = round(count * share * rate)

    def ratio(root):  # With q = root², a density of 1/√q is uniform in the root.
        return (root**2 / rate) ** wrong * ((1 - root**2) / (1 - rate)) ** (count - wrong)

    literal = quad(ratio, 0, math.sqrt(rate))[0] / math.sqrt(rate)
    assert log_e_value(wrong, count, rate) == pytest.approx(math.log(literal), abs=1e-4)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.3])
def test_a_rate_that_is_just_too_high_passes_at_any_size_with_a_chance_under_delta(rate):
    """This follows every sequence of 1,500 answers exactly. A bound for one try would pass about three times in ten."""
    anytime, single = np.ones(1), np.ones(1)
    for count in range(1, 1501):
        anytime, single = (np.convolve(each, [1 - rate, rate]) for each in (anytime, single))
        low = np.arange(int(rate * count) + 1)
        anytime[low[log_e_value(low, count, rate) >= -math.log(DELTA)]] = 0
        single[low[binom.cdf(low, count, rate) <= DELTA]] = 0
    assert DELTA / 4 < 1 - anytime.sum() < DELTA < (1 - single.sum()) / 2


def test_the_bound_is_where_the_evidence_suffices():
    wrong, count = np.array([0, 3, 40, 7, 0]), np.array([80, 80, 1000, 7, 0])
    bounds = anytime_bound(wrong, count, DELTA)
    assert log_e_value(wrong[:3], count[:3], bounds[:3]) == pytest.approx(-math.log(DELTA))
    assert bounds[3:].tolist() == [1, 1]
    assert (bounds >= upper_bound(wrong, count)).all()


def test_trying_again_breaks_only_the_bound_for_a_single_try(monkeypatch):
    monkeypatch.setattr(simulation, "MOST", 1000)
    world = simulation.WORLDS["accuracy 90%, taken for 96%"]
    anytime, single = (simulation.measure(world, kind, 60) for kind in ("anytime", "single try"))
    assert anytime["broken_at_any_try"] <= DELTA < single["broken_at_any_try"]
    assert anytime["answered_at_1000"] > 0.85 * single["answered_at_1000"]


def test_the_tests_do_not_depend_on_the_sample(pilot):
    small, large = (certified(pilot, *draw(size, size)) for size in (50, 2000))
    assert starts(small, 0.05).tolist() == starts(large, 0.05).tolist()
    assert starts(small, 0.05).sum() == pytest.approx(1)


def test_the_bound_and_the_sets_hold_though_the_model_is_too_sure(pilot):
    population, true = draw(20_000, 10**7)
    errors, answered, coverage = [], [], []
    for seed in range(40):
        ok = population.confidence >= certified(pilot, *draw(1000, seed)).threshold(0.05)
        errors.append(np.sum(population.labels[ok] != true[ok]) / max(ok.sum(), 1))
        answered.append(ok.mean())
        coverage.append(pick(conformal_sets(*draw(1000, seed)).of(population, 0.05), true).mean())
    assert np.mean(np.array(errors) > 0.05) <= DELTA
    assert np.mean(answered) > 0.4
    assert np.mean(np.array(coverage) < 0.95) <= 2 * DELTA  # It is DELTA, give or take this test's own sampling.
    assert np.mean(coverage) <= 0.965


def test_images_that_were_not_checked_count_as_wrong(pilot):
    answers, true = draw(2000, 0)
    floor = np.median(answers.confidence)
    assert certified(pilot, answers, true).threshold(0.1) < np.quantile(answers.confidence, 0.2)
    risk = certified(pilot, answers, censored := np.where(answers.confidence >= floor, true, NO_LABEL))
    assert risk.images == 1000
    assert np.quantile(answers.confidence, 0.4) < risk.threshold(0.1) <= floor
    assert measured_accuracy(answers, censored) is None


def test_every_first_test_is_on_images_that_are_asked_about(pilot):
    for each in (pilot, replace(pilot, errors=pilot.errors + 0.2)):
        assert asking_threshold(each, 0.01) <= each.thresholds[starts(each, 0.01) > 0].min() < 1


def test_the_accuracys_interval_allows_for_a_few_missing_labels():
    answers, true = draw(400, 0)
    whole, partial = measured_accuracy(answers, true), measured_accuracy(answers, np.append([NO_LABEL] * 12, true[12:]))
    right = np.sum(answers.labels == true)
    assert whole.estimate == right / 400
    assert (binom.sf(right - 1, 400, whole.low), binom.cdf(right, 400, whole.high)) == pytest.approx([DELTA / 2] * 2)
    assert partial.low < whole.low < whole.high <= partial.high


def test_unfamiliar_images_lend_no_support(pilot):
    answers, true = draw(300, 0)
    assert certified(pilot, answers, true).threshold(0.1) < 1
    assert certified(pilot, answers, true, familiar=np.arange(300) < 20).threshold(0.1) == math.inf


def test_a_sample_that_is_all_wrong_certifies_nothing(pilot):
    answers, _ = draw(500, 0)
    assert certified(pilot, answers, answers.probabilities.argmin(1)).threshold(0.5) == math.inf


def test_the_upper_bound_equals_the_binomial_tail():
    bound = float(upper_bound(np.array(3), np.array(80)))
    assert sum(math.comb(80, k) * bound**k * (1 - bound) ** (80 - k) for k in range(4)) == pytest.approx(DELTA)
