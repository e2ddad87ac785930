import numpy as np
import pytest

from dubio._noise.issues import find_label_issues
from dubio._noise.synthetic import symmetric_noise
from dubio._training.temporal_ensemble import NoiseTracker
from simulated import calibrated_logits, f1

HONEST, TRUE = calibrated_logits(2400, 5, 3.5, seed=0)
LABELS = symmetric_noise(TRUE, 5, 0.25, seed=0)
VALIDATION = np.arange(2400) < 400


def flag_f1(memorised, probe_logits):
    remembered = HONEST + memorised * np.eye(5)[LABELS] * ~VALIDATION[:, None]
    noise, seen = NoiseTracker(LABELS, VALIDATION, probe_logits).combine(remembered)
    return f1(find_label_issues(noise, seen, np.zeros(2400, bool)).flagged, LABELS != TRUE)


@pytest.mark.parametrize("memorised", [0, 4, 30])
def test_memorised_labels_are_still_found(memorised):
    assert flag_f1(memorised, None) > 0.9


def test_memorised_labels_that_are_right_are_left_alone():
    remembered = HONEST + 30 * np.eye(5)[TRUE] * ~VALIDATION[:, None]
    noise, seen = NoiseTracker(TRUE, VALIDATION, None).combine(remembered)
    assert find_label_issues(noise, seen, np.zeros(2400, bool)).flagged.mean() < 0.01


@pytest.mark.parametrize("classes", [2, 5, 10])
def test_a_weak_network_that_is_less_sure_of_its_crops_flags_no_right_label(classes):
    logits, true = calibrated_logits(2400, classes, 1.0, seed=2)
    noise, seen = NoiseTracker(true, VALIDATION, None).combine(logits * np.where(VALIDATION, 1, 0.7)[:, None])
    assert find_label_issues(noise, seen, np.zeros(2400, bool)).flagged.mean() < 0.01


def test_the_probe_helps_where_memorising_is_uneven():
    uneven = np.random.default_rng(0).uniform(0, 40, (2400, 1))
    assert flag_f1(uneven, HONEST) > flag_f1(uneven, None) + 0.02


def test_a_useless_probe_does_little_harm():
    useless = np.random.default_rng(0).normal(size=HONEST.shape)
    assert flag_f1(0, useless) == pytest.approx(flag_f1(0, None), abs=0.02)


def test_training_starts_from_the_probes_mistakes():
    assert NoiseTracker(LABELS, VALIDATION, HONEST).first_transition(5).diagonal() == pytest.approx(0.75, abs=0.06)
    assert (NoiseTracker(LABELS, VALIDATION, None).first_transition(5) == np.eye(5)).all()
