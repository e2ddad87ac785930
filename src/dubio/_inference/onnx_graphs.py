"""Any backbone as an ONNX graph, in float32 or int8. Only those other than DINOv2 need torch."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from dubio._arrays import Array
from dubio._audit.unrelated import unrelated_pictures
from dubio._errors import DubioError
from dubio._inference.dinov2_graph import BATCH, dinov2_graph, int8_graph, linear_inputs_graph
from dubio._inference.onnx_network import session_of, thread_count
from dubio._inference.quiet import quiet
from dubio._models.architecture import Architecture
from dubio._models.hub import first_line
from dubio._models.stored import StoredBackbone

# Weights take 7 bits, as the sums of 8-bit products overflow on a CPU without VNNI.
_WEIGHTS = {"per_channel": True, "reduce_range": True}
_SAMPLED_PATCHES = 256  # of each picture, to bound the memory for a large --image-size


def backbone_graph(backbone: StoredBackbone, *, int8: bool) -> onnx.ModelProto:
    """From `views` [batch, 3, size, size] in 0 to 1 to `features` [batch, width].

    In float32 it takes any batch, and has only standard operators. In int8 it is the graph that `predict` runs: it
    takes one image, as the activations' scales are found as it runs, and may have ONNX Runtime's own operators.
    """
    if backbone.is_dinov2:
        network = backbone.architecture, backbone.dinov2_weights()
        return int8_graph(*network, _sample_of_inputs(*network)) if int8 else dinov2_graph(*network, "standard")
    module = backbone.module()
    from dubio._torch.export import exported_backbone

    graph = exported_backbone(module, any_batch=not int8)
    return _quantised("quantize_dynamic", graph, op_types_to_quantize=["MatMul"]) if int8 else graph


def _sample_of_inputs(architecture: Architecture, weights: Mapping[str, Array]) -> Iterator[Array]:
    """The pictures are generated, so that all data sets share one graph and its cached features."""
    session, pictures = session_of(linear_inputs_graph(architecture, weights).SerializeToString(), thread_count()), []
    for pixels in unrelated_pictures().load(architecture.image_size, 1):
        inputs = session.run(None, {"views": pixels.transpose(2, 0, 1)[None] / np.float32(255)})
        stride = math.ceil((inputs[0].shape[1] - 1) / _SAMPLED_PATCHES)  # The class token is first, and so is kept.
        pictures.append([each[0, ::stride].copy() for each in inputs])
    return map(np.stack, zip(*pictures, strict=True))


def static_graph(backbone: StoredBackbone, batches: Iterable[Array]) -> onnx.ModelProto:
    """All in int8, with scales that are fixed on these images. It suits convolutions, and ruins transformers."""
    from onnxruntime.quantization import QuantType

    return _quantised(
        "quantize_static",
        backbone_graph(backbone, int8=False),
        calibration_data_reader=_Reader(batches),
        activation_type=QuantType.QUInt8,
    )


class _Reader:
    def __init__(self, batches: Iterable[Array]) -> None:
        self._feeds = ({"views": batch} for batch in batches)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _quantised(quantiser: str, graph: onnx.ModelProto, **options: Any) -> onnx.ModelProto:
    from onnxruntime import quantization  # It imports torch where that is installed.

    try:
        with quiet(), tempfile.TemporaryDirectory() as folder:
            getattr(quantization, quantiser)(graph, file := Path(folder, "int8.onnx"), **_WEIGHTS, **options)
            return onnx.load(file)
    except Exception as error:  # The quantiser raises plain exceptions of many kinds.
        raise DubioError(
            f"ONNX Runtime cannot convert this network to int8: {first_line(error)}\n"
            "Use float32: pass --device cpu, or --no-int8 to export."
        ) from error


def one_at_a_time(single: onnx.ModelProto) -> onnx.ModelProto:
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
