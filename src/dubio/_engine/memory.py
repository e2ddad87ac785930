"""What the network has said about each training image, over all the epochs so far."""

import torch
from torch import Tensor, nn

from dubio._engine.methods.elr import clipped, running_average
from dubio._outputs import Array


class PredictionMemory(nn.Module):
    """A network learns what classes share before it memorises single labels, so the mean over epochs resists them."""

    sums: Tensor
    recent: Tensor

    def __init__(self, images: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(images, classes))
        self.register_buffer("recent", torch.zeros(images, classes))

    def add(self, ids: Tensor, probabilities: Tensor) -> None:
        self.sums[ids] += clipped(probabilities)
        self.recent[ids] = running_average(self.recent[ids], probabilities)

    def logits(self) -> Array:
        return self.sums.clamp(min=1e-12).log().cpu().numpy()
