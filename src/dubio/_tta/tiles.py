"""Detail that a backbone's input is too small for: an image is seen whole and in tiles (Shi et al., 2024)."""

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
    whole = images.reshape(-1, 1, 3, size, tiles, size, tiles).mean((4, 6))
    parts = xp.moveaxis(images.reshape(-1, 3, tiles, size, tiles, size), (2, 4), (1, 2))
    return xp.concatenate([whole, parts.reshape(-1, tiles**2, 3, size, size)], axis=1).reshape(-1, 3, size, size)


def pooled_over_tiles(features: Any, tiles: int) -> Any:
    """From [batch × passes, width] to [batch, width]. A mean would dilute what only one tile shows."""
    return namespace(features).amax(features.reshape(-1, passes(tiles), features.shape[1]), 1)
