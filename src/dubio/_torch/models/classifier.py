"""A backbone and its head, as one network to train."""

import torch
from torch import Tensor, nn

from dubio._models.fitted_head import FittedHead
from dubio._models.readouts import Readout
from dubio._torch.models.backbones import Backbone
from dubio._torch.models.heads import Head


class Classifier(nn.Module):
    def __init__(self, backbone: Backbone, head: Head, readout: Readout) -> None:
        super().__init__()
        self.backbone, self.head, self._readout = backbone, head, readout

    def forward(self, images: Tensor) -> Tensor:
        """[members, images, outputs], in float32 whatever the backbone's precision."""
        features = self.backbone(images).float()
        with torch.autocast(images.device.type, enabled=False):
            return self.head(features)

    def fitted_head(self) -> FittedHead:
        return self.head.fitted(self._readout, ensemble=self.backbone.architecture.copies > 1)
