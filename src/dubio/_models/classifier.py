"""A backbone and its head, and the per-view outputs that they give."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dubio._arrays import Array
from dubio._models.backbones import Backbone
from dubio._models.heads import Head
from dubio._models.losses import bounded
from dubio._out_of_fold import NO_FOLD
from dubio._tta.views import ViewOutputs

_VIEWS_AT_ONCE = 512


class Classifier(nn.Module):
    def __init__(
        self, backbone: Backbone, head: Head, classes: int, readout: Callable[[Tensor], Tensor], has_variance: bool
    ) -> None:
        """`readout` turns the head's outputs into logits, followed by the log-variance if there is one."""
        super().__init__()
        self.backbone, self.head, self.classes = backbone, head, classes
        self.has_variance, self._readout = has_variance, readout

    def forward(self, images: Tensor) -> Tensor:
        """[members, images, outputs], in float32 whatever the backbone's precision."""
        features = self.backbone(images).float()
        with torch.autocast(images.device.type, enabled=False):
            return self.head(features)

    @torch.no_grad()
    def outputs(self, features: Array, folds: Array | None = None) -> ViewOutputs:
        """From features [images, views, width]: the mean over the head's members.

        `folds` names, for a training image, the one member that has not learnt its label.
        """
        images, views, _ = features.shape
        folds = np.full(images, NO_FOLD) if folds is None else folds
        outputs = np.full((images, views, self.classes + 1), np.nan, np.float32)
        at_once = max(1, _VIEWS_AT_ONCE // views)
        for start in range(0, images, at_once):
            part = slice(start, start + at_once)
            computed = self._head_outputs(torch.from_numpy(features[part]), torch.from_numpy(folds[part]))
            outputs[part, :, : computed.shape[2]] = computed.cpu().numpy()
        return ViewOutputs(outputs[..., :-1], bounded(torch.from_numpy(outputs[..., -1])).numpy())

    def each_member(self, features: Tensor) -> Tensor:
        """From features [views, width]: [members, views, logits and any log-variance]."""
        outputs = self._readout(self.head(features))
        return outputs if self.head.names is None else self.head.names(outputs, features)

    def pooled(self, every: Tensor) -> Tensor:
        """The heads of five folds are averaged as logits, and the networks of an ensemble as probabilities."""
        if self.backbone.architecture.copies == 1:
            return every.mean(0)
        logits = every[..., : self.classes].log_softmax(-1).logsumexp(0)
        return torch.cat([logits, every[..., self.classes :].mean(0)], -1)

    def _head_outputs(self, features: Tensor, folds: Tensor) -> Tensor:
        device = self.head.bias.device
        every = self.each_member(features.to(device).flatten(0, 1)).unflatten(1, features.shape[:2])
        own = every[folds, torch.arange(len(folds))]
        return torch.where(folds.to(device)[:, None, None] == NO_FOLD, self.pooled(every), own)
