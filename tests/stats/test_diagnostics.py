import numpy as np
import pytest

from dubio._noise.fit import fit_noise
from dubio._noise.model import Observations
from dubio._noise.synthetic import symmetric_noise
from dubio._selective.metrics import diagnose
from dubio._tta.views import DrawnViews, ViewOutputs
from dubio._tta.voting import Answers
from simulated import calibrated_logits


def test_the_plots_show_the_truth_through_wrong_labels():
    logits, true = calibrated_logits(20_000, 4, 2, seed=0)
    seen = Observations.of(logits / 3, symmetric_noise(true, 4, 0.3, seed=0))
    noise = fit_noise(seen)
    probabilities = noise.calibration.probabilities(seen.logits)
    answers = Answers(probabilities.argmax(1), probabilities)
    evidence = DrawnViews.whole_only(ViewOutputs(seen.logits[:, None], np.zeros((len(true), 1))))
    found = diagnose(evidence, answers, noise.posterior(seen), noise.backward_corrected(seen), [])

    confidence, accuracy = np.transpose(found.calibrated)
    assert accuracy[2:] == pytest.approx(confidence[2:], abs=0.05)
    assert all(accuracy > confidence + 0.1 for confidence, accuracy in found.raw[1:-2])
    recall = [np.mean(answers.labels[true == label] == label) for label in range(4)]
    assert found.right / found.images == pytest.approx(recall, abs=0.03)
