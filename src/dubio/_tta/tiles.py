"""Detail that a backbone's input is too small for: an image is seen whole and in tiles (Shi et al., 2024)."""

from itertools import product
from typing import Any

from dubio._arrays import namespace


def passes(tiles: int) -> int:
    """How often the backbone runs for one view, with this many tiles along each side."""
    return 1 if tiles == 1 else 1 + tiles**2


def tiled(images: Any, tiles: int) -> Any:
    """From [batch, 3, tiles × size, tiles × size] to [batch × passes, 3, size, size]: each image, then its tiles."""
    if tiles == 1:
        return images
    xp, size = namespace(images), images.shape[2] // tiles
    # A mean is summed in another order by each library, and an int8 network needs the same bits from all of them.
    whole = sum(images[:, None, :, row::tiles, column::tiles] for row, column in product(range(tiles), repeat=2))
    parts = xp.moveaxis(images.reshape(-1, 3, tiles, size, tiles, size), (2, 4), (1, 2))
    both = [whole / tiles**2, parts.reshape(-1, tiles**2, 3, size, size)]
    return xp.concatenate(both, axis=1).reshape(-1, 3, size, size)


def pooled_over_tiles(features: Any, tiles: int) -> Any:
    """From [batch × passes, width] to [batch, width]. A mean would dilute what only one tile shows."""
    return namespace(features).amax(features.reshape(-1, passes(tiles), features.shape[1]), 1)
