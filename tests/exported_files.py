"""Comparing an exported file with `predict`."""

import numpy as np
import onnxruntime
import pytest

from dubio._inference.predictor import STATUSES, Decision
from pictures import CLASSES, pictures

# At the backbones' own size, so that nothing is resized. The last is unfamiliar.
IMAGES = (
    np.concatenate([pictures(59, seed=3, blur=40)[0], np.full((1, 8, 8, 3), 255, np.uint8)]).repeat(2, 1).repeat(2, 2)
)


def answers_of(file, images=IMAGES):
    return onnxruntime.InferenceSession(file).run(Decision._fields, {"images": images})


def assert_same(outputs, expected):
    label, confidence, status, variance, candidates, probabilities = map(np.asarray, outputs)
    assert np.array(CLASSES)[label].tolist() == expected.label.tolist()
    assert np.array(STATUSES)[status].tolist() == expected.status.tolist()
    assert confidence == pytest.approx(expected.confidence.to_numpy(), abs=2e-3)
    assert variance == pytest.approx(expected.variance.to_numpy(), rel=2e-3, nan_ok=True)
    assert [set(np.array(CLASSES)[row]) for row in candidates] == list(map(set, expected.candidates))
    assert probabilities == pytest.approx(expected.iloc[:, -3:].to_numpy(), abs=2e-3)
