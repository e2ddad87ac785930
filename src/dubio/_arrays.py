"""The array type, and small operations on per-class arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
TINY = 1e-12


def pick(per_class: Array, labels: Array) -> Array:
    """Each row's entry for its own label."""
    return per_class[np.arange(len(labels)), labels]


def margins(logits: Array) -> Array:
    """The gap between each row's two highest entries."""
    highest = np.partition(logits, -2, axis=1)
    return highest[:, -1] - highest[:, -2]


def normalised(counts: Array) -> Array:
    return counts / counts.sum(1, keepdims=True)
