"""Images that show nothing. A backbone's features of them may lie anywhere, so they are told by their pixels."""

import numpy as np

from dubio._arrays import Array

# Averaging over the cells of such a grid takes out a sensor's noise, and leaves a small mark on a white page.
_GRID = 32
_MOST_CONTRAST = 8.0  # of 255
_SHARE_OF_USUAL = 1 / 8


def cell_side(side: int) -> int:
    return max(1, side // _GRID)


def contrast(pixels: Array) -> float:
    """The range of an image's cells [side, side, 3], in the channel where it is widest."""
    cell = cell_side(len(pixels))
    cells = len(pixels) // cell
    rows = pixels[: cells * cell, : cells * cell].reshape(cells, cell, -1).sum(1, dtype=np.int32)
    sums = rows.reshape(-1, cell, 3).transpose(2, 1, 0).copy().sum(1)
    return float(np.ptp(sums, axis=1).max() / cell**2)


def blank_threshold(contrasts: Array, labels: Array) -> float:
    """The contrast below which an image is blank. Where plain images are a class, such as empty pages, none is."""
    usual = min(np.median(contrasts[labels == label]) for label in np.unique(labels))
    return float(min(_MOST_CONTRAST, _SHARE_OF_USUAL * usual))


def is_blank(pixels: Array, threshold: float) -> bool:
    return threshold > 0 and contrast(pixels) < threshold
