import numpy as np
import pytest

from dubio._noise.fit import evidence_of
from dubio._noise.labels import Labels
from dubio._noise.synthetic import symmetric_noise
from dubio._selective.metrics import diagnose
from dubio._tta.views import DrawnViews, ViewOutputs
from dubio._tta.voting import Answers
from simulated import calibrated_logits


def test_the_plots_show_the_truth_through_wrong_labels():
    logits, true = calibrated_logits(20_000, 4, 2, seed=0)
    logits /= 3
    evidence = evidence_of(
        logits, Labels.single(symmetric_noise(true, 4, 0.3, seed=0)), allow_mistakes=True, cautious=False
    )
    probabilities = evidence.calibration(logits).probabilities(logits)
    answers = Answers(probabilities.argmax(1), probabilities)
    drawn = DrawnViews.whole_only(ViewOutputs(logits[:, None], np.zeros((len(true), 1))))
    found = diagnose(drawn, answers, evidence.posterior(probabilities), evidence.debiased(probabilities), [])

    confidence, accuracy = np.transpose(found.calibrated)
    assert accuracy[2:] == pytest.approx(confidence[2:], abs=0.05)
    assert all(accuracy > confidence + 0.1 for confidence, accuracy in found.raw[1:-2])
    recall = [np.mean(answers.labels[true == label] == label) for label in range(4)]
    assert found.right / found.images == pytest.approx(recall, abs=0.03)
