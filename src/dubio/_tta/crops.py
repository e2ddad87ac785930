"""Random resized crops, a different one for each image, made in batches on the images' device.

A box is five numbers: left, top, width and height as fractions of the image, and −1 if mirrored, else 1.
"""

import torch
from torch import Tensor
from torch.nn import functional

MAX_LOG_ASPECT = 0.28768207245178085  # ln(4/3), torchvision's range
DRAWS_PER_BOX = 5
_PRIME = 2**31 - 1  # a product of two residues fits in int64


def crop(images: Tensor, boxes: Tensor) -> Tensor:
    """Cut box i [batch, 5] from image i [batch, channels, height, width] and resize it to the image's size."""
    left, top, width, height, mirror = boxes.to(images.device).unbind(1)
    zero = torch.zeros_like(left)
    rows = [width * mirror, zero, 2 * left + width - 1, zero, height, 2 * top + height - 1]
    # Grid sampling gives NaN in reduced precision.
    with torch.autocast(images.device.type, enabled=False):
        grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
        # Clamping repeats the border, which MPS's own padding modes cannot do.
        across, down = 1 - 1 / images.shape[3], 1 - 1 / images.shape[2]
        grid = torch.stack([grid[..., 0].clamp(-across, across), grid[..., 1].clamp(-down, down)], -1)
        return functional.grid_sample(images.float(), grid, align_corners=False)


def training_boxes(count: int, scale: float, flip: bool) -> Tensor:
    """Boxes [count, 5] with areas uniform in [scale, 1], from torch's generator."""
    return _boxes(torch.rand(count, DRAWS_PER_BOX), scale, flip)


def published_boxes(count: int, scale: float, flip: bool) -> Tensor:
    """As `training_boxes`, but distributed as torchvision's, which the paper used."""
    return boxes_of_area(published_areas(torch.rand(count), scale, 1), flip)


def published_areas(quantiles: Tensor, smallest: float, largest: float) -> Tensor:
    """torchvision draws an area and an aspect ratio until they fit, so an area is as likely as it is to fit."""
    areas = torch.linspace(smallest, largest, 4097)
    cumulative = chance_to_fit(areas).cumsum(0)
    return areas[torch.searchsorted(cumulative, quantiles * cumulative[-1])]


def chance_to_fit(areas: Tensor) -> Tensor:
    return (-areas.log() / MAX_LOG_ASPECT).clamp(max=1)


def boxes_of_area(areas: Tensor, flip: bool) -> Tensor:
    """Boxes [..., 5] of random shape and place, from torch's generator."""
    draws = torch.rand(*areas.shape, DRAWS_PER_BOX)
    draws[..., 0] = 1 - areas
    return _boxes(draws, 0, flip)


def view_boxes(images: Tensor, crops: int, scale: float, flip: bool, seed: int) -> Tensor:
    """Boxes [batch, crops, 5] that depend only on each image's pixels and the seed, never on its batch.

    Crop j draws its area from the j-th of `crops` equal slices of [scale, 1], largest first, and every other
    crop is mirrored. So few crops cover the range evenly, and the first n of them are exactly the crops
    that `view_boxes` gives for n crops over the slices that they span.
    """
    draws = _hashed_uniforms(_pixel_keys(images), crops * DRAWS_PER_BOX, seed).view(-1, crops, DRAWS_PER_BOX)
    order = torch.arange(crops, device=images.device)
    draws[..., 0] = (order + draws[..., 0]) / crops
    draws[..., 4] = order % 2
    return _boxes(draws, scale, flip)


def _boxes(draws: Tensor, scale: float, flip: bool) -> Tensor:
    shrink, aspect, across, down, coin = draws.unbind(-1)
    area = 1 - shrink * (1 - scale)
    # A large crop has room only for aspect ratios near 1.
    log_aspect = (2 * aspect - 1) * (-area.log()).clamp(max=MAX_LOG_ASPECT)
    width, height = (area * log_aspect.exp()).sqrt(), (area / log_aspect.exp()).sqrt()
    mirror = torch.where((coin < 0.5) & flip, -1.0, 1.0)
    return torch.stack([across * (1 - width), down * (1 - height), width, height, mirror], -1)


def _pixel_keys(images: Tensor) -> Tensor:
    """An integer for each image. Integer sums, unlike float ones, are the same in any order and on any device."""
    pixels = images.flatten(1)
    levels = (pixels.float() * 255).round() if pixels.is_floating_point() else pixels
    weights = torch.arange(pixels.shape[1], device=images.device) % 251 + 1
    return (levels.long() * weights).sum(1) % _PRIME


def _hashed_uniforms(keys: Tensor, count: int, seed: int) -> Tensor:
    """Numbers [keys, count] in [0, 1), each a fixed function of its key, its column and the seed."""
    state = keys[:, None]
    for ingredient in (seed % _PRIME, torch.arange(count, device=keys.device)):
        state = state + ingredient
        for constant in (1_103_515_245, 214_013_017, 1_664_525_003):
            state = (state * (state + 1) + constant) % _PRIME
    return (state // 2**7).float() / 2**24
