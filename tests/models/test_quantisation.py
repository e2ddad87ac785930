"""A linear layer in int8, against float32 and against plain rounding."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dubio._inference import quantisation
from dubio._inference.onnx_graphs import backbone_graph
from dubio._inference.onnx_network import session_of
from dubio._inference.quantisation import quantised
from dubio._models.loading import load_backbone
from pictures import write_dinov2


def layer_and_inputs(seed, inputs=96):
    """The inputs are correlated and off centre, and two channels are far larger than the rest."""
    random = np.random.default_rng(seed)
    sample = random.normal(size=(8, 60, 12)) @ random.normal(size=(12, inputs)) + random.normal(2, 1, (8, 60, inputs))
    matrix = random.normal(size=(20, inputs))
    sample[..., :2] *= 30
    matrix[:, :2] /= 30
    return (each.astype(np.float32) for each in (matrix, random.normal(size=20), sample))


def in_8_bits(values):
    step = np.ptp(values, (1, 2), keepdims=True) / 255
    return np.rint(values / step) * step


@pytest.mark.parametrize("shifted", [True, False])
def test_new_inputs_have_a_fraction_of_the_error_of_plain_rounding(shifted):
    matrix, bias, inputs = layer_and_inputs(0)
    layer, new = quantised(matrix, bias, inputs[:6], shifted=shifted), inputs[6:]
    steps = np.abs(matrix).max(1) / 63
    plain = in_8_bits(new) @ np.rint(matrix.T / steps) * steps + bias
    found = in_8_bits((new - layer.shift) / layer.scale) @ layer.integers * layer.steps + layer.bias
    true = new @ matrix.T + bias
    assert np.linalg.norm(found - true) < 0.2 * np.linalg.norm(plain - true)
    assert layer.shift.any() == shifted


def test_rounding_in_blocks_is_the_literal_greedy_search():
    """After each weight is rounded, those that are left take the values with the least error in the outputs."""
    random = np.random.default_rng(0)
    weights, inputs = random.normal(0, 10, (70, 5)), random.normal(size=(200, 9)) @ random.normal(size=(9, 70))
    covariance = np.cov(inputs.T)
    damped = covariance + quantisation._DAMPING * covariance.diagonal().mean() * np.eye(70)
    expected = weights.copy()
    for done in range(1, 71):
        expected[done - 1] = np.rint(expected[done - 1])
        errors = damped[done:, :done] @ (weights - expected)[:done]
        expected[done:] = weights[done:] + np.linalg.solve(damped[done:, done:], errors)
    assert np.array_equal(quantisation._rounded(weights, covariance), expected)
    assert not np.array_equal(np.rint(weights), expected)


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([3, 4, 33, 400]), st.sampled_from([-3, 0, 3]))
def test_onnx_runtime_sums_the_largest_inputs_exactly(seed, inputs, offset):
    """Without VNNI, a pair of weights that is too large would saturate."""
    matrix, bias, sample = layer_and_inputs(seed, inputs)
    integers = quantised(matrix + offset, bias, sample, shifted=True).integers
    assert np.abs(integers[:-1:2].astype(int) + integers[1::2]).max() <= 127
    graph = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> g (uint8[7, K] x) => (int32[7, 20] y) { y = MatMulInteger(x, w) }'
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(integers, "w"))
    [sums] = session_of(graph.SerializeToString(), 1).run(None, {"x": np.full((7, inputs), 255, np.uint8)})
    assert (sums == 255 * integers.sum(0, int)).all()


def test_a_layer_without_weights_or_varying_inputs_gives_its_bias():
    layer = quantised(np.zeros((2, 4), "f4"), np.ones(2, "f4"), np.zeros((2, 3, 4), "f4"), shifted=True)
    assert (layer.integers.any(), layer.bias.tolist(), layer.scale.tolist()) == (False, [1, 1], [1] * 4)


def test_the_graph_is_the_same_on_any_number_of_threads(monkeypatch):
    """Its digest keys the cached features."""
    backbone, graphs = load_backbone(write_dinov2("model", hidden_size=96), 80), set()
    for threads in (1, 3):
        monkeypatch.setattr("dubio._inference.onnx_graphs.thread_count", lambda threads=threads: threads)
        graphs.add(backbone_graph(backbone, int8=True).SerializeToString())
    assert len(graphs) == 1
