"""Random resized crops, a different one for each image, made in batches from arrays or tensors.

A box is five numbers: left, top, width and height as fractions of the image, and −1 if mirrored, else 1.
"""

from typing import Any

from dubio._arrays import cast, like, namespace, pick, positions
from dubio._tta.views import Crops

MAX_LOG_ASPECT = 0.28768207245178085  # ln(4/3), torchvision's range
DRAWS_PER_BOX = 5
# Runs with different seeds draw the same views, and so can share cached features.
VIEW_SEED = 0
_PRIME = 2**31 - 1  # a product of two residues fits in int64
_WHOLE = [0.0, 0.0, 1.0, 1.0, 1.0]


def view_of(pixels: Any, views: Any, crops: Crops) -> Any:
    """One view of each uint8 image [batch, side, side, 3], as [batch, 3, side, side] in 0 to 1. View 0 is all of it."""
    xp = namespace(pixels)
    images = cast(xp.moveaxis(pixels, 3, 1), "float32") / 255
    if not crops.count:
        return images
    boxes = pick(view_boxes(images, crops.count, crops.scale, crops.flip, VIEW_SEED), (views - 1).clip(min=0))
    return crop(images, xp.where(views[:, None] == 0, like(boxes, _WHOLE), boxes))


def crop(images: Any, boxes: Any) -> Any:
    """Cut box i [batch, 5] from image i [batch, channels, height, width], and resize it bilinearly to that size."""
    xp, images = namespace(images), cast(images, "float32")
    left, top, width, height, mirror = xp.moveaxis(xp.asarray(boxes, device=images.device), 1, 0)[..., None]
    rows = _interpolation(top + height / 2, height, images.shape[2])
    columns = _interpolation(left + width / 2, width * mirror, images.shape[3])
    return rows[:, None] @ images @ xp.moveaxis(columns, 1, 2)[:, None]


def _interpolation(centres: Any, spans: Any, side: int) -> Any:
    """[batch, new pixels, old pixels]: the weights along one axis. Beyond the border its pixel is repeated."""
    steps, middle = cast(positions(centres, side), "float32"), (side - 1) / 2
    places = (centres * side - 0.5 + spans * (steps - middle)).clip(0, side - 1)
    return (1 - abs(places[..., None] - steps)).clip(min=0)


def view_boxes(images: Any, crops: int, scale: float, flip: bool, seed: int) -> Any:
    """Boxes [batch, crops, 5] that depend only on each image's pixels and the seed, never on its batch.

    Crop j draws its area from the j-th of `crops` equal slices of [scale, 1], largest first, and every other
    crop is mirrored. So few crops cover the range evenly, and the first n of them are exactly the crops
    that `view_boxes` gives for n crops over the slices that they span.
    """
    draws = _hashed_uniforms(_pixel_keys(images), crops * DRAWS_PER_BOX, seed).reshape(-1, crops, DRAWS_PER_BOX)
    order = positions(images, crops)
    draws[..., 0] = (cast(order, "float32") + draws[..., 0]) / crops
    draws[..., 4] = order % 2
    return boxes_from(draws, scale, flip)


def boxes_from(draws: Any, scale: float, flip: bool) -> Any:
    """Boxes [..., 5] from as many uniform numbers."""
    xp = namespace(draws)
    shrink, aspect, across, down, coin = xp.moveaxis(draws, -1, 0)
    area = 1 - shrink * (1 - scale)
    # A large crop has room only for aspect ratios near 1.
    ratio = xp.exp((2 * aspect - 1) * (-xp.log(area)).clip(max=MAX_LOG_ASPECT))
    width, height = xp.sqrt(area * ratio), xp.sqrt(area / ratio)
    mirror = 1 - 2 * cast((coin < 0.5) & flip, "float32")
    return xp.stack([across * (1 - width), down * (1 - height), width, height, mirror], -1)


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
