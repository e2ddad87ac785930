"""A backbone and its head, and the per-view outputs that they give."""

import numpy as np
import torch
from torch import Tensor, nn

from dubio._nn.backbones import Backbone
from dubio._nn.heads import Head
from dubio._nn.losses import bounded
from dubio._outputs import Array, ViewOutputs

ALL_MEMBERS = -1
_IMAGES_AT_ONCE = 1024


class Classifier(nn.Module):
    def __init__(self, backbone: Backbone, head: Head, classes: int) -> None:
        super().__init__()
        self.backbone, self.head, self.classes = backbone, head, classes

    @property
    def has_variance(self) -> bool:
        return self.head.bias.shape[1] > self.classes

    def forward(self, images: Tensor) -> Tensor:
        """[members, images, outputs], in float32 whatever the backbone's precision."""
        features = self.backbone(images).float()
        with torch.autocast(images.device.type, enabled=False):
            return self.head(features)

    @torch.no_grad()
    def outputs(self, features: Array, members: Array | None = None) -> ViewOutputs:
        """From features [images, views, width]: the mean over the head's members.

        `members` names, for a training image, the one member that has not learnt its label.
        """
        images, views, _ = features.shape
        members = np.full(images, ALL_MEMBERS) if members is None else members
        outputs = np.full((images, views, self.classes + 1), np.nan, np.float32)
        for start in range(0, images, _IMAGES_AT_ONCE):
            part = slice(start, start + _IMAGES_AT_ONCE)
            computed = self._head_outputs(torch.from_numpy(features[part]), torch.from_numpy(members[part]))
            outputs[part, :, : computed.shape[2]] = computed.cpu().numpy()
        return ViewOutputs(outputs[..., :-1], bounded(torch.from_numpy(outputs[..., -1])).numpy())

    def _head_outputs(self, features: Tensor, members: Tensor) -> Tensor:
        device = self.head.bias.device
        every = self.head(features.to(device).flatten(0, 1)).unflatten(1, features.shape[:2])
        own = every[members, torch.arange(len(members))]
        return torch.where(members.to(device)[:, None, None] == ALL_MEMBERS, every.mean(0), own)
