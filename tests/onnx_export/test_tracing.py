"""A traced graph gives what NumPy gives, or tracing raises."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dubio import _arrays
from dubio._onnx.tracing import trace
from traced import as_graph

few = settings(max_examples=12)
batches, sides = st.integers(1, 5), arrays.array_shapes(min_dims=1, max_dims=3, max_side=4)
# Quarters have exact sums and products, and often tie or lie halfway between two integers.
_ELEMENTS = {"float32": st.integers(-12, 12).map(lambda each: each / 4), "int64": st.integers(-9, 9)}
_ELEMENTS |= {"float64": _ELEMENTS["float32"], "bool": st.booleans()}


def batch_of(shape, dtype="float32"):
    return arrays.arrays(dtype, shape, elements=_ELEMENTS[dtype], fill=st.nothing())


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def assert_as_numpy(function, *arguments, tolerance=0):
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    found = as_graph(function, *arguments)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "lt", "le", "eq", "gt", "ge"])
@given(st.data(), batches, st.sampled_from(["float32", "int64"]), st.sampled_from(list(_ELEMENTS)))
@few
def test_arithmetic_broadcasts_and_promotes(name, data, batch, one, other):
    function, values = getattr(operator, name), data.draw(batch_of((batch, 2, 3), one))
    assert_as_numpy(function, values, data.draw(batch_of((batch, 1, 3), other)))
    constant = data.draw(st.sampled_from([3, 0.1, np.float64(0.1), np.float32(0.1), np.arange(3)]))
    assert_as_numpy(lambda each: np.stack([function(each, constant), function(constant, each)]), values)


@given(arrays.arrays("int64", (4, 3), elements=st.integers(-(2**62), 2**62)), st.sampled_from([-7, 128, 2**31 - 1]))
def test_large_and_negative_integers_are_divided_exactly(values, divisor):
    def function(each):
        return np.stack([each // divisor, each % divisor])

    assert np.array_equal(as_graph(function, values), function(values))


EXACT = {
    "signs": lambda x: -abs(x),
    "round": lambda x: x.round(),
    "truncate": lambda x: _arrays.cast(x * 3, "int64").clip(max=4),
    "clip": lambda x: np.stack([x.clip(-1, 1.5), x.clip(min=0), x.clip(max=0)], -1),
    "nan": lambda x: np.where(np.isnan(missing := np.where(x > 0, x, np.nan).clip(1, 2)), -1, missing),
    "logic": lambda x: (x > 1) | ((x < 0) & ~(x < -1) & True),
    "zeros": lambda x: np.zeros_like(x[:, 0], dtype=bool),
    "product": lambda x: (x @ _arrays.like(x, numbered(2, 3).T))[..., 0].T,
    "join": lambda x: np.concatenate([x, x[..., :1] > 0], axis=-1),
    "reshape": lambda x: x.reshape(-1, 3).reshape(-1, 3, 2),
    "unpack": lambda x: np.stack(list(np.moveaxis(x, 2, 0))[::-1], 1),
    "look up": lambda x: _arrays.like(x, numbered(7))[_arrays.cast(x, "int64")],
    "pick": lambda x: _arrays.pick(x, x[..., 0].argmax(1)),
    "margins": lambda x: _arrays.margins(x[:, 0]),
    "totals": lambda x: _arrays.cast(_arrays.totals_by_class(x.argmax(2), x[..., 0], 3), "float32"),
}
ROUNDED = {
    "exp": np.exp,
    "log": np.log,
    "powers": lambda x: x**2 + abs(x) ** 0.5,
    "softplus": lambda x: _arrays.softplus(40 * x),
    "unit": _arrays.unit,
    "highest": lambda x: _arrays.highest(x.reshape(-1, 6), 4).mean(1),
}


@pytest.mark.parametrize("name", EXACT | ROUNDED)
@given(batches.flatmap(lambda batch: batch_of((batch, 2, 3))))
@few
def test_an_operation(name, values):
    assert_as_numpy((EXACT | ROUNDED)[name], values, tolerance=1e-5 if name in ROUNDED else 0)


ALONG_AN_AXIS = {
    "sum": lambda x, axis: x.sum(axis, keepdims=True),
    "count": lambda x, axis: (x > 0).sum(axis),
    "mean": lambda x, axis: x.mean(axis),
    "any": lambda x, axis: (x > 1).any(axis),
    "amax": np.amax,
    "amin": np.amin,
    "argmax": lambda x, axis: x.argmax(axis),
    "softmax": lambda x, axis: _arrays.softmax(64 * x, axis),
    "log_softmax": lambda x, axis: _arrays.log_softmax(64 * x, axis),
    "logsumexp": lambda x, axis: _arrays.logsumexp(np.where(x < 0, -1e30, 64 * x), axis),
}


@pytest.mark.parametrize("name", ALONG_AN_AXIS)
@given(st.data(), batches, sides)
@few
def test_an_operation_along_any_axis(name, data, batch, shape):
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    assert_as_numpy(lambda x: ALONG_AN_AXIS[name](x, axis), data.draw(batch_of((batch, *shape))), tolerance=1e-5)


@given(st.data(), batches, sides)
@settings(max_examples=150)
def test_any_basic_index(data, batch, shape):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    key = key if isinstance(key, tuple) else (key,)
    forward = [slice(each.start, each.stop, abs(each.step or 1)) if isinstance(each, slice) else each for each in key]
    assert_as_numpy(lambda x: x[:, *forward], numbered(batch, *shape))


@given(batches, st.permutations(range(4)), st.permutations(range(-4, 0)), st.integers(1, 4))
def test_any_move_of_axes(batch, source, destination, count):
    assert_as_numpy(lambda x: np.moveaxis(x, source[:count], destination[:count]), numbered(batch, 2, 3, 4))


REFUSED = {
    "an unknown ufunc": np.sin,
    "an unknown function": np.sort,
    "a ufunc's method": lambda x: np.add.reduce(x, 1),
    "a ufunc's option": lambda x: np.add(x, 1, dtype=np.float64),
    "a function's option": lambda x: np.sum(x, 1, where=x > 0),
    "all axes": lambda x: np.argmax(x, None),
    "a float's remainder": lambda x: x % 2,
    "the bits of integers": lambda x: x.argmax(1) & 1,
    "a change in place": lambda x: operator.iadd(x, 1),
    "an assignment": lambda x: operator.setitem(x, (..., 0), 1),
    "a branch on a value": lambda x: x if x.sum(0).sum(0) > 0 else -x,
    "a branch on the batch": lambda x: x if x.shape[0] > 9 else -x,
    "the length of the batch": lambda x: x / len(x),
    "a loop over the batch": sum,
    "a part of the batch": lambda x: x[:2],
    "the batch in a shape": lambda x: x.reshape(x.shape[0], 3),
    "a conversion": np.asarray,
    "an index into an untraced array": lambda x: np.arange(3)[x.argmax(1)],
    "a mask": lambda x: x[x > 0],
    "a list as an index": lambda x: x[:, [0, 2]],
    "a backward slice": lambda x: x[:, ::-1],
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_has_no_translation_raises(name):
    with pytest.raises(TypeError):
        trace(REFUSED[name], {"x": numbered(1, 3)}, ["result"])


@pytest.mark.parametrize("batch", [2, 3])
def test_code_for_one_size_of_batch_raises(batch):
    with pytest.raises(ValueError, match="broadcast"):
        trace(lambda x: x + np.ones((batch, 3)), {"x": numbered(1, 3)}, ["result"])
