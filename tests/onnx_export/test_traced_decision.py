"""Every kind of head and of novelty score gives the same in a graph as in NumPy."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from dubio._data.blank import contrasts
from dubio._models.fitted_head import FittedHead, KernelMap
from dubio._models.names import NameEvidence
from dubio._models.readouts import Readout
from dubio._ood import ClassSupport, CosineSimilarity, Density
from dubio._settings import MethodName
from traced import as_graph

WIDTH, CLASSES, MEMBERS = 6, 3, 2


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("kind", ["linear", "ensemble", "kernel and names"])
@pytest.mark.parametrize("method", get_args(MethodName))
def test_a_head(method, kind):
    outputs = CLASSES + {"uanll": 1, "ln": 1, "lvcm": CLASSES}.get(method, 0)
    weight, bias = normal(WIDTH, MEMBERS, outputs), normal(MEMBERS, outputs)
    head = FittedHead(weight, bias, Readout(method, CLASSES, 0.7), ensemble=kind == "ensemble")
    if kind == "kernel and names":
        kernel = KernelMap(normal(WIDTH), normal(4, WIDTH) / 3, normal(4, WIDTH), normal(4))
        head = replace(head, kernel=kernel, names=NameEvidence(normal(WIDTH, CLASSES), normal(CLASSES), normal(1)))
    features = normal(7, WIDTH)
    np.testing.assert_allclose(as_graph(head.rows, features), head.rows(features), atol=1e-4, strict=True)


@pytest.mark.parametrize("kind", [ClassSupport, CosineSimilarity, Density])
def test_a_novelty_score(kind):
    labels, new = np.arange(90) % CLASSES, 2 * normal(20, WIDTH)
    features = normal(90, WIDTH) + 3 * np.eye(CLASSES, WIDTH, dtype=np.float32)[labels]
    detector = kind.fit(features, labels, np.arange(90), np.ones(90, bool), np.random.default_rng(0))
    scores = detector.scores(new)
    assert as_graph(detector._scores, new) == pytest.approx(scores, rel=1e-4, abs=1e-4)
    for threshold, alarms in ((None, 0), (float(np.median(scores)), 10)):
        detector = replace(detector, threshold=threshold)
        assert (found := as_graph(detector.is_unfamiliar, new)).tolist() == detector.unfamiliar(new).tolist()
        assert found.sum() == alarms


@pytest.mark.parametrize("side", [16, 100])
def test_the_contrast_that_tells_a_blank_image(side):
    pixels = np.random.default_rng(0).integers(0, 256, (4, side, side, 3), np.uint8)
    assert np.array_equal(as_graph(contrasts, pixels), contrasts(pixels))
