"""A trained network's outputs for whole images and for a bank of the paper's crops."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dubio._engine.classifier import Classifier
from dubio._engine.devices import Runtime
from dubio._nn.crops import boxes_of_area, chance_to_fit, crop, published_areas
from dubio._outputs import Array, ViewOutputs
from dubio._workflows.paper.protocol import TRAINING_SCALE, VIEW_SCALE, VIEWS


@dataclass(frozen=True)
class Bank:
    """Crops in the order of their area. Those from any area up are distributed as torchvision's at that scale."""

    outputs: ViewOutputs
    areas: Array  # [views]; the middle of each view's slice of the areas

    def at(self, scale: float) -> ViewOutputs:
        """50 views, or all that the bank has at this scale."""
        first = min(int(np.searchsorted(self.areas, scale)), len(self.areas) - 1)
        count = min(VIEWS, len(self.areas) - first)
        chosen = first + ((np.arange(count) + 0.5) * (len(self.areas) - first) / count).astype(int)
        return ViewOutputs(self.outputs.logits[:, chosen], self.outputs.log_variance[:, chosen])


@dataclass(frozen=True)
class Viewer:
    classifier: Classifier
    runtime: Runtime

    def features(self, pixels: Array) -> Array:
        """[images, 1, width] of whole images."""
        return self._features(self._on_device(pixels), None)

    def whole(self, pixels: Array) -> ViewOutputs:
        return self.classifier.outputs(self.features(pixels))

    def bank(self, pixels: Array, count: int, smallest: float = VIEW_SCALE, largest: float = 1) -> Bank:
        images, slices = self._on_device(pixels), torch.arange(count)
        areas = published_areas((slices[:, None] + torch.rand(count, len(pixels))) / count, smallest, largest)
        views = [self.classifier.outputs(self._features(images, boxes)) for boxes in boxes_of_area(areas, flip=False)]
        return Bank(ViewOutputs.join(views, axis=1), published_areas((slices + 0.5) / count, smallest, largest).numpy())

    def wide_bank(self, pixels: Array, depth: int) -> Bank:
        """Also with crops down to the training scale, as densely as the larger ones."""
        areas = torch.linspace(TRAINING_SCALE, 1, 1000)
        small_to_large = (
            chance_to_fit(areas[areas < VIEW_SCALE]).sum() / chance_to_fit(areas[areas >= VIEW_SCALE]).sum()
        )
        small = self.bank(pixels, math.ceil(depth * VIEWS * small_to_large), TRAINING_SCALE, VIEW_SCALE)
        large = self.bank(pixels, depth * VIEWS)
        return Bank(ViewOutputs.join([small.outputs, large.outputs], axis=1), np.append(small.areas, large.areas))

    def _on_device(self, pixels: Array) -> Tensor:
        return torch.from_numpy(pixels).to(self.runtime.device).permute(0, 3, 1, 2)

    @torch.no_grad()
    def _features(self, images: Tensor, boxes: Tensor | None) -> Array:
        backbone, size, parts = self.classifier.backbone.eval(), self.runtime.batch_size(images.shape[2]), []
        boxes = None if boxes is None else boxes.to(images.device)
        for start in range(0, len(images), size):
            batch = images[start : start + size] / 255
            batch = batch if boxes is None else crop(batch, boxes[start : start + size])
            with self.runtime.autocast():
                parts.append(backbone(batch.contiguous(memory_format=torch.channels_last)))
        return torch.cat(parts).float().cpu().numpy()[:, None]
