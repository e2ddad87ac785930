"""A few images cannot tell a model that errs from a perfect one with wrong labels."""

from dataclasses import replace

import numpy as np
import pytest

from dubio._noise.fit import evidence_of
from dubio._noise.labels import Labels
from dubio._selective.estimation import estimate_errors
from dubio._tta.voting import Answers


def estimated_accuracy(logits, labels):
    evidence = evidence_of(logits, labels, allow_mistakes=True, cautious=False)
    evidence = evidence.trusting_unlearnt_classes(logits, np.bincount(labels.label))
    probabilities = evidence.calibration(logits).probabilities(logits)
    return estimate_errors(logits, evidence, Answers(probabilities.argmax(1), probabilities))[2].estimate


@pytest.mark.parametrize(("subjects", "frames", "expected"), [(20, 1, 0.8), (20, 6, 0.8), (200, 1, 1)])
def test_sure_mistakes_are_blamed_on_the_labels_only_where_a_class_has_enough_subjects(subjects, frames, expected):
    random, given = np.random.default_rng(0), np.arange(subjects) % 10
    logits, wrong = random.normal(size=(subjects, 10)), np.arange(subjects) < subjects / 5
    answers = (given + wrong * random.integers(1, 10, subjects)) % 10
    logits[np.arange(subjects), answers] += random.uniform(6, 10, subjects)
    labels = replace(Labels.single(given.repeat(frames)), groups=np.arange(subjects).repeat(frames))
    assert estimated_accuracy(logits.repeat(frames, 0), labels) == pytest.approx(expected, abs=0.02)


def test_a_model_that_is_worse_than_chance_is_not_taken_for_a_good_one():
    # Where nothing can be learnt, holding an image out makes its own class the rarest, and so the least likely.
    random, given = np.random.default_rng(0), np.arange(80) % 10
    logits = random.normal(size=(80, 10))
    logits[np.arange(80), (given + random.integers(1, 10, 80)) % 10] += 4
    logits[np.arange(80), given] -= 1
    assert estimated_accuracy(logits, Labels.single(given)) < 0.2
