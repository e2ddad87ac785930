"""A backbone and its head, and the per-view outputs that they give."""

import numpy as np
import torch
from torch import Tensor, nn

from dubio._engine.methods import method_for
from dubio._nn.backbones import Backbone
from dubio._nn.heads import Head
from dubio._nn.losses import bounded
from dubio._outputs import Array, ViewOutputs
from dubio._settings import TrainSettings

ALL_MEMBERS = -1
_VIEWS_AT_ONCE = 512


class Classifier(nn.Module):
    def __init__(self, backbone: Backbone, head: Head, classes: int, settings: TrainSettings) -> None:
        super().__init__()
        self.backbone, self.head, self.classes = backbone, head, classes
        method = method_for(settings, classes)
        self.has_variance, self._readout = method.has_variance, method.readout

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
        at_once = max(1, _VIEWS_AT_ONCE // views)
        for start in range(0, images, at_once):
            part = slice(start, start + at_once)
            computed = self._head_outputs(torch.from_numpy(features[part]), torch.from_numpy(members[part]))
            outputs[part, :, : computed.shape[2]] = computed.cpu().numpy()
        return ViewOutputs(outputs[..., :-1], bounded(torch.from_numpy(outputs[..., -1])).numpy())

    def each_member(self, features: Tensor) -> Tensor:
        """From features [views, width]: [members, views, logits and any log-variance]."""
        return self._readout(self.head(features))

    def pooled(self, every: Tensor) -> Tensor:
        """The heads of five folds are averaged as logits, and the networks of an ensemble as probabilities."""
        if self.backbone.architecture.copies == 1:
            return every.mean(0)
        logits = every[..., : self.classes].log_softmax(-1).logsumexp(0)
        return torch.cat([logits, every[..., self.classes :].mean(0)], -1)

    def _head_outputs(self, features: Tensor, members: Tensor) -> Tensor:
        device = self.head.bias.device
        every = self.each_member(features.to(device).flatten(0, 1)).unflatten(1, features.shape[:2])
        own = every[members, torch.arange(len(members))]
        return torch.where(members.to(device)[:, None, None] == ALL_MEMBERS, self.pooled(every), own)
