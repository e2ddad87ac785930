import certification as simulation
import numpy as np
import pytest
from scipy.special import softmax

from dubio._noise.labels import Labels
from dubio._noise.model import Evidence
from dubio._noise.truth import NO_LABEL
from dubio._selective.baseline import Baseline
from dubio._selective.certification import certify, checks_expected, worth_checking
from dubio._selective.estimation import accounts_of, estimate_errors
from dubio._selective.misses import CUTOFFS, estimate_misses, limited_risk, rules_to_certify
from dubio._selective.risk import DELTA
from dubio._tta.voting import Answers
from simulated import calibrated_logits

RATES = {1: 0.04, 3: 0.1}


def draw(images, seed):
    logits, true = calibrated_logits(images, 4, 2.5, seed)
    return logits, Answers(logits.argmax(1), softmax(logits, axis=1)), true


@pytest.fixture(scope="module")
def fitted():
    logits, answers, true = draw(3000, 0)
    evidence, each = Evidence.trusting(Labels.single(true), 4), np.arange(3000)
    seen = Baseline.of(logits, answers, np.eye(4)[true], each >= 0, each, each)
    return (
        estimate_errors(logits, evidence, answers)[0],
        estimate_misses(accounts_of(logits, evidence), evidence, answers),
        seen,
    )


def test_the_curves_count_the_misses(fitted):
    _, answers, true = draw(3000, 0)
    for position in range(4):
        own = true == position
        elsewhere, chances = answers.labels[own] != position, answers.probabilities[own, position]
        literal = [np.mean(elsewhere & (chances < cutoff)) for cutoff in CUTOFFS]
        assert fitted[1].expected[position] == pytest.approx(literal, abs=1e-3)


def test_the_estimate_keeps_both_promises_and_answers_more_than_one_threshold(fitted):
    _, answers, true = draw(100_000, 1)
    ok, wrong = limited_risk(*fitted, RATES).rule(0.2).accepts(answers), answers.labels != true
    assert wrong[ok].mean() <= 0.2
    for position, rate in RATES.items():
        assert rate / 3 < (ok & wrong)[true == position].mean() <= rate
    as_safe = np.sort(answers.confidence[wrong & (true == 1)])[-np.sum(ok & wrong & (true == 1))]
    assert ok.mean() > np.mean(answers.confidence >= as_safe) + 0.05


def test_a_class_with_too_few_images_lets_no_other_answer_through(fitted):
    _, answers, _ = draw(1000, 1)
    ok = limited_risk(*fitted, {2: 0.0001}).rule(0.2).accepts(answers)
    assert set(answers.labels[ok]) == {2}


def test_an_image_without_a_label_can_only_hurt_the_certificate(fitted):
    (_, answers, true), pilot, familiar = draw(1500, 2), rules_to_certify(*fitted, RATES, 0.2), np.ones(1500, bool)
    whole = certify(pilot, answers, familiar, true)
    ok = whole.rule(0.2).accepts(answers) & (answers.labels != true)
    assert whole.limits.missed[whole.level(0.2)].tolist() == [np.sum(ok & (true == each)) for each in RATES]
    hidden = certify(pilot, answers, familiar, np.where(answers.labels != true, NO_LABEL, true), absent=1)
    assert (hidden.limits.missed > whole.limits.missed).all()
    assert (hidden.limits.members - hidden.limits.missed <= whole.limits.members - whole.limits.missed).all()


def test_the_checks_that_are_foretold_mostly_certify(fitted):
    pilot, passed = rules_to_certify(*fitted, RATES, 0.2), []
    for seed in range(10):
        _, answers, true = draw(2 * checks_expected(pilot, 0.2), 10 + seed)
        asked = worth_checking(pilot, 0.2, answers, familiar := true >= 0)
        passed.append(certify(pilot, answers, familiar, np.where(asked, true, NO_LABEL)).level(0.2) is not None)
    assert np.mean(passed) >= 0.7


def test_the_sample_skips_what_the_limits_withhold_and_keeps_the_limited_classes(fitted):
    (_, answers, true), pilot = draw(3000, 3), rules_to_certify(*fitted, {1: 0.02}, 0.5)
    asked = worth_checking(pilot, 0.5, answers, true >= 0)
    assert not asked.all()
    assert asked[true == 1].mean() > asked.mean()
    risk = certify(pilot, answers, true >= 0, np.where(asked, true, NO_LABEL))
    assert asked[risk.rule(0.5).accepts(answers)].all()


def test_trying_again_seldom_certifies_a_broken_limit():
    found = simulation.measure_misses(simulation.MISS_WORLDS["the run underrates misses"], 40)
    assert found["broken_at_any_try"] <= DELTA
    assert found["answered_at_2000"] > 0.2
