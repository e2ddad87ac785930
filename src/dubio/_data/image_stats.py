"""What is noted about an image while it is decoded for its check, so that the audit need not decode it again."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from dubio._arrays import Array
from dubio._data.blank import contrast
from dubio._large import Blob

VERSION = 2  # Raise this with any change to `ImageStats`.
SIDE, _SMALLEST_SIDE = 96, 8
_PLAIN, _BLACK, _WHITE = 12, 24, 240  # of 255; a JPEG's ringing beside a frame stays under the first
_HIGHLIGHTS = 0.99
_ROUNDING = 1.7  # the edge strength that rounding to 8 bits gives a smooth image


class ImageStats(NamedTuple):
    thumbnail: Blob  # the image squeezed into a square JPEG of about 3 kB. A smaller image is not enlarged.
    width: int
    height: int
    contrast: float
    brightness: float  # of the highlights, from 0 to 255
    sharpness: float  # the strength of fine detail over that of coarse detail
    border: str = ""  # such as "black bars"
    mode: str = ""  # the colour mode that it came in
    format: str = ""
    camera: str = ""
    stamp: str = ""  # of a plain 8-bit file. While it has this stamp, it need not be checked again.


NO_STATS = ImageStats(b"", 0, 0, np.nan, np.nan, np.nan)


def stats_of(image: Image.Image, mode: str, format: str, camera: str) -> ImageStats:
    """The last three are as the image came, before it was made RGB."""
    side, jpeg = int(np.clip(max(image.size), _SMALLEST_SIDE, SIDE)), io.BytesIO()
    square = image.resize((side, side), Image.Resampling.HAMMING, reducing_gap=2)
    # A tiny image has no detail to spare.
    square.save(jpeg, "JPEG", **({"quality": 88} if side == SIDE else {"quality": 95, "subsampling": 0}))
    pixels, grey = _array(square), square.convert("L")
    brightest = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]).ravel()
    highlights = np.searchsorted(np.bincount(brightest).cumsum(), _HIGHLIGHTS * len(brightest))
    greys, coarse = _array(grey)[..., 0], _array(grey.reduce(min(4, side // 4)))[..., 0]
    sharpness = _edge_strength(greys) / (_edge_strength(coarse) + 1)
    if mode == "RGB" and brightest.tobytes() == greys.tobytes():
        mode = "RGB, but grey"
    spread = contrast(pixels)
    border = _border(image) if spread > 2 * _BLACK else ""  # The edges of a dark or empty image are no border.
    return ImageStats(jpeg.getvalue(), *image.size, spread, float(highlights), sharpness, border, mode, format, camera)


def _array(image: Image.Image) -> Array:
    """[height, width, channels]. It takes half the time of `np.asarray`, which counts for tiny images."""
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


def _border(image: Image.Image) -> str:
    """Two opposite edges that are plain and of one colour are bars, and all four a frame."""
    (width, height), colours = image.size, []
    across = [(0, top, width, top + 1) for top in (0, height - 1)]
    down = [(left, 0, left + 1, height) for left in (0, width - 1)]
    for boxes in (across, down):
        edges = np.frombuffer(b"".join(image.crop(box).tobytes() for box in boxes), np.uint8).reshape(-1, 3)
        centred = edges - (means := edges.sum(0) / len(edges))
        level, spread = means.sum() / 3, (np.vecdot(centred.T, centred.T).max() / len(edges)) ** 0.5
        # A plain wall or floor is no border, so any other colour must be far more even.
        if spread < _PLAIN and not _BLACK < level < _WHITE:
            colours.append("black" if level <= _BLACK else "white")
        elif spread < _PLAIN / 10:
            colours.append("plain")
    return ["", "{} bars", "a {} frame"][len(colours)].format(*colours)


def _edge_strength(greys: Array) -> float:
    """The Laplacian's fourth-power mean. It follows the strongest edges, so one sharp subject is enough."""
    grey = greys.astype(np.float32)
    laplacian = 4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]
    return float(max(np.sqrt(np.square(np.square(laplacian)).mean()) - _ROUNDING**2, 0) ** 0.5)
