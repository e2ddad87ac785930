"""Images with more than 8 bits, and the scale on which their values become 8-bit ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

# Resampling leaves a few floats far outside their range, and more of them a little. Neither may change the scale.
_FLOAT_OVERSHOOT, _USUAL_OVERSHOOT = 0.25, 0.02
# Values that use under a quarter of their type's range are taken to come from a camera with a range of its own.
_LEAST_SPAN = 0.25
_WHITE_16_BIT = 2**16 - 1
_DIM_16_BIT = 2**14
# These shares of an image's pixels, and of a data set's images, may lie anywhere without moving the scale.
_STRAY_PIXELS, _STRAY_IMAGES = 0.001, 0.01
_FEWEST_WITH_STRAYS = 10
_MOST_SAMPLED = 250_000
_SCALED_ROWS = 256


@dataclass(frozen=True)
class PixelScale:
    """The values that become black and white in every image of more than 8 bits."""

    black: float
    white: float

    def __str__(self) -> str:
        return f"{self.black:,.7g} is black and {self.white:,.7g} is white"


@dataclass(frozen=True)
class Levels:
    """The values that one image holds."""

    lowest: float
    highest: float
    low: float  # This and `high` leave out stray pixels.
    high: float
    fits_8_bit: bool  # It is an array in 0 to 1 or 0 to 255, or a file of floats in 0 to 1.
    was_8_bit: bool  # Its values also lie on the 256 steps of that range.


@dataclass(frozen=True)
class DeepImage:
    values: np.ndarray  # [height, width] or [height, width, 3]
    alpha: np.ndarray | None = None  # uint8
    from_file: bool = True

    def in_8_bits(self, scale: PixelScale | None) -> Image.Image:
        """Without a scale, the image's own values choose one."""
        values = self.values
        if scale is not None:
            pixels = _scaled(values, scale.black, scale.white)
        elif self.from_file and values.ndim == 3 and values.dtype == np.uint16 and values.max() >= _DIM_16_BIT:
            pixels = (values >> 8).astype(np.uint8)  # Runs of format 1 were trained on the high bytes.
        else:
            pixels = to_8_bits(values, from_file=self.from_file)
        image = Image.fromarray(pixels)
        if self.alpha is not None:
            image.putalpha(Image.fromarray(self.alpha))
        return image

    def levels(self) -> Levels:
        step = math.ceil(math.sqrt(self.values.size / _MOST_SAMPLED))
        sample = _finite(self.values[::step, ::step]).astype(np.float64).ravel()
        sample = sample if sample.size else np.zeros(1)
        lowest, highest = sample.min(), sample.max()
        # Borders, missing data and saturation fill any share of an image, but always with one of its two extremes.
        inner = sample[(sample > lowest) & (sample < highest)]
        low, high = np.quantile(inner, [_STRAY_PIXELS, 1 - _STRAY_PIXELS]) if inner.size else (lowest, highest)
        black, white = _own_scale(self.values, self.from_file)
        fits = black == 0 and white in _whites_of_8_bit(self.values, self.from_file)
        steps = sample * (255 / white) if fits else None
        on_steps = steps is not None and np.allclose(steps, steps.round().clip(0, 255), rtol=0, atol=1e-3)
        return Levels(float(lowest), float(highest), float(low), float(high), fits, on_steps)


def choose_scale(images: Sequence[Levels]) -> PixelScale | None:
    """One scale for a data set, or None if its images are ordinary ones in another type."""
    if all(image.was_8_bit for image in images):
        return None
    strays = math.ceil(_STRAY_IMAGES * len(images)) if len(images) >= _FEWEST_WITH_STRAYS else 0
    low, high = sorted(image.low for image in images)[strays], sorted(image.high for image in images)[-1 - strays]
    lowest, highest = min(image.lowest for image in images), max(image.highest for image in images)
    # As with Tukey's fences, nothing is clipped unless it lies far from the rest.
    reach = (high - low) / 2 if high > low else math.inf
    black, white = max(lowest, low - reach), min(highest, high + reach)
    usual = next((top for top in (1, 255, _WHITE_16_BIT) if high <= top * (1 + _USUAL_OVERSHOOT)), None)
    if usual and low >= -_USUAL_OVERSHOOT * min(usual, 255) and high - low >= _LEAST_SPAN * usual:
        return None if all(image.fits_8_bit for image in images) else PixelScale(0.0, float(usual))
    return PixelScale(black, white if white > black else black + 1)


def to_8_bits(values: np.ndarray, *, from_file: bool = False) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.bool_:
        return values.astype(np.uint8) * 255
    return _scaled(values, *_own_scale(values, from_file))


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """It works in strips, as a large image in floats would take several times its own memory."""
    pixels = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), _SCALED_ROWS):
        strip = values[top : top + _SCALED_ROWS].astype(np.result_type(values.dtype, np.float32))
        with np.errstate(over="ignore"):  # The largest float often stands for missing data, and is clipped below.
            strip -= black
            strip /= white - black
            strip *= 255
        pixels[top : top + _SCALED_ROWS] = np.nan_to_num(strip.clip(0, 255, out=strip), copy=False).round(out=strip)
    return pixels


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)] if values.dtype.kind == "f" else values


def _whites_of_8_bit(values: np.ndarray, from_file: bool) -> list[int]:
    """An array of floats or wide integers is mostly an 8-bit image after a cast. A file has its depth for a reason."""
    return [1] * (values.dtype.kind == "f") + [255] * (not from_file and values.dtype != np.uint16)


def _own_scale(values: np.ndarray, from_file: bool) -> tuple[float, float]:
    finite = _finite(values)
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    slack = _FLOAT_OVERSHOOT if values.dtype.kind == "f" else 0
    for white in _whites_of_8_bit(values, from_file):
        if high <= white * (1 + slack):
            return (0, white) if low >= -white * slack else (low, high)
    if low < 0 or high > _WHITE_16_BIT:
        return low, high
    if high >= _DIM_16_BIT:
        return 0, _WHITE_16_BIT
    return 0, max(2 ** math.ceil(math.log2(max(high, 2))) - 1, high)
