"""A torch backbone as an ONNX graph."""

import onnx
import torch
from onnxscript import rewriter

from dubio._errors import DubioError
from dubio._inference.dinov2_graph import BATCH, OPSET
from dubio._inference.quiet import quiet
from dubio._models.hub import first_line
from dubio._torch.models.backbones import Backbone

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


def exported_backbone(module: Backbone, *, any_batch: bool = True) -> onnx.ModelProto:
    """Without `any_batch`, the graph takes one image at a time."""
    size = module.architecture.image_size
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _MOST_BYTES:
        raise DubioError(
            "The network has over 2 GB of weights, more than an ONNX file holds. Choose a smaller --model."
        )
    try:
        with quiet(), torch.no_grad():
            program = torch.onnx.export(
                module.cpu().eval(),
                (torch.zeros(2 if any_batch else 1, 3, size, size),),
                input_names=["views"],
                output_names=["features"],
                opset_version=OPSET,
                dynamic_shapes=[{0: torch.export.Dim(BATCH)}] if any_batch else None,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise DubioError(f"Torch cannot convert this network to ONNX: {cause}\nChoose another --model.") from error
    assert program is not None
    for rule in _SHORTCUTS:
        graph = rewriter.rewrite(program.model, [rule])
    for node in graph.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    model = program.model_proto
    del model.graph.value_info[:], model.graph.metadata_props[:]
    return model
