"""Joining the steps and the backbone into one graph, which draws a further view only of the images that need it."""

import onnx
import onnx.parser

from dubio._inference.dinov2_graph import BATCH, OPSET
from dubio._onnx.steps import Steps

# This is ONNX's own text format. View, Backbone, Row, Doubtful and Decide stand for the graphs of those names.
_MODEL = """
<ir_version: 10, opset_import: ["": {opset}]>
dubio (uint8[{batch}, {side}, {side}, 3] images) => (
    {label} label, float[{batch}] confidence, int64[{batch}] status, float[{batch}] variance,
    bool[{batch}, {classes}] candidates, float[{batch}, {classes}] probabilities{more}
) <int64 zero = {{0}}, int64[1] second_axis = {{1}}> {{
    count = Shape <end = 1> (images)
    {draw}
    {outputs} = Decide(table, images)
}}
"""
_WHOLE_ONLY = """
    views = Expand(zero, count)
    pixels = View(images, views)
    features = Backbone(pixels)
    row = Row(features)
    table = Unsqueeze(row, second_axis)
"""
_WHILE_IN_DOUBT = """
    most = Constant <value_int = {views}> ()
    sides = Constant <value_ints = [{views}, {columns}]> ()
    shape = Concat <axis = 0> (count, sides)
    blank_table = ConstantOfShape <value = float[1] {{nan}}> (shape)
    all_true = ConstantOfShape <value = bool[1] {{1}}> (count)
    begin = Constant <value = bool {{1}}> ()
    settled, table = Loop(most, begin, all_true, blank_table) <
        body = each_view (int64 view, bool go_on, bool[?] wanted, float[?, ?, ?] earlier)
            => (bool more, bool[?] doubtful, float[?, ?, ?] later) {{
            across = NonZero(wanted)
            positions = Transpose(across)
            chosen = GatherND(images, positions)
            column_shape = Shape(positions)
            column = Expand(view, column_shape)
            views = Squeeze(column, second_axis)
            pixels = View(chosen, views)
            features = Backbone(pixels)
            row = Row(features)
            places = Concat <axis = 1> (positions, column)
            later = ScatterND(earlier, places, row)
            doubtful = Doubtful(later)
            ones = Cast <to = 7> (doubtful)
            left = ReduceSum <keepdims = 0> (ones)
            more = Greater(left, zero)
        }}
    >
"""


def assembled(steps: Steps, backbone: onnx.ModelProto, side: int) -> onnx.ModelProto:
    draw = (_WHOLE_ONLY if steps.views == 1 else _WHILE_IN_DOUBT).format(views=steps.views, columns=steps.columns)
    marks, shapes = f"bool[{BATCH}, {steps.columns - 2}]", {"label": f"int64[{BATCH}]", "more": ""}
    if "unsure" in steps.outputs:
        shapes = {"label": marks, "more": f", {marks} unsure"}
    names = {"outputs": ", ".join(steps.outputs), **shapes}
    text = _MODEL.format(opset=OPSET, batch=BATCH, side=side, classes=steps.columns - 2, draw=draw, **names)
    _inline((model := onnx.parser.parse_model(text)).graph, steps.graphs() | {"Backbone": backbone.graph})
    model.opset_import.extend(each for each in backbone.opset_import if each.domain)
    return model


def _inline(graph: onnx.GraphProto, pieces: dict[str, onnx.GraphProto]) -> None:
    nodes = []
    for node in graph.node:
        if node.op_type == "Loop":
            _inline(node.attribute[0].g, pieces)
        if node.op_type not in pieces:
            nodes.append(node)
            continue
        piece = onnx.compose.add_prefix_graph(pieces[node.op_type], f"{node.op_type}/")
        graph.initializer.extend(piece.initializer)
        nodes += [_renamed(outer, inner.name) for outer, inner in zip(node.input, piece.input, strict=True)]
        nodes += piece.node
        nodes += [_renamed(inner.name, outer) for inner, outer in zip(piece.output, node.output, strict=True)]
    del graph.node[:]
    graph.node.extend(nodes)


def _renamed(old: str, new: str) -> onnx.NodeProto:
    return onnx.helper.make_node("Identity", [old], [new])
