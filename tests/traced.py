"""Running a function as the graph that tracing it gives."""

import onnx

from dubio._inference.dinov2_graph import OPSET
from dubio._inference.onnx_network import session_of
from dubio._onnx.tracing import trace


def as_graph(function, *arguments):
    """The function's result from ONNX Runtime. The first axis of each argument is the batch."""
    feed = {f"input {position}": each for position, each in enumerate(arguments)}
    graph = trace(function, {name: each[:1] for name, each in feed.items()}, ["result"])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=10)
    onnx.checker.check_model(model, full_check=True)
    return session_of(model.SerializeToString(), 1).run(None, feed)[0]
