"""Torch modules as ONNX graphs, in float32 or int8."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime import quantization
from onnxscript import rewriter
from torch import Tensor, nn

from dubio._arrays import Array
from dubio._errors import DubioError
from dubio._models.backbones import Backbone

OPSET = 20
BATCH = "batch"
_MOST_BYTES = 2**31 - 2**27  # protobuf's limit, less room for the rest of a graph
_SHORTCUTS = [
    # Attention guards against a row that is masked whole, which an image never has. That costs a tenth of int8's time.
    rewriter.RewriteRule(
        lambda op, scores, zero: op.Where(op.IsNaN(weights := op.Softmax(scores, axis=-1)), zero, weights),
        lambda op, scores, **_: op.Softmax(scores, axis=-1),
    ),
    # It also adds a mask that is all zeros.
    rewriter.RewriteRule(
        lambda op, queries, keys, mask: op.Softmax(op.Add(op.MatMul(queries, keys), mask), axis=-1),
        lambda op, queries, keys, **_: op.Softmax(op.MatMul(queries, keys), axis=-1),
        lambda _, mask, **__: mask.const_value is not None and not mask.const_value.numpy().any(),
    ),
]
# Weights take 7 bits, as the sums of 8-bit products overflow on a CPU without VNNI.
_WEIGHTS = {"per_channel": True, "reduce_range": True}


def graph_of(
    module: nn.Module, examples: dict[str, Tensor], output_names: Sequence[str], *, batch_of: int | None = 1
) -> onnx.ModelProto:
    """The batch may be any multiple of `batch_of`, or with None only the example's."""
    batch = torch.export.Dim(BATCH)
    shapes = None if batch_of is None else [{0: batch if batch_of == 1 else batch_of * batch}] * len(examples)
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _MOST_BYTES:
        raise DubioError(
            "The network has over 2 GB of weights, more than an ONNX file holds. Choose a smaller --model."
        )
    try:
        with quiet(), torch.no_grad():
            program = torch.onnx.export(
                module.cpu().eval(),
                tuple(examples.values()),
                input_names=list(examples),
                output_names=list(output_names),
                opset_version=OPSET,
                dynamic_shapes=shapes,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DubioError(f"Torch cannot convert this network to ONNX: {cause}\nChoose another --model.") from error
    assert program is not None
    for rule in _SHORTCUTS:
        graph = rewriter.rewrite(program.model, [rule])
    for node in graph.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    model = program.model_proto
    del model.graph.value_info[:], model.graph.metadata_props[:]
    return model


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter and the quantiser remark on much that a user cannot act on."""
    root = logging.getLogger()
    level, handlers = root.manager.disable, list(root.handlers)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        root.handlers[:] = handlers


def backbone_graph(backbone: Backbone, *, any_batch: bool = True) -> onnx.ModelProto:
    size = backbone.architecture.image_size
    example = torch.zeros(2 if any_batch else 1, 3, size, size)
    return graph_of(backbone, {"views": example}, ["features"], batch_of=1 if any_batch else None)


def dynamic_graph(backbone: Backbone) -> onnx.ModelProto:
    """For one image, with matrix products in int8. The activations' scales are found as it runs."""
    graph = backbone_graph(backbone, any_batch=False)
    return _quantised(quantization.quantize_dynamic, graph, op_types_to_quantize=["MatMul"])


def static_graph(backbone: Backbone, batches: Iterable[Array], operators: list[str] | None = None) -> onnx.ModelProto:
    """All in int8, with scales that are fixed on these images. It suits convolutions, and ruins transformers."""
    return _quantised(
        quantization.quantize_static,
        backbone_graph(backbone),
        calibration_data_reader=_Reader(batches),
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=operators,
    )


class _Reader:
    def __init__(self, batches: Iterable[Array]) -> None:
        self._feeds = ({"views": batch} for batch in batches)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _quantised(quantise: Callable[..., None], graph: onnx.ModelProto, **options: Any) -> onnx.ModelProto:
    with quiet(), tempfile.TemporaryDirectory() as folder:
        quantise(graph, file := Path(folder, "int8.onnx"), **_WEIGHTS, **options)
        return onnx.load(file)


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
