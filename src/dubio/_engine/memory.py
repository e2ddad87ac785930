"""What the network has said about each training image, over all the epochs so far."""

import torch
from torch import Tensor

from dubio._outputs import Array

_MOMENTUM = 0.7


class PredictionMemory:
    """A network learns what classes share before it memorises single labels, so the mean over epochs resists them."""

    def __init__(self, images: int, classes: int, device: torch.device) -> None:
        self._sums = torch.zeros(images, classes, device=device)
        self._recent = torch.zeros(images, classes, device=device)

    def add(self, ids: Tensor, probabilities: Tensor) -> None:
        probabilities = probabilities.nan_to_num(1 / probabilities.shape[1]).clamp(1e-4, 1 - 1e-4)
        self._sums[ids] += probabilities
        self._recent[ids] = self._recent[ids].lerp(probabilities / probabilities.sum(1, keepdim=True), 1 - _MOMENTUM)

    def logits(self) -> Array:
        return self._sums.log().cpu().numpy()

    def early_learning_loss(self, ids: Tensor, probabilities: Tensor) -> Tensor:
        """Liu et al. (2020): ln(1 − ⟨t, p⟩), which pulls p toward the running average t of earlier predictions."""
        return (1 - (self._recent[ids] * probabilities.clamp(1e-4, 1 - 1e-4)).sum(-1)).clamp(min=1e-4).log().mean()
