"""Torch modules as ONNX graphs."""

from collections.abc import Sequence

import onnx
import torch
from onnxscript import rewriter
from torch import Tensor, nn

from dubio._errors import DubioError
from dubio._inference.dinov2_graph import BATCH, OPSET
from dubio._inference.quiet import quiet
from dubio._models.backbones import Backbone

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


def exported_backbone(backbone: Backbone, *, any_batch: bool = True) -> onnx.ModelProto:
    size = backbone.architecture.image_size
    example = torch.zeros(2 if any_batch else 1, 3, size, size)
    return graph_of(backbone, {"views": example}, ["features"], batch_of=1 if any_batch else None)
