"""DINOv2 as an ONNX graph, from `views` [batch, 3, size, size] in 0 to 1 to `features` [batch, 2 × width].

The features are the class token beside the mean of the patch tokens. The pixels' normalisation and the layer scales
are folded into the weights.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper
from threadpoolctl import threadpool_limits

from dubio._arrays import Array
from dubio._inference.quantisation import quantised
from dubio._models.architecture import Architecture
from dubio._models.dinov2 import Config

OPSET, BATCH = 20, "batch"
_IR_VERSION = 10  # The newest that every supported ONNX Runtime reads.
_FUSED = "com.microsoft"

# Both are float32. "standard" is for any runtime, and the other uses ONNX Runtime's own fused operators.
Kind = Literal["standard", "float32"]


def dinov2_graph(
    architecture: Architecture, weights: Mapping[str, Array], kind: Kind, *, with_patches: bool = False
) -> onnx.ModelProto:
    """It takes `checked_weights`. `with_patches` adds the output `patches` [batch, patches, width]."""
    return _Graph(architecture, weights, fused=kind != "standard").model("features", *["patches"] * with_patches)


def linear_inputs_graph(architecture: Architecture, weights: Mapping[str, Array]) -> onnx.ModelProto:
    """Its outputs are the inputs [batch, tokens, channels] of the linear layers, in their order."""
    graph = _Graph(architecture, weights, fused=True)
    return graph.model(*graph.linear_inputs)


def int8_graph(architecture: Architecture, weights: Mapping[str, Array], sample: Iterator[Array]) -> onnx.ModelProto:
    """It takes one image, and is fitted on a sample of the outputs of `linear_inputs_graph`."""
    with threadpool_limits(1):  # Sums depend on the number of threads, and the graph must not.
        return _Int8Graph(architecture, weights, sample).model("features")


class _Graph:
    """Each private method adds nodes, and returns the name of their result."""

    batch: str | int = BATCH

    def __init__(self, architecture: Architecture, weights: Mapping[str, Array], *, fused: bool) -> None:
        self._config, self._weights, self._fused = Config.of(architecture.config), weights, fused
        self._size = architecture.image_size
        self._patches = math.prod(self._config.grid(self._size))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.linear_inputs: list[str] = []
        tokens = self._embedded("views", architecture)
        for index in range(self._config.num_hidden_layers):
            tokens = self._op("Add", tokens, self._attention(tokens, f"encoder.layer.{index}"))
            tokens = self._op("Add", tokens, self._mlp(tokens, f"encoder.layer.{index}"))
        inputs = [self._norm(tokens, *self._affine("layernorm")), self._named(_ints(1, self._patches))]
        self.nodes.append(helper.make_node("Split", inputs, ["class", "patches"], axis=1))
        both = self._op("Concat", "class", self._op("ReduceMean", "patches", _ints(1)), axis=2)
        self.nodes.append(helper.make_node("Flatten", [both], ["features"]))

    def model(self, *outputs: str) -> onnx.ModelProto:
        width, size = self._config.hidden_size, self._size
        shapes = {"views": [3, size, size], "features": [2 * width], "patches": [self._patches, width]}

        def described(name: str) -> onnx.ValueInfoProto:
            shape = [self.batch, *shapes[name]] if name in shapes else None
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        opsets = [helper.make_opsetid("", OPSET), *[helper.make_opsetid(_FUSED, 1)] * self._fused]
        body = helper.make_graph(self.nodes, "dinov2", [described("views")], list(map(described, outputs)))
        model = helper.make_model(body, opset_imports=opsets, ir_version=_IR_VERSION)
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in self.constants.items())
        return model

    def _named(self, value: str | Array) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self.constants)}"
        self.constants[name] = value.astype(np.float32, copy=False) if value.dtype.kind == "f" else value
        return name

    def _op(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [self._named(each) for each in inputs], [output], **attributes))
        return output

    def _embedded(self, images: str, architecture: Architecture) -> str:
        config, width = self._config, self._config.hidden_size
        kernel, bias = self._affine("embeddings.patch_embeddings.projection")
        kernel = kernel / np.reshape(architecture.std, (3, 1, 1))
        bias = bias - (kernel * np.reshape(architecture.mean, (3, 1, 1))).sum((1, 2, 3))
        grid = self._op("Conv", images, kernel[:, ::-1] if architecture.bgr else kernel, bias, strides=config.patch)
        patches = self._op("Transpose", self._op("Reshape", grid, _ints(0, width, -1)), perm=[0, 2, 1])
        # The class token's place is padded with zeros, and the token itself is added with the positions.
        positions = self._weights["embeddings.position_embeddings"][0]
        first = positions[:1] + self._weights["embeddings.cls_token"][0]
        added = np.concatenate([first, _resized(positions[1:], *config.grid(architecture.image_size))])
        return self._op("Add", self._op("Pad", patches, _ints(0, 1, 0, 0, 0, 0)), added)

    def _norm(self, tokens: str, scale: Array, bias: Array) -> str:
        return self._op("LayerNormalization", tokens, scale, bias, epsilon=float(self._config.layer_norm_eps))

    def _attention(self, tokens: str, block: str) -> str:
        heads, width = self._config.num_attention_heads, self._config.hidden_size
        parts = [self._affine(f"{block}.attention.attention.{each}") for each in ("query", "key", "value")]
        matrix, bias = map(np.concatenate, zip(*parts, strict=True))
        inputs = self._linear(tokens, matrix, bias, f"{block}.norm1", parts=3)
        if not self._fused:
            queries, keys, values = (
                self._op("Transpose", self._op("Reshape", each, _ints(0, 0, heads, width // heads)), perm=order)
                for each, order in zip(inputs, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
            )
            scores = self._op("Mul", self._op("MatMul", queries, keys), np.array((width // heads) ** -0.5))
            by_head = self._op("MatMul", self._op("Softmax", scores), values)
            mixed = self._op("Reshape", self._op("Transpose", by_head, perm=[0, 2, 1, 3]), _ints(0, 0, width))
        else:
            mixed = self._op("MultiHeadAttention", *inputs, num_heads=heads, domain=_FUSED)
        return self._scaled_linear(mixed, f"{block}.attention.output.dense", f"{block}.layer_scale1")

    def _mlp(self, tokens: str, block: str) -> str:
        gated = self._config.use_swiglu_ffn
        first, second = ("weights_in", "weights_out") if gated else ("fc1", "fc2")
        inner = self._linear(tokens, *self._affine(f"{block}.mlp.{first}"), f"{block}.norm2", parts=1 + gated)
        active = self._activated(inner[0], "silu" if gated else self._config.hidden_act)
        active = self._op("Mul", active, inner[1]) if gated else active
        return self._scaled_linear(active, f"{block}.mlp.{second}", f"{block}.layer_scale2")

    def _activated(self, values: str, activation: str) -> str:
        if activation.startswith("gelu"):
            return self._op("Gelu", values, approximate="none" if activation == "gelu" else "tanh")
        if activation == "relu":
            return self._op("Relu", values)
        return self._op("Mul", values, self._op("Sigmoid", values))

    def _affine(self, layer: str) -> tuple[Array, Array]:
        matrix = self._weights[f"{layer}.weight"]
        return matrix, self._weights.get(f"{layer}.bias", np.zeros(len(matrix), np.float32))

    def _scaled_linear(self, values: str, layer: str, layer_scale: str) -> str:
        (matrix, bias), scale = self._affine(layer), self._weights[f"{layer_scale}.lambda1"]
        return self._linear(values, matrix * scale[:, None], bias * scale)[0]

    def _linear(self, values: str, matrix: Array, bias: Array, norm: str = "", parts: int = 1) -> list[str]:
        """The outputs of `matrix` [outputs, inputs] in equal parts, after the layer norm of this name, if any."""
        values = self._norm(values, *self._affine(norm)) if norm else values
        self.linear_inputs.append(values)
        joined = self._op("Add", self._op("MatMul", values, matrix.T), bias)
        if parts == 1:
            return [joined]
        outputs = [f"{joined}/{part}" for part in range(parts)]
        self.nodes.append(helper.make_node("Split", [joined], outputs, axis=2, num_outputs=parts))
        return outputs


class _Int8Graph(_Graph):
    """The inputs' steps are found as it runs, over all of its input. So it takes one image."""

    batch = 1

    def __init__(self, architecture: Architecture, weights: Mapping[str, Array], sample: Iterator[Array]) -> None:
        self._sample = sample
        super().__init__(architecture, weights, fused=True)

    def _activated(self, values: str, activation: str) -> str:
        # GELU by tanh is a third faster, and its error of 0.0005 is far under a step.
        return super()._activated(values, "gelu_new" if activation == "gelu" else activation)

    def _linear(self, values: str, matrix: Array, bias: Array, norm: str = "", parts: int = 1) -> list[str]:
        layer = quantised(matrix, bias, next(self._sample), shifted=bool(norm))
        if norm:
            scale, shift = self._affine(norm)
            values = self._norm(values, scale / layer.scale, (shift - layer.shift) / layer.scale)
        elif (layer.scale > 1).any():
            values = self._op("Mul", values, 1 / layer.scale)
        integers, step, zero = (f"{values}/{each}" for each in ("integers", "step", "zero"))
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [values], [integers, step, zero]))
        # A product for each part saves copying their outputs apart.
        split = (np.split(each, parts, -1) for each in (layer.integers, layer.steps, layer.bias))
        return [
            self._op("MatMulIntegerToFloat", integers, weights, step, steps, zero, "", own_bias, domain=_FUSED)
            for weights, steps, own_bias in zip(*split, strict=True)
        ]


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
