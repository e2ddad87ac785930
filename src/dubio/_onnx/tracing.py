"""An array that records what NumPy is asked to do with it, so that the code of `predict` gives an ONNX graph."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin

from dubio import _arrays
from dubio._arrays import Array
from dubio._onnx import operations
from dubio._onnx.nodes import Node, Value, graph_of
from dubio._onnx.operations import FUNCTIONS, Operation, Source, Type, unsupported

# NumPy would broadcast a batch of one against any other side.
_BATCHES = (2, 3)


def trace(function: Callable[..., Any], inputs: Mapping[str, Array], outputs: Sequence[str]) -> onnx.GraphProto:
    """The graph of a function that returns an array or a tuple of them, for a batch of any size.

    `inputs` has an example of each argument for one image. A batch has that many times its rows.
    """
    arguments = {
        name: Traced(Node("Input"), [np.concatenate([example] * batch) for batch in _BATCHES])
        for name, example in inputs.items()
    }
    results = function(*arguments.values())
    named = zip(outputs, results if isinstance(results, tuple) else [results], strict=True)
    return graph_of({name: each.value for name, each in arguments.items()}, {name: each.value for name, each in named})


class Traced(NDArrayOperatorsMixin):
    """An array in a graph. It cannot be changed or read, and an operation that has no translation raises a TypeError.

    Each operation also runs in NumPy, on example batches of two sizes. So NumPy's own rules give the type and the shape
    of the result, and a side that differs between the two depends on the batch.
    """

    def __init__(self, source: Source, examples: Sequence[Array]) -> None:
        sides = zip(*(example.shape for example in examples), strict=True)
        self.examples = examples
        self.value = Value(source, examples[0].dtype, tuple(one if one == other else None for one, other in sides))

    @property
    def dtype(self) -> Type:
        return self.value.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """A side that depends on the batch is itself traced."""
        return tuple(
            _record(np.size, operations.side, self, axis) if side is None else side
            for axis, side in enumerate(self.value.shape)
        )

    @property
    def T(self) -> Any:
        return self._call(np.transpose)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "Traced":
        if method != "__call__" or options:
            raise unsupported(f"{ufunc.__name__}.{method} with {sorted(options)}")
        return _record(ufunc, partial(operations.elementwise, ufunc), *operands)

    def __array_function__(self, function: Any, _: object, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if function not in FUNCTIONS:
            raise unsupported(function.__name__)
        return _record(function, FUNCTIONS[function], *arguments, **options)

    def __getitem__(self, key: Any) -> "Traced":
        return _record(operator.getitem, operations.indexed, self, key)

    def __iter__(self) -> Iterator["Traced"]:
        return (self[position] for position in range(self.shape[0]))

    def _unknown(self, *_: object, **__: object) -> NoReturn:
        raise unsupported("Code that depends on an array's values or on the size of the batch")

    __array__ = __bool__ = __float__ = __index__ = __len__ = _unknown

    def any(self, axis: int) -> Any:
        return self._call(np.any, axis)

    def argmax(self, axis: int) -> Any:
        return self._call(np.argmax, axis)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self._call(np.asarray, dtype)

    def clip(self, min: float | None = None, max: float | None = None) -> Any:
        return self._call(np.clip, min, max)

    def mean(self, axis: int, *, keepdims: bool = False) -> Any:
        return self._call(np.mean, axis, keepdims=keepdims)

    def reshape(self, *shape: int) -> Any:
        return self._call(np.reshape, shape)

    def round(self) -> Any:
        return self if self.dtype.kind in "iu" else self.__array_ufunc__(np.rint, "__call__", self)

    def sum(self, axis: int, *, keepdims: bool = False) -> Any:
        return self._call(np.sum, axis, keepdims=keepdims)

    # NumPy has no function for the rest, so `_arrays` calls them as methods.

    def highest(self, count: int) -> "Traced":
        return _record(_arrays.highest, operations.highest, self, count)

    def log_softmax(self, axis: int) -> "Traced":
        return _record(_arrays.log_softmax, partial(operations.along, "LogSoftmax"), self, axis)

    def logsumexp(self, axis: int) -> "Traced":
        return _record(_arrays.logsumexp, partial(operations.reduced, "ReduceLogSumExp"), self, axis)

    def softmax(self, axis: int) -> "Traced":
        return _record(_arrays.softmax, partial(operations.along, "Softmax"), self, axis)

    def softplus(self) -> "Traced":
        return _record(_arrays.softplus, operations.softplus, self)

    def _call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> "Traced":
        return _record(function, FUNCTIONS[function], self, *arguments, **options)


def _record(in_numpy: Callable[..., Any], in_onnx: Operation, *arguments: Any, **options: Any) -> Traced:
    def call(function: Callable[..., Any], replace: Callable[[Traced], Any]) -> Any:
        return function(*_replaced(arguments, replace), **{key: _replaced(options[key], replace) for key in options})

    def example(batch: int) -> Array:
        with np.errstate(all="ignore"):  # Only the examples' types and shapes matter.
            return np.asarray(call(in_numpy, lambda each: each.examples[batch]))

    examples = [example(batch) for batch in range(len(_BATCHES))]
    return Traced(call(partial(in_onnx, examples[0].dtype), lambda each: each.value), examples)


def _replaced(argument: Any, replace: Callable[[Traced], Any]) -> Any:
    if isinstance(argument, list | tuple):
        return type(argument)(_replaced(each, replace) for each in argument)
    return replace(argument) if isinstance(argument, Traced) else argument
