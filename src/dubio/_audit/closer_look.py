"""How two images differ in their original pixels, window by window, once one is laid over the other."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from dubio._arrays import Array
from dubio._audit.alignment import refined
from dubio._audit.resampling import exposed_alike, grey_of, grid, halved_band, inverted, laid_over, windowed

# The widths, in pixels, between which detail lies. Compression leaves the coarser kind alone.
_FINE, _COARSE, _ALIGNED = (2.5, 6), (4, 12), (2.5, 8)
_NOISE = 1.0  # of 255
_STEPS = 3
_BLOCK = 8  # pixels


class Difference(NamedTuple):
    """The first three are 1 − the correlation of the detail in a window."""

    typical: float  # in the median window, of coarse detail
    mean: float
    worst: float
    overlap: float  # the share of one image that the other holds, whichever is larger
    warp: Array


def difference(scene: Array, warp: Array, part: Array) -> Difference:
    """The images are [3, side, side], and the warp leads from the part into the scene."""
    grey = grey_of(np.stack([scene, part]))
    warp = refined(halved_band(grey, _ALIGNED)[:, None], warp[None], _STEPS)[0][0]
    laid, inside = laid_over(scene, warp)
    grey = grey_of(exposed_alike(np.stack([laid, part])))
    # Blurring would carry what only one of them has at its edge into the part that is compared.
    grey[0] = np.where(inside, grey[0], grey[1] + (grey[0] - grey[1]).sum(where=inside) / max(1, inside.sum()))

    own, other, shared = _products(grey, inside, _COARSE, 16)
    energy = np.sqrt(own * other) + 1e-6
    typical = np.quantile(1 - shared / energy, 0.5, weights=_weights(energy) ** 2, method="inverted_cdf")

    own, other, shared = _products(grey, inside, _FINE, 12)
    gain = np.sqrt((own.mean() + 1e-6) / (other.mean() + 1e-6))
    energy = (own / gain + other * gain) / 2 + 1e-6
    mean = np.average(1 - shared / energy, weights=_weights(energy) ** 2)
    worst = ((energy - shared) / (energy + (2 * _NOISE) ** 2)).max()
    overlap = max((np.abs(each @ grid(32).reshape(3, -1)).max(0) < 1).mean() for each in (warp, inverted(warp)))
    return Difference(float(typical), float(mean), float(worst), float(overlap), warp)


def blockiness(image: Image.Image) -> float:
    """How much larger the steps between pixels are at the edges of JPEG's blocks than elsewhere; 1 without blocks."""
    grey = np.asarray(image.convert("L"), np.float32)
    steps = [np.log1p(np.abs(np.diff(each, axis=0))).mean(1) for each in (grey, grey.T) if len(each) > _BLOCK]
    return float(np.mean([each[_BLOCK - 1 :: _BLOCK].mean() / (each.mean() + 1e-3) for each in steps] or 1))


def _products(grey: Array, inside: Array, band: tuple[float, float], window: int) -> Array:
    first, second = halved_band(grey, band) * (inside[::2, ::2] & inside[1::2, 1::2])
    return windowed(np.stack([first**2, second**2, first * second]), window // 2).reshape(3, -1).astype(np.float64)


def _weights(energy: Array) -> Array:
    """Plain ground has no say."""
    return energy / (energy + _NOISE**2)
