"""Comparing an exported file with `predict`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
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


def metadata_of(file):
    return {each.key: each.value for each in onnx.load(file).metadata_props}


def assert_nothing_private(file):
    """The models and the images of the tests lie in the temporary folder, and the exporter's stack traces name code."""
    content = Path(file).read_bytes()
    folders = [tempfile.gettempdir(), sys.prefix, str(Path(__file__).parents[1]), "pytest-of", "site-packages"]
    signs = [*map(str.encode, folders), b'.py"', b".py:", b".png", b"\x89PNG", b"JFIF", b"WEBP", b"data:image"]
    assert [sign for sign in signs if sign in content] == []
