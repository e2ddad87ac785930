import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dubio._selective.metrics import brier_score, expected_calibration_error, negative_log_likelihood
from simulated import calibrated_probabilities


def literal_ece(answers, bins):
    total = 0
    for index in range(bins):
        inside = [(c, r) for c, r in answers if index / bins < c <= (index + 1) / bins or c == index == 0]
        if inside:
            confidence = sum(c for c, _ in inside) / len(inside)
            accuracy = sum(r for _, r in inside) / len(inside)
            total += len(inside) / len(answers) * abs(confidence - accuracy)
    return total


confidences = st.floats(0, 1) | st.sampled_from([0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0])


@given(st.lists(st.tuples(confidences, st.booleans()), min_size=1), st.sampled_from([1, 10, 15, 32]))
def test_ece_equals_the_literal_version(answers, bins):
    confidence, correct = map(np.array, zip(*answers, strict=True))
    assert expected_calibration_error(confidence, correct, bins) == pytest.approx(literal_ece(answers, bins))


def test_full_confidence_belongs_to_the_last_bin():
    assert expected_calibration_error(np.array([0.95, 1.0]), np.array([True, False]), 10) == pytest.approx(0.475)


def test_nll_and_brier_equal_the_literal_versions():
    probabilities, labels = calibrated_probabilities(30, 4, 1, seed=0)
    pairs = list(zip(probabilities, labels, strict=True))
    nll = sum(-math.log(row[label]) for row, label in pairs) / 30
    brier = sum((p - (k == label)) ** 2 for row, label in pairs for k, p in enumerate(row)) / 30
    assert negative_log_likelihood(probabilities, labels) == pytest.approx(nll)
    assert brier_score(probabilities, labels) == pytest.approx(brier)


def test_nll_of_an_impossible_label_is_finite():
    assert math.isfinite(negative_log_likelihood(np.array([[1.0, 0.0]]), np.array([1])))
