"""Losses that compare the label with the prediction after the noise model has corrupted it."""

import torch
from torch import Tensor
from torch.nn import functional

from dubio._engine.methods.base import Batch, Method
from dubio._settings import TrainSettings


class Corrected(Method):
    """Without a transition matrix, the labels are taken as true."""

    default_smoothing = 0.4

    def __init__(self, classes: int, settings: TrainSettings) -> None:
        super().__init__(classes, settings)
        self.smoothing = self.default_smoothing if settings.smoothing is None else settings.smoothing

    def validation_losses(self, batch: Batch) -> Tensor:
        return self.losses(batch)

    def predictions_and_targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The chance of each *given* label, and the smoothed label to compare it with."""
        predictions = batch.outputs[..., : self.classes].softmax(-1)
        blur = torch.full_like(predictions[0], 1 / self.classes)
        if self.transition is not None:
            reviewed = batch.reviewed[:, None]
            predictions = torch.where(reviewed, predictions, predictions @ self.transition)
            # Smoothing toward the mean row is, behind the matrix, the usual smoothing toward uniform.
            blur = torch.where(reviewed, blur, self.transition.mean(0))
        one_hot = functional.one_hot(batch.labels, self.classes)
        return predictions, (1 - self.smoothing) * one_hot + self.smoothing * blur
