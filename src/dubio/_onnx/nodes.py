"""The nodes of an ONNX graph, each of which holds its inputs, and their conversion to ONNX's own format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from dubio._arrays import Array


@dataclass(frozen=True, eq=False)
class Node:
    """The first output of an operator. An input that is an array is a constant, and one that is None is left out."""

    operator: str
    inputs: tuple["Node | Array | None", ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Value:
    """A node with its type and shape. A side that depends on the size of the batch is None."""

    node: Node | Array
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]


def node(operator: str, *inputs: Node | Array | None, **attributes: Any) -> Node:
    return Node(operator, inputs, attributes)


def element_type(dtype: np.dtype[Any]) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def graph_of(inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> onnx.GraphProto:
    """The graph of just those nodes that the outputs need."""
    graph, names = onnx.GraphProto(name="traced"), {id(value.node): name for name, value in inputs.items()}

    def name_of(source: Node | Array | None) -> str:
        if source is None:
            return ""
        if id(source) in names:
            return names[id(source)]
        name = names[id(source)] = f"{source.operator if isinstance(source, Node) else 'constant'}_{len(names)}"
        if isinstance(source, Node):
            results = [name, f"{name}_positions"] if source.operator == "TopK" else [name]
            arguments = list(map(name_of, source.inputs))
            graph.node.append(onnx.helper.make_node(source.operator, arguments, results, **source.attributes))
        else:
            graph.initializer.append(onnx.numpy_helper.from_array(source, name))
        return name

    for name, value in outputs.items():
        graph.node.append(onnx.helper.make_node("Identity", [name_of(value.node)], [name]))
    for described, values in ((graph.input, inputs), (graph.output, outputs)):
        for name, value in values.items():
            described.append(onnx.helper.make_tensor_value_info(name, element_type(value.dtype), value.shape))
    return graph
