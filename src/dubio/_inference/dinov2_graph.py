"""DINOv2 as an ONNX graph, from `views` [batch, 3, size, size] in 0 to 1 to `features` [batch, 2 × width].

The features are the class token beside the mean of the patch tokens. The pixels' normalisation and the layer scales
are folded into the weights. The norms' scales are not, as that makes int8 coarser.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dubio._arrays import Array
from dubio._models.architecture import Architecture
from dubio._models.dinov2 import Config

OPSET, BATCH = 20, "batch"
_IR_VERSION = 10  # The newest that every supported ONNX Runtime reads.
_FUSED = "com.microsoft"
# Weights take 7 bits, as the sums of 8-bit products overflow on a CPU without VNNI.
_LARGEST_WEIGHT = 63

# "standard" is float32 for any runtime. The others use ONNX Runtime's own fused operators, and int8 takes one image.
Kind = Literal["standard", "float32", "int8"]


def dinov2_graph(
    architecture: Architecture, weights: Mapping[str, Array], kind: Kind, *, with_patches: bool = False
) -> onnx.ModelProto:
    """It takes `checked_weights`. `with_patches` adds the output `patches` [batch, patches, width]."""
    config = Config.of(architecture.config)
    graph = _Graph(config, weights, kind)
    tokens = graph.embedded("views", architecture)
    for index in range(config.num_hidden_layers):
        tokens = graph.op("Add", tokens, graph.attention(tokens, f"encoder.layer.{index}"))
        tokens = graph.op("Add", tokens, graph.mlp(tokens, f"encoder.layer.{index}"))
    tokens = graph.norm(tokens, "layernorm")
    count, width, size = math.prod(config.grid(architecture.image_size)), config.hidden_size, architecture.image_size
    graph.nodes.append(helper.make_node("Split", [tokens, graph.named(_ints(1, count))], ["class", "patches"], axis=1))
    both = graph.op("Concat", "class", graph.op("ReduceMean", "patches", _ints(1)), axis=2)
    graph.nodes.append(helper.make_node("Flatten", [both], ["features"]))

    def batched(name: str, *shape: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1 if kind == "int8" else BATCH, *shape])

    outputs = [batched("features", 2 * width), *([batched("patches", count, width)] if with_patches else [])]
    opsets = [helper.make_opsetid("", OPSET), *([] if kind == "standard" else [helper.make_opsetid(_FUSED, 1)])]
    body = helper.make_graph(graph.nodes, "dinov2", [batched("views", 3, size, size)], outputs)
    model = helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in graph.constants.items())
    return model


class _Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, config: Config, weights: Mapping[str, Array], kind: Kind) -> None:
        self._config, self._weights, self._kind = config, weights, kind
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}

    def named(self, value: str | Array) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self.constants)}"
        self.constants[name] = value.astype(np.float32, copy=False) if value.dtype.kind == "f" else value
        return name

    def op(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [self.named(each) for each in inputs], [output], **attributes))
        return output

    def embedded(self, images: str, architecture: Architecture) -> str:
        config, width = self._config, self._config.hidden_size
        kernel, bias = self._affine("embeddings.patch_embeddings.projection")
        kernel = kernel / np.reshape(architecture.std, (3, 1, 1))
        bias = bias - (kernel * np.reshape(architecture.mean, (3, 1, 1))).sum((1, 2, 3))
        grid = self.op("Conv", images, kernel[:, ::-1] if architecture.bgr else kernel, bias, strides=config.patch)
        patches = self.op("Transpose", self.op("Reshape", grid, _ints(0, width, -1)), perm=[0, 2, 1])
        # The class token's place is padded with zeros, and the token itself is added with the positions.
        positions = self._weights["embeddings.position_embeddings"][0]
        first = positions[:1] + self._weights["embeddings.cls_token"][0]
        added = np.concatenate([first, _resized(positions[1:], *config.grid(architecture.image_size))])
        return self.op("Add", self.op("Pad", patches, _ints(0, 1, 0, 0, 0, 0)), added)

    def norm(self, tokens: str, layer: str) -> str:
        return self.op("LayerNormalization", tokens, *self._affine(layer), epsilon=float(self._config.layer_norm_eps))

    def attention(self, tokens: str, block: str) -> str:
        heads, width = self._config.num_attention_heads, self._config.hidden_size
        parts = [self._affine(f"{block}.attention.attention.{each}") for each in ("query", "key", "value")]
        joined = self._linear(self.norm(tokens, f"{block}.norm1"), *map(np.concatenate, zip(*parts, strict=True)))
        inputs = [f"{joined}/{each}" for each in ("queries", "keys", "values")]
        self.nodes.append(helper.make_node("Split", [joined], inputs, axis=2, num_outputs=3))
        if self._kind == "standard":
            queries, keys, values = (
                self.op("Transpose", self.op("Reshape", each, _ints(0, 0, heads, width // heads)), perm=order)
                for each, order in zip(inputs, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
            )
            scores = self.op("Mul", self.op("MatMul", queries, keys), np.array((width // heads) ** -0.5))
            by_head = self.op("MatMul", self.op("Softmax", scores), values)
            mixed = self.op("Reshape", self.op("Transpose", by_head, perm=[0, 2, 1, 3]), _ints(0, 0, width))
        else:
            mixed = self.op("MultiHeadAttention", *inputs, num_heads=heads, domain=_FUSED)
        return self._scaled_linear(mixed, f"{block}.attention.output.dense", f"{block}.layer_scale1")

    def mlp(self, tokens: str, block: str) -> str:
        first, second = ("weights_in", "weights_out") if self._config.use_swiglu_ffn else ("fc1", "fc2")
        inner = self._linear(self.norm(tokens, f"{block}.norm2"), *self._affine(f"{block}.mlp.{first}"))
        if self._config.use_swiglu_ffn:
            gate, value = f"{inner}/gate", f"{inner}/value"
            self.nodes.append(helper.make_node("Split", [inner], [gate, value], axis=2, num_outputs=2))
            active = self.op("Mul", self._activated(gate, "silu"), value)
        else:
            active = self._activated(inner, self._config.hidden_act)
        return self._scaled_linear(active, f"{block}.mlp.{second}", f"{block}.layer_scale2")

    def _activated(self, values: str, activation: str) -> str:
        if activation.startswith("gelu"):
            return self.op("Gelu", values, approximate="none" if activation == "gelu" else "tanh")
        return self.op("Relu", values) if activation == "relu" else self.op("Mul", values, self.op("Sigmoid", values))

    def _affine(self, layer: str) -> tuple[Array, Array]:
        matrix = self._weights[f"{layer}.weight"]
        return matrix, self._weights.get(f"{layer}.bias", np.zeros(len(matrix), np.float32))

    def _scaled_linear(self, values: str, layer: str, layer_scale: str) -> str:
        (matrix, bias), scale = self._affine(layer), self._weights[f"{layer_scale}.lambda1"]
        return self._linear(values, matrix * scale[:, None], bias * scale)

    def _linear(self, values: str, matrix: Array, bias: Array) -> str:
        """`matrix` is [outputs, inputs]. In int8 each output has its own scale, and the input's is found as it runs."""
        if self._kind != "int8":
            return self.op("Add", self.op("MatMul", values, matrix.T), bias)
        scales = np.maximum(np.abs(matrix).max(1) / _LARGEST_WEIGHT, np.finfo(np.float32).tiny)
        integers = np.rint(matrix / scales[:, None]).astype(np.int8)
        return self.op("DynamicQuantizeMatMul", values, integers.T, scales, "", bias, domain=_FUSED)


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


def _resized(positions: Array, rows: int, columns: int) -> Array:
    """A square grid of embeddings [side², width] at another size, as torch's bicubic interpolation gives it."""
    if len(positions) == rows * columns:
        return positions
    side = math.isqrt(len(positions))
    across = _bicubic(side, columns) @ positions.reshape(side, side, -1)
    return (_bicubic(side, rows) @ across.reshape(side, -1)).reshape(rows * columns, -1)


def _bicubic(before: int, after: int) -> Array:
    """The matrix [after, before] of Keys' kernel with a = −0.75. Taps beyond an edge take the edge's value."""
    centres = (np.arange(after)[:, None] + 0.5) * before / after - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    a, x = -0.75, np.abs(taps - centres)
    shares = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    return (shares[..., None] * (taps.clip(0, before - 1)[..., None] == np.arange(before))).sum(1)
