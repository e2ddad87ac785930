"""The promise for tags."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from dubio._selective.risk import DELTA, Rule
from dubio._selective.sequential import log_e_value
from dubio._selective.tags import COMMON, RARE, TagOutcome, estimate_tag_risk, rare_tags, rules_to_certify

SHARES = np.array([0.6, 0.5, 0.4, 0.1, 0.1, 0.1])
LIMITS = [RARE, COMMON, 0]


def simulated(images, seed, clarity=4.5):
    random = np.random.default_rng(seed)
    there = random.random((images, 6)) < SHARES
    logits = clarity * (clarity * (there - 0.5) + random.normal(size=there.shape)) + np.log(SHARES / (1 - SHARES))
    return TagOutcome(expit(logits), np.ones(images, bool), there, np.ones(images, bool), rare_tags(SHARES))


def pilot_of(outcome):
    return rules_to_certify(*estimate_tag_risk(outcome.probabilities, outcome.truth * 1.0, 1), {}, 0.05)


@given(st.integers(0, 1000))
def test_tallies_are_means_over_images(seed):
    random = np.random.default_rng(seed)
    chances, there, rare = random.random((9, 6)), random.random((9, 6)) < 0.4, rare_tags(SHARES)
    familiar, checked = random.random((2, 9)) < 0.8
    expected = np.zeros((3, 4))
    for own, truth, is_familiar, is_checked in zip(chances, there, familiar, checked, strict=True):
        present = {tag for tag in range(6) if is_familiar and own[tag] >= 0.7}
        absent = {
            tag for tag in range(6) if is_familiar and own[tag] < (0.1 if tag == 0 else 0.2 if rare[tag] else 0.3)
        }
        true = set(np.flatnonzero(truth))
        parts = [(present - true, present, present)]
        parts += [(tags & true & absent, tags & true, tags & absent) for tags in ({3, 4, 5}, {0, 1, 2}, {0})]
        for part, (failing, counted, at_risk) in enumerate(parts):
            if is_checked and counted:
                expected[:2, part] += len(failing) / len(counted), 1
            expected[2, part] += bool(at_risk) and not is_checked
    found = TagOutcome(chances, familiar, there, checked, rare).tallies(
        Rule(0.7, {RARE: 0.2, COMMON: 0.3, 0: 0.1}), LIMITS
    )
    assert found == pytest.approx(expected)


def test_the_estimate_counts_as_a_sample_does():
    outcome = simulated(300, 0, clarity=2)
    pilot = pilot_of(outcome)
    for level in (20, 40, 60):
        failures, images, _ = outcome.tallies(pilot.rule_at(level), LIMITS[:2])
        assert pilot.promises(0.05)[1][level] == pytest.approx(failures / images, abs=1e-6)


@given(st.floats(0.01, 0.5), st.floats(0, 1), st.integers(0, 30), st.floats(0, 1))
def test_evidence_from_shares_is_expected_to_fall(rate, share, images, wrong):
    """The next image fails by `share`, or else by 0 or 1, with a mean of `rate`."""
    other = float(share < rate)
    chance, wrong = (rate - other) / (share - other), wrong * rate * images
    after = np.exp([log_e_value(wrong + each, images + 1, rate) for each in (share, other)])
    assert after @ [chance, 1 - chance] <= np.exp(log_e_value(wrong, images, rate)) * (1 + 1e-9)


def test_calling_the_rare_tags_absent_is_never_certified():
    pilot, sample = pilot_of(simulated(2000, 0)), simulated(600, 1)
    assert sample.certify(pilot).level(0.3) is not None
    sample.probabilities[:, 3:] = 1e-9
    risk = sample.certify(pilot)
    assert sample.truth[:, 3:].sum() / sample.truth.sum() < 0.2  # One share of all tags would pass.
    assert risk.level(0.3) is None or not risk.rule(0.3).cutoffs[RARE]


def test_few_certificates_are_false():
    """New images are harder than those of the pilot, and an image's tags fail together."""

    def new(images, seed):
        outcome = simulated(images, seed, clarity=3.5)
        spoilt = np.random.default_rng([seed, 1]).random(images) < 0.05
        outcome.probabilities[spoilt] = outcome.probabilities[spoilt] / 10
        return outcome

    pilot, population = pilot_of(simulated(2000, 0)), new(50_000, 1)
    levels = [new(500, 2 + seed).certify(pilot).level(0.1) for seed in range(60)]
    levels = [level for level in levels if level is not None]
    rates = {level: np.divide(*population.tallies(pilot.rule_at(level), LIMITS[:2])[:2]).max() for level in set(levels)}
    assert len(levels) > 30
    assert sum(rates[level] > 0.1 for level in levels) <= DELTA * 60
