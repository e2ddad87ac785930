"""CNLCU-S (Xia et al., 2021): co-teaching that ranks images by a lower bound on their recent, truncated loss."""

import math

import torch
from torch import Tensor

from dubio._torch.training.methods.base import Batch
from dubio._torch.training.methods.coteaching import CoTeaching

_WINDOW = 3  # epochs
_FIRST_VARIANCE = 1e-4
_FADING_SHARE = 0.4  # of all epochs, over which the variance falls to 0


class ConcernedCoTeaching(CoTeaching):
    """The score is μ − σ²·(t + σ²·ln(2t)/t²)/(n − σ²).

    μ is the mean of ln(1 + l + l²/2) over an image's t losses in this window, and n − 1 how often it was chosen in it.
    """

    sums: Tensor
    selections: Tensor

    def begin(self, labels: Tensor, members: int, epochs: int) -> None:
        super().begin(labels, members, epochs)
        for name in ("sums", "selections"):
            self.register_buffer(name, torch.zeros(len(labels), members, device=labels.device))

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        if epoch % _WINDOW == 0:
            self.sums.zero_()
            self.selections.zero_()

    def choose(self, scores: Tensor, batch: Batch) -> Tensor:
        self.sums[batch.ids] += (1 + scores + scores**2 / 2).log().nan_to_num(0, 0).T
        chosen = super().choose(self.lower_bounds(batch.ids), batch)
        self.selections[batch.ids] += chosen.T
        return chosen

    def lower_bounds(self, ids: Tensor) -> Tensor:
        seen = self.epoch % _WINDOW + 1
        variance = _FIRST_VARIANCE * max(0, 1 - self.epoch / (_FADING_SHARE * self.epochs))
        bonus = variance * (seen + variance * math.log(2 * seen) / seen**2) / (1 + self.selections[ids] - variance)
        return (self.sums[ids] / seen - bonus).T
