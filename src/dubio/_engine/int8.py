"""The backbone in 8-bit integers, run by ONNX Runtime."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import onnx
import torch
from onnxruntime import quantization
from torch import Tensor

from dubio._console import note
from dubio._data.cache import cached_bytes
from dubio._engine.graphs import BATCH, graph_of, quiet, session_of
from dubio._nn.backbones import Backbone
from dubio._outputs import Array

# Weights take 7 bits, as the sums of 8-bit products overflow on a CPU without VNNI.
_WEIGHTS = {"per_channel": True, "reduce_range": True}
_SESSIONS: WeakKeyDictionary[Backbone, Any] = WeakKeyDictionary()


def int8_backbone(backbone: Backbone) -> Callable[[Tensor], Tensor]:
    """For a backbone whose weights will not change any more. It needs no images, so convolutions stay in float32."""

    def convert() -> bytes:
        note("Converting the network to int8, once.")
        return dynamic_graph(backbone).SerializeToString()

    if backbone not in _SESSIONS:
        _SESSIONS[backbone] = session_of(cached_bytes(f"int8-{backbone.fingerprint()[:32]}.bin", convert))
    session = _SESSIONS[backbone]
    return lambda images: torch.from_numpy(session.run(None, {"views": images.contiguous().numpy()})[0])


def backbone_graph(backbone: Backbone, *, any_batch: bool = True) -> onnx.ModelProto:
    size = backbone.architecture.image_size
    example = torch.zeros(2 if any_batch else 1, 3, size, size)
    return graph_of(backbone, example, "views", ["features"], batch_of=1 if any_batch else None)


def dynamic_graph(backbone: Backbone) -> onnx.ModelProto:
    """Matrix products in int8. The activations' scales are found as it runs, for each image alone."""
    graph = backbone_graph(backbone, any_batch=False)
    return _one_at_a_time(_quantised(quantization.quantize_dynamic, graph, op_types_to_quantize=["MatMul"]))


def static_graph(backbone: Backbone, batches: Iterable[Array], operators: list[str] | None = None) -> onnx.ModelProto:
    """All in int8, with scales that are fixed on these images. It suits convolutions, and ruins transformers."""
    return _quantised(
        quantization.quantize_static,
        backbone_graph(backbone),
        calibration_data_reader=_Reader(batches),
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=operators,
    )


def is_convolutional(backbone: Backbone) -> bool:
    layers = (module for module in backbone.modules() if isinstance(module, torch.nn.Conv2d))
    return 2 * sum(layer.weight.numel() for layer in layers) > sum(map(torch.numel, backbone.parameters()))


class _Reader:
    def __init__(self, batches: Iterable[Array]) -> None:
        self._feeds = ({"views": batch} for batch in batches)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _quantised(quantise: Callable[..., None], graph: onnx.ModelProto, **options: Any) -> onnx.ModelProto:
    with quiet(), tempfile.TemporaryDirectory() as folder:
        quantise(graph, file := Path(folder, "int8.onnx"), **_WEIGHTS, **options)
        return onnx.load(file)


def _one_at_a_time(single: onnx.ModelProto) -> onnx.ModelProto:
    """Loops over the batch. A scale that a batch shared would make an answer depend on the other images in it."""
    helper, body = onnx.helper, onnx.compose.add_prefix_graph(single.graph, "single/")
    image, features = (
        [side.dim_value for side in each[0].type.tensor_type.shape.dim] for each in (body.input, body.output)
    )
    nodes = [
        helper.make_node("Constant", [], ["axis"], value_ints=[1]),
        helper.make_node("Unsqueeze", ["views", "axis"], ["batches of one"]),
        helper.make_node("Scan", ["batches of one"], ["stacked"], body=body, num_scan_inputs=1),
        helper.make_node("Flatten", ["stacked"], ["features"]),
    ]
    inputs = [helper.make_tensor_value_info("views", onnx.TensorProto.FLOAT, [BATCH, *image[1:]])]
    outputs = [helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, [BATCH, *features[1:]])]
    graph = helper.make_graph(nodes, "backbone", inputs, outputs)
    return helper.make_model(graph, opset_imports=single.opset_import, ir_version=single.ir_version)
