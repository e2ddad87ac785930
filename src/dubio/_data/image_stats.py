"""What is noted about an image while it is decoded for its check, so that the audit need not decode it again."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from dubio._data.blank import contrast

SIDE, _SMALLEST_SIDE = 96, 8
_HIGHLIGHTS = 0.99
_ROUNDING = 1.7  # the edge strength that rounding to 8 bits gives a smooth image


class ImageStats(NamedTuple):
    thumbnail: bytes  # the image squeezed into a square JPEG of about 3 kB. A smaller image is not enlarged.
    width: int
    height: int
    contrast: float
    brightness: float  # of the highlights, from 0 to 255
    sharpness: float  # the strength of fine detail over that of coarse detail


NO_STATS = ImageStats(b"", 0, 0, np.nan, np.nan, np.nan)


def stats_of(image: Image.Image) -> ImageStats:
    side, jpeg = int(np.clip(max(image.size), _SMALLEST_SIDE, SIDE)), io.BytesIO()
    square = image.resize((side, side), Image.Resampling.HAMMING, reducing_gap=2)
    # A tiny image has no detail to spare.
    square.save(jpeg, "JPEG", **({"quality": 88} if side == SIDE else {"quality": 95, "subsampling": 0}))
    pixels, grey = np.asarray(square), square.convert("L")
    brightest = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]).ravel()
    highlights = np.searchsorted(np.bincount(brightest).cumsum(), _HIGHLIGHTS * len(brightest))
    sharpness = _edge_strength(grey) / (_edge_strength(grey.reduce(min(4, side // 4))) + 1)
    return ImageStats(jpeg.getvalue(), *image.size, contrast(pixels), float(highlights), sharpness)


def _edge_strength(image: Image.Image) -> float:
    """The Laplacian's fourth-power mean. It follows the strongest edges, so one sharp subject is enough."""
    grey = np.asarray(image, np.float32)
    laplacian = 4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]
    return float(max(np.sqrt(np.square(np.square(laplacian)).mean()) - _ROUNDING**2, 0) ** 0.5)
