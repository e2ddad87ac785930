"""Boxes for `crop` that are drawn from torch's generator, as training and the paper's protocol need them."""

import torch
from torch import Tensor

from dubio._tta.crops import DRAWS_PER_BOX, MAX_LOG_ASPECT, boxes_from


def training_boxes(count: int, scale: float, flip: bool) -> Tensor:
    """Boxes [count, 5] with areas uniform in [scale, 1], from torch's generator."""
    return boxes_from(torch.rand(count, DRAWS_PER_BOX), scale, flip)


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
    return boxes_from(draws, 0, flip)
