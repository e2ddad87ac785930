"""NumPy's operations as standard ONNX operators.

Each function takes the type of NumPy's result, and then NumPy's arguments with a `Value` for each traced array. It
accepts only the arguments that it translates, so that any other raises a TypeError.

A maximum, a minimum or their position among values that include NaN is whatever the runtime gives.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dubio._arrays import Array
from dubio._onnx.nodes import Node, Value, element_type, node

Type = np.dtype[Any]
Source = Node | Array
Operation = Callable[..., Source]

_INT64 = np.dtype(np.int64)
# For each ufunc: its operator, and the kinds of type (boolean, integer, float) for which the two mean the same.
_ELEMENTWISE: dict[np.ufunc, tuple[str | Operation, str]] = {
    np.add: ("Add", "if"),
    np.subtract: ("Sub", "if"),
    np.multiply: ("Mul", "if"),
    np.divide: ("Div", "f"),
    np.matmul: ("MatMul", "f"),
    np.power: ("Pow", "f"),
    np.remainder: ("Mod", "i"),
    # Div rounds integers towards zero, and NumPy rounds them down.
    np.floor_divide: (lambda a, b: node("Div", node("Sub", a, node("Mod", a, b)), b), "i"),
    np.negative: ("Neg", "if"),
    np.absolute: ("Abs", "if"),
    np.exp: ("Exp", "f"),
    np.log: ("Log", "f"),
    np.sqrt: ("Sqrt", "f"),
    np.rint: ("Round", "f"),
    np.isnan: ("IsNaN", "f"),
    np.equal: ("Equal", "bif"),
    np.less: ("Less", "if"),
    np.less_equal: ("LessOrEqual", "if"),
    np.greater: ("Greater", "if"),
    np.greater_equal: ("GreaterOrEqual", "if"),
    np.bitwise_and: ("And", "b"),
    np.bitwise_or: ("Or", "b"),
    np.invert: ("Not", "b"),
}


def unsupported(what: str) -> TypeError:
    return TypeError(f"{what} cannot be traced to ONNX.")


def elementwise(ufunc: np.ufunc, _: Type, *operands: Any) -> Source:
    # A Python number has no type of its own, and takes that of the other operand.
    given = [type(each) if type(each) in (int, float) else _type_of(each) for each in operands]
    types = ufunc.resolve_dtypes((*given, None))[:-1]
    operator, kinds = _ELEMENTWISE.get(ufunc, ("", ""))
    if any(each.kind not in kinds for each in types):
        raise unsupported(f"{ufunc.__name__} of {types[0]}")
    inputs = map(cast, types, operands)
    return node(operator, *inputs) if isinstance(operator, str) else operator(*inputs)


def cast(dtype: Type, values: Any) -> Source:
    if not isinstance(values, Value):
        return np.array(values, dtype)
    return values.node if values.dtype == dtype else node("Cast", values.node, to=element_type(dtype))


def side(_: Type, values: Value, axis: int) -> Source:
    return node("Gather", node("Shape", values.node), _integers(axis))


def along(operator: str, dtype: Type, values: Value, axis: int) -> Source:
    return node(operator, cast(dtype, values), axis=int(axis))


def reduced(operator: str, dtype: Type, values: Value, axis: int, *, keepdims: bool = False) -> Source:
    return node(operator, cast(dtype, values), _integers([axis % len(values.shape)]), keepdims=int(keepdims))


def softplus(dtype: Type, values: Value) -> Source:
    return node("Softplus", cast(dtype, values))


def highest(_: Type, values: Value, count: int) -> Source:
    return node("TopK", values.node, _integers([count]), axis=1)


def indexed(_: Type, values: Value, key: Any) -> Source:
    parts = key if isinstance(key, tuple) else (key,)
    if parts and all(isinstance(each, Value) and each.dtype.kind == "i" for each in parts):
        if len(parts) == 1:
            return node("Gather", values.node, cast(_INT64, parts[0]))
        if len({each.shape for each in parts}) == 1:
            return node("GatherND", values.node, _stack(_INT64, parts, -1))
    if not all(each is None or each is ... or type(each) in (int, slice) for each in parts):
        raise unsupported("This mixture of indices")
    return _sliced(values, parts)


def _sliced(values: Value, parts: tuple[Any, ...]) -> Source:
    """Index by integers, slices, None and an ellipsis."""
    skipped = len(values.shape) - sum(each is not None and each is not ... for each in parts)
    parts = tuple(part for each in parts for part in ([slice(None)] * skipped if each is ... else [each]))
    result, cuts, dropped = values.node, [], []
    for axis, part in enumerate(each for each in parts if each is not None):
        if part == slice(None):
            continue
        if (length := values.shape[axis]) is None:
            raise unsupported("A part of the batch")
        if isinstance(part, int):
            dropped.append(axis)
            part = slice(part % length, part % length + 1)
        start, stop, step = part.indices(length)
        if step < 0:
            raise unsupported("A backward slice")
        cuts.append((start, stop, axis, step))
    if cuts:
        result = node("Slice", result, *map(_integers, zip(*cuts, strict=True)))
    if dropped:
        result = node("Squeeze", result, _integers(dropped))
    if added := [axis for axis, part in enumerate(each for each in parts if type(each) is not int) if part is None]:
        result = node("Unsqueeze", result, _integers(added))
    return result


def _type_of(values: Any) -> Type:
    return values.dtype if isinstance(values, Value) else np.asarray(values).dtype


def _integers(values: Any) -> Array:
    if any(isinstance(each, Value) for each in np.ravel(values)):
        raise unsupported("The size of the batch as an argument (write -1 in a shape)")
    return np.array(values, np.int64)


def _any(dtype: Type, values: Value, axis: int) -> Source:
    if values.dtype != dtype:
        raise unsupported(f"any of {values.dtype}")
    return node("Greater", reduced("ReduceSum", _INT64, values, axis), _integers(0))


def _argmax(_: Type, values: Value, axis: int) -> Source:
    return node("ArgMax", values.node, axis=int(axis), keepdims=0)


def _clip(dtype: Type, values: Value, low: float | None, high: float | None) -> Source:
    if not all(each is None or np.isscalar(each) for each in (low, high)):
        raise unsupported("Clipping to an array")
    return node("Clip", cast(dtype, values), *(None if each is None else cast(dtype, each) for each in (low, high)))


def _concatenate(dtype: Type, parts: Sequence[Any], axis: int = 0) -> Source:
    return node("Concat", *(cast(dtype, each) for each in parts), axis=int(axis))


def _stack(dtype: Type, parts: Sequence[Any], axis: int = 0) -> Source:
    return node("Concat", *(node("Unsqueeze", cast(dtype, each), _integers([axis])) for each in parts), axis=axis)


def _moveaxis(_: Type, values: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Source:
    # Where each axis is as long as its number, the shape that NumPy gives is the permutation.
    order = np.moveaxis(np.empty(range(len(values.shape))), source, destination).shape
    return node("Transpose", values.node, perm=order)


def _where(dtype: Type, condition: Any, chosen: Any, otherwise: Any) -> Source:
    return node("Where", cast(np.dtype(bool), condition), cast(dtype, chosen), cast(dtype, otherwise))


def _zeros_like(result: Type, values: Value, dtype: object = None) -> Source:
    return node("Expand", cast(result, 0), node("Shape", values.node))


FUNCTIONS: dict[Callable[..., Any], Operation] = {
    np.amax: partial(reduced, "ReduceMax"),
    np.amin: partial(reduced, "ReduceMin"),
    np.any: _any,
    np.arange: lambda dtype, count: node("Range", cast(dtype, 0), cast(dtype, count), cast(dtype, 1)),
    np.argmax: _argmax,
    np.asarray: lambda result, values, dtype=None: cast(result, values),
    np.clip: _clip,
    np.concatenate: _concatenate,
    np.mean: partial(reduced, "ReduceMean"),
    np.moveaxis: _moveaxis,
    np.reshape: lambda _, values, shape: node("Reshape", values.node, _integers(shape).reshape(-1), allowzero=1),
    np.stack: _stack,
    np.sum: partial(reduced, "ReduceSum"),
    np.transpose: lambda _, values: node("Transpose", values.node),
    np.where: _where,
    np.zeros_like: _zeros_like,
}
