"""What the network has said about each training image, over all the epochs so far."""

import torch
from torch import Tensor, nn

from dubio._engine.processes import summed
from dubio._outputs import Array

_MOMENTUM = 0.7


class PredictionMemory(nn.Module):
    """A network learns what classes share before it memorises single labels, so the mean over epochs resists them."""

    sums: Tensor
    recent: Tensor

    def __init__(self, images: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(images, classes))
        self.register_buffer("recent", torch.zeros(images, classes))

    def add(self, ids: Tensor, probabilities: Tensor) -> None:
        probabilities = probabilities.nan_to_num(1 / probabilities.shape[1]).clamp(1e-4, 1 - 1e-4)
        self.sums[ids] += probabilities
        self.recent[ids] = self.recent[ids].lerp(probabilities / probabilities.sum(1, keepdim=True), 1 - _MOMENTUM)

    def merge(self, own_ids: Tensor) -> None:
        """After an epoch, in which each image went to one process: take its rows from that process."""
        for rows in self.buffers():
            own = torch.zeros_like(rows)
            own[own_ids] = rows[own_ids]
            rows.copy_(summed(own))

    def logits(self) -> Array:
        return self.sums.log().cpu().numpy()

    def early_learning_loss(self, ids: Tensor, probabilities: Tensor) -> Tensor:
        """Liu et al. (2020): ln(1 − ⟨t, p⟩), which pulls p toward the running average t of earlier predictions."""
        return (1 - (self.recent[ids] * probabilities.clamp(1e-4, 1 - 1e-4)).sum(-1)).clamp(min=1e-4).log().mean()
