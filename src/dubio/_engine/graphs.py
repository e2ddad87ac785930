"""Torch modules as ONNX graphs, and running those."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
import onnxruntime
import torch
from onnxscript import rewriter
from torch import Tensor, nn

from dubio._errors import DubioError

OPSET = 20
BATCH = "batch"
_MOST_BYTES = 2**31 - 2**27  # protobuf's limit, less room for the rest of a graph
# Attention guards against a row that is masked whole, which an image never has. The guard costs a tenth of int8's time.
_WITHOUT_GUARD = rewriter.RewriteRule(
    lambda op, scores, zero: op.Where(op.IsNaN(weights := op.Softmax(scores, axis=-1)), zero, weights),
    lambda op, scores, **_: op.Softmax(scores, axis=-1),
)


def graph_of(
    module: nn.Module, example: Tensor, input_name: str, output_names: Sequence[str], *, batch_of: int | None = 1
) -> onnx.ModelProto:
    """The batch may be any multiple of `batch_of`, or with None only the example's."""
    batch = torch.export.Dim(BATCH)
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _MOST_BYTES:
        raise DubioError(
            "The network has over 2 GB of weights, more than an ONNX file holds. Choose a smaller --model."
        )
    try:
        with quiet(), torch.no_grad():
            program = torch.onnx.export(
                module.cpu().eval(),
                (example,),
                input_names=[input_name],
                output_names=output_names,
                opset_version=OPSET,
                dynamic_shapes=None if batch_of is None else ({0: batch if batch_of == 1 else batch_of * batch},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DubioError(f"Torch cannot convert this network to ONNX: {cause}\nChoose another --model.") from error
    assert program is not None
    graph = rewriter.rewrite(program.model, [_WITHOUT_GUARD])
    for node in graph.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    model = program.model_proto
    del model.graph.value_info[:], model.graph.metadata_props[:]
    return model


def chained(first: onnx.ModelProto, *rest: onnx.ModelProto) -> onnx.ModelProto:
    """Each graph's one output feeds the next one's input."""
    for position, graph in enumerate(rest):
        graph = onnx.compose.add_prefix(graph, f"{position}/", rename_outputs=graph is not rest[-1])
        first = onnx.compose.merge_models(first, graph, [(first.graph.output[0].name, graph.graph.input[0].name)])
    # Each graph calls its own first dimension `BATCH`, and a runtime takes dimensions of one name to be equal.
    del first.graph.value_info[:]
    return first


def session_of(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Threads that wait by spinning take the cores from decoding.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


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
