"""Images that show nothing. A backbone's features of them may lie anywhere, so they are told by their pixels."""

import numpy as np

from dubio._arrays import Array, cast

# Averaging over the cells of such a grid takes out a sensor's noise, and leaves a small mark on a white page.
_GRID = 32
_MOST_CONTRAST = 8.0  # of 255
_SHARE_OF_USUAL = 1 / 8
# Each class is judged with this many typical images added, so that one blank image cannot speak for its class.
_TYPICAL_ADDED = 3


def contrast(pixels: Array) -> float:
    return float(contrasts(pixels[None])[0])


def contrasts(pixels: Array) -> Array:
    """For images [batch, side, side, 3]: the range of their cells in the widest channel."""
    cell = max(1, pixels.shape[1] // _GRID)
    cells = pixels.shape[1] // cell
    rows = cast(pixels[:, : cells * cell, : cells * cell], "float32").reshape(-1, cells, cell, cells * cell * 3).sum(2)
    sums = np.moveaxis(rows.reshape(-1, cells * cells, cell, 3), 1, 3).sum(1)
    return np.amax(np.amax(sums, 2) - np.amin(sums, 2), 1) / cell**2


def blank_threshold(of_images: Array, labels: Array) -> float:
    """The contrast below which an image is blank. Where plain images are a class, such as empty pages, none is."""
    typical = np.full(_TYPICAL_ADDED, np.median(of_images))
    usual = min(np.median(np.append(of_images[labels == label], typical)) for label in np.unique(labels))
    return float(least_contrast(np.asarray(usual)))


def least_contrast(usual: Array) -> Array:
    return np.minimum(_MOST_CONTRAST, _SHARE_OF_USUAL * usual)
