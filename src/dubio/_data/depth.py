"""Values of any depth, scaled to 8 bits."""

import math

import numpy as np

# Resampling leaves floats a little outside their range, which must not change the scale.
_FLOAT_OVERSHOOT = 0.25
# A 16-bit image that stays under a quarter of its range is taken to come from a camera with fewer bits.
DIM_16_BIT = 2**14


def to_8_bits(values: np.ndarray, *, from_file: bool = False) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.bool_:
        return values.astype(np.uint8) * 255
    # An array of floats or wide integers is mostly an 8-bit image after a cast. A file has its depth for a reason.
    black, white = _black_and_white(values, may_be_cast=not from_file and values.dtype != np.uint16)
    scaled = values.astype(np.result_type(values.dtype, np.float32))
    scaled -= black
    scaled /= white - black
    scaled *= 255
    return np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False).round(out=scaled).astype(np.uint8)


def _black_and_white(values: np.ndarray, may_be_cast: bool) -> tuple[float, float]:
    is_float = values.dtype.kind == "f"
    finite = values[np.isfinite(values)] if is_float else values
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    slack = _FLOAT_OVERSHOOT if is_float else 0
    for white in [1] * is_float + [255] * may_be_cast:
        if high <= white * (1 + slack):
            return (0, white) if low >= -white * slack else (low, high)
    if low < 0 or high >= 2**16:
        return low, high
    if high >= DIM_16_BIT:
        return 0, 2**16 - 1
    return 0, max(2 ** math.ceil(math.log2(max(high, 2))) - 1, high)
