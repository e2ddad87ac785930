"""The array type, and small operations on NumPy arrays that work on traced arrays and torch tensors too.

Everything between pixels and an answer, but the backbone, is written once with these. `predict` runs that code on
NumPy arrays, and `export` runs it on the traced arrays of `_onnx/tracing.py`, which record it as a graph. The crops and
the head also get tensors, for training, GPUs and heat maps. Torch takes NumPy's `axis` and `keepdims`, so `namespace`
covers most operations, and the functions here cover the rest.
"""

import json
import sys
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

Array = NDArray[Any]
TINY = 1e-12


def namespace(values: Any) -> Any:
    """Torch for a tensor, and otherwise NumPy, which hands a traced array's operations back to it."""
    return sys.modules["torch"] if _is_tensor(values) else np


def cast(values: Any, dtype: str) -> Any:
    return values.to(getattr(namespace(values), dtype)) if _is_tensor(values) else values.astype(dtype, copy=False)


def precise(values: Any) -> Any:
    """NumPy's floats as float64. Others stay as they are, as some ONNX runtimes and GPUs have little float64."""
    return cast(values, "float64") if _is_numpy(values) else values


def like(values: Any, constant: Any) -> Any:
    """A constant in the library and the type of these values, and on their device."""
    if _is_tensor(values):
        return namespace(values).tensor(constant, dtype=values.dtype, device=values.device)
    return np.asarray(constant, values.dtype, like=values)


def positions(values: Any, count: int) -> Any:
    """0, 1, … in the library of these values, and on their device."""
    if _is_tensor(values):
        return namespace(values).arange(count, device=values.device)
    return np.arange(count, like=values)


def pick(per_class: Any, labels: Any) -> Any:
    """Each row's entry for its own label."""
    return per_class[positions(per_class, per_class.shape[0]), labels]


def highest(values: Any, count: int) -> Any:
    """The highest entries of each row, in any order."""
    return np.partition(values, -count, axis=1)[:, -count:] if _is_numpy(values) else values.highest(count)


def margins(logits: Any) -> Any:
    """The gap between each row's two highest entries."""
    two = highest(logits, 2)
    return abs(two[:, 1] - two[:, 0])


def totals_by_class(choices: Any, weights: Any, classes: int) -> Any:
    """[rows, classes]: the sum of each row's weights, by the class that stands at their place in `choices`."""
    if not _is_numpy(choices):
        return (weights[..., None] * (choices[..., None] == positions(choices, classes))).sum(1)
    cells = np.arange(len(choices))[:, None] * classes + choices
    return np.bincount(cells.ravel(), weights.ravel(), len(choices) * classes).reshape(-1, classes)


def softmax(values: Any, axis: int = -1) -> Any:
    return scipy.special.softmax(values, axis) if _is_numpy(values) else values.softmax(axis)


def log_softmax(values: Any, axis: int = -1) -> Any:
    return scipy.special.log_softmax(values, axis) if _is_numpy(values) else values.log_softmax(axis)


def logsumexp(values: Any, axis: int) -> Any:
    return np.logaddexp.reduce(values, axis) if _is_numpy(values) else values.logsumexp(axis)


def softplus(values: Any) -> Any:
    if _is_tensor(values):
        return namespace(values).nn.functional.softplus(values)
    return np.logaddexp(values, 0) if _is_numpy(values) else values.softplus()


def lengths(vectors: Any) -> Any:
    """Their lengths [..., 1]."""
    return namespace(vectors).sqrt((vectors * vectors).sum(-1, keepdims=True))


def unit(vectors: Any) -> Any:
    return vectors / lengths(vectors).clip(min=TINY)


def normalised(counts: Array) -> Array:
    return counts / counts.sum(1, keepdims=True)


def json_array(value: object) -> Array:
    """Text and other plain values as bytes, as a safetensors file holds only arrays."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _is_numpy(values: Any) -> bool:
    return isinstance(values, np.ndarray | np.generic)


def _is_tensor(values: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and not _is_numpy(values) and isinstance(values, torch.Tensor)
