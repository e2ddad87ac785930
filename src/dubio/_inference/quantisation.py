"""A linear layer in 8-bit integers, fitted to a sample of its inputs.

Three steps lower the error, and cost almost nothing when the layer runs. Input channels with large values are scaled
down, and their weights up (SmoothQuant; Xiao et al., 2023). Each weight is rounded so as to make up for the rounding of
those before it (GPTQ; Frantar et al., 2023). The bias takes up the mean error that is left.
"""

from typing import NamedTuple

import numpy as np

from dubio._arrays import Array

# Without VNNI, x86 adds the products of two neighbouring weights with 8-bit inputs in 16 bits, which overflow if the
# weights' sum is beyond this. Limiting the sum gives steps 1.5 times as fine as limiting each weight to 7 bits.
_LARGEST = 127
# The channels above one of these quantiles of the channels' ranges are scaled down to it.
_QUANTILES = (1, 0.995, 0.98, 0.95, 0.9, 0.7, 0.5)
# The share of the mean variance that is added to each channel's. The sample is small, and unlike the user's images.
_DAMPING = 0.3
_BLOCK = 64
_SMALLEST = 1e-12


class Int8Layer(NamedTuple):
    """It gives (inputs − shift) / scale @ integers × steps + bias."""

    shift: Array  # [inputs]
    scale: Array  # [inputs]
    integers: Array  # [inputs, outputs]
    steps: Array  # [outputs]
    bias: Array  # [outputs]


def quantised(matrix: Array, bias: Array, sample: Array, *, shifted: bool) -> Int8Layer:
    """`matrix` is [outputs, inputs], and `sample` [images, tokens, inputs]. `shifted` centres each channel's range."""
    low, high = sample.min(1).mean(0), sample.max(1).mean(0)
    shift = (low + high) / 2 if shifted else np.zeros_like(low)
    mean = sample.mean((0, 1))
    centred = (sample - mean).reshape(-1, len(mean))
    covariance = centred.T @ centred / len(centred)
    scale = _smoothing(matrix.T.copy(), low - shift, high - shift, covariance.diagonal())
    weights = np.ascontiguousarray((matrix * scale).T)
    steps = _steps(weights)
    integers = _rounded(weights / steps, covariance / np.outer(scale, scale))
    corrected = bias + matrix @ mean - (mean - shift) / scale @ integers * steps
    return Int8Layer(shift, scale, integers.astype(np.int8), steps, corrected)


def _steps(weights: Array) -> Array:
    pairs = weights[:-1:2] + weights[1::2]
    return np.maximum(np.abs(weights).max(0), np.abs(pairs).max(0, initial=_SMALLEST)) / _LARGEST


def _smoothing(weights: Array, low: Array, high: Array, variances: Array) -> Array:
    """The channels' scales with the least squared error from rounding both inputs and weights."""
    reach, squares = np.maximum(high, -low), (weights**2).sum(1)

    def error(scale: Array) -> float:
        input_step = ((high / scale).max() - (low / scale).min()) / 255
        of_weights = (_steps(weights * scale[:, None]) ** 2).sum() * (variances / scale**2).sum()
        return float(input_step**2 * (squares * scale**2).sum() + of_weights)

    limits = np.quantile(reach, _QUANTILES).tolist()
    return min((np.maximum(reach / limit, 1) if limit else np.ones_like(reach) for limit in limits), key=error)


def _rounded(weights: Array, covariance: Array) -> Array:
    """Whole numbers [inputs, outputs], chosen one input at a time, whose outputs are near those of these weights."""
    damping = _DAMPING * covariance.diagonal().mean() + _SMALLEST
    damped = covariance + damping * np.eye(len(covariance), dtype=np.float32)
    # With damped = U Uᵀ for an upper triangular U, row j of this says how much of each earlier error input j carries.
    upper = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    carried = np.ascontiguousarray((upper / upper.diagonal()).T)
    integers, errors = np.zeros_like(weights), np.zeros_like(weights)
    for start in range(0, len(weights), _BLOCK):
        block = slice(start, start + _BLOCK)
        for row, wanted in enumerate(weights[block] + carried[block, :start] @ errors[:start], start):
            partner = integers[row - 1] if row % 2 else np.float32(0)
            nearest = np.rint(wanted + carried[row, start:row] @ errors[start:row])
            integers[row] = nearest.clip(-_LARGEST - np.minimum(partner, 0), _LARGEST - np.maximum(partner, 0))
            errors[row] = weights[row] - integers[row]
    return integers
