"""Forward correction (Patrini et al., 2017): the label is compared with p·T, where T is the transition matrix."""

import torch
from torch import Tensor
from torch.nn import functional

from dubio._head.loss import Loss
from dubio._settings import TrainSettings
from dubio._torch.training.methods.base import Batch, Method


class ForwardCorrected(Method):
    """Without a transition matrix, the labels are taken as true."""

    def __init__(self, classes: int, settings: TrainSettings) -> None:
        super().__init__(classes, settings)
        self.smoothing = Loss.of(settings, classes).smoothing

    def validation_losses(self, batch: Batch) -> Tensor:
        return self.losses(batch)

    def predictions_and_targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The chance of each *given* label, and the smoothed label to compare it with."""
        predictions = batch.outputs[..., : self.classes].softmax(-1)
        blur = torch.full_like(predictions[0], 1 / self.classes)
        if self.transition is not None:
            trusted = batch.trusted[:, None]
            predictions = torch.where(trusted, predictions, predictions @ self.transition)
            # Smoothing toward the mean row is, behind the matrix, the usual smoothing toward uniform.
            blur = torch.where(trusted, blur, self.transition.mean(0))
        one_hot = functional.one_hot(batch.labels, self.classes)
        return predictions, (1 - self.smoothing) * one_hot + self.smoothing * blur


class CrossEntropy(ForwardCorrected):
    def losses(self, batch: Batch) -> Tensor:
        predictions, targets = self.predictions_and_targets(batch)
        if self.transition is None:
            return -(targets * batch.outputs.log_softmax(-1)).sum(-1)
        return -(targets * (predictions + 1e-12).log()).sum(-1)
