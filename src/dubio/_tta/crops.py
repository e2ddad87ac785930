"""Random resized crops, a different one for each image, made in batches from arrays or tensors.

A box is five numbers: left, top, width and height as fractions of the image, and −1 if mirrored, else 1.

A view has the same bits in NumPy and in an exported graph, because an int8 network turns a difference in the last bit
of its input into a different answer. So views use only operations whose result IEEE 754 fixes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dubio._arrays import Array, cast, like, namespace, pick, positions
from dubio._tta.views import Crops

MAX_LOG_ASPECT = 0.28768207245178085  # ln(4/3), torchvision's range
DRAWS_PER_BOX = 5
# Runs with different seeds draw the same views, and so can share cached features.
VIEW_SEED = 0
_PRIME = 2**31 - 1  # a product of two residues fits in int64
_WHOLE = [0.0, 0.0, 1.0, 1.0, 1.0]
_TABLE_STEPS = 1024


def view_of(pixels: Any, views: Any, crops: Crops) -> Any:
    """One view of each uint8 image [batch, side, side, 3], as [batch, 3, side, side] in 0 to 1. View 0 is all of it."""
    xp = namespace(pixels)
    levels = cast(xp.moveaxis(pixels, 3, 1), "float32")
    if not crops.count:
        return levels / 255
    boxes = pick(view_boxes(levels / 255, crops.count, crops.scale, crops.flip, VIEW_SEED), (views - 1).clip(min=0))
    cropped = crop(levels, xp.where(views[:, None] == 0, like(boxes, _WHOLE), boxes), exact=True)
    # The clip changes no value. It stops ONNX Runtime from folding the division into the matrix product.
    return cropped.clip(0, 255) / 255


def crop(images: Any, boxes: Any, *, exact: bool = False) -> Any:
    """Cut box i [batch, 5] from image i [batch, channels, height, width], and resize it bilinearly to that size.

    `exact` rounds the weights to 8 bits. Two such weights and an 8-bit pixel fit in float32's 24 bits, so no sum is
    rounded, in whatever order it is taken.
    """
    xp, images = namespace(images), cast(images, "float32")
    boxes = boxes if xp is np else xp.asarray(boxes, device=images.device)
    left, top, width, height, mirror = xp.moveaxis(boxes, 1, 0)[..., None]
    rows = _interpolation(top + height / 2, height, images.shape[2], exact)
    columns = _interpolation(left + width / 2, width * mirror, images.shape[3], exact)
    return rows[:, None] @ images @ xp.moveaxis(columns, 1, 2)[:, None]


def _interpolation(centres: Any, spans: Any, side: int, exact: bool) -> Any:
    """[batch, new pixels, old pixels]: the weights along one axis. Beyond the border its pixel is repeated."""
    steps, middle = cast(positions(centres, side), "float32"), (side - 1) / 2
    places = (centres * side - 0.5 + spans * (steps - middle)).clip(0, side - 1)
    if exact:
        places = (places * 256).round() / 256
    return (1 - abs(places[..., None] - steps)).clip(min=0)


def view_boxes(images: Any, crops: int, scale: float, flip: bool, seed: int) -> Any:
    """Boxes [batch, crops, 5] that depend only on each image's pixels and the seed, never on its batch.

    Crop j draws its area from the j-th of `crops` equal slices of [scale, 1], largest first, and every other
    crop is mirrored. So few crops cover the range evenly, and the first n of them are exactly the crops
    that `view_boxes` gives for n crops over the slices that they span.
    """
    draws = _hashed_uniforms(_pixel_keys(images), crops * DRAWS_PER_BOX, seed).reshape(-1, crops, DRAWS_PER_BOX)
    xp, order, column = namespace(images), positions(images, crops)[:, None], positions(images, DRAWS_PER_BOX)
    shrink = (cast(order, "float32") + draws) * Crops(crops, scale, flip).area_step
    draws = xp.where(column == 0, shrink, xp.where(column == 4, cast(order % 2, "float32"), draws))
    return boxes_from(draws, 0, flip)


def boxes_from(draws: Any, scale: float, flip: bool) -> Any:
    """Boxes [..., 5] from as many uniform numbers."""
    xp = namespace(draws)
    shrink, aspect, across, down, coin = xp.moveaxis(draws, -1, 0)
    area = 1 - shrink * (1 - scale)
    # A large crop has room only for aspect ratios near 1.
    room = -_tabulated(np.log, area, 3 / 4, 1)
    ratio = _tabulated(np.exp, (2 * aspect - 1) * room, -MAX_LOG_ASPECT, MAX_LOG_ASPECT)
    width, height = _tabulated(np.sqrt, xp.stack([area * ratio, area / ratio]), 0, 1)
    mirror = 1 - 2 * cast((coin < 0.5) & flip, "float32")
    return xp.stack([across * (1 - width), down * (1 - height), width, height, mirror], -1)


def _tabulated(function: Callable[[Array], Array], values: Any, low: float, high: float) -> Any:
    """The function of values clipped to [low, high], from a table. Libraries round exp, log and sqrt differently."""
    table = like(values, function(np.linspace(low, high, _TABLE_STEPS + 1)))
    places = ((values - low) * (_TABLE_STEPS / (high - low))).clip(0, _TABLE_STEPS)
    below = cast(places, "int64").clip(max=_TABLE_STEPS - 1)
    return table[below] + (table[below + 1] - table[below]) * (places - cast(below, "float32"))


def _pixel_keys(images: Any) -> Any:
    """An integer for each image. Integer sums, unlike float ones, are the same in any order and on any device."""
    size = images.shape[1] * images.shape[2] * images.shape[3]
    levels = cast((cast(images.reshape(-1, size), "float32") * 255).round(), "int64")
    return (levels * (positions(images, size) % 251 + 1)).sum(1) % _PRIME


def _hashed_uniforms(keys: Any, count: int, seed: int) -> Any:
    """Numbers [keys, count] in [0, 1), each a fixed function of its key, its column and the seed."""
    state = keys[:, None]
    for ingredient in (seed % _PRIME, positions(keys, count)):
        state = state + ingredient
        for constant in (1_103_515_245, 214_013_017, 1_664_525_003):
            state = (state * (state + 1) + constant) % _PRIME
    return cast(state // 2**7, "float32") / 2**24
