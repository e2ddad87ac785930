"""The losses behind `--method`. To add one, subclass `Method` and list it in `METHODS`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from dubio._nn.losses import bounded, gaussian_nll, squared_error
from dubio._settings import MethodName

# An image weighs at most as much as one whose expected Brier score is this. Without a limit the easy images
# take all the weight, and the hard ones, which place the boundary between look-alike classes, are not learnt.
_BRIER_AT_FULL_WEIGHT = 0.3


@dataclass(frozen=True)
class Batch:
    outputs: Tensor  # [members, images, outputs]; members are networks trained side by side
    labels: Tensor  # [images]
    reviewed: Tensor  # [images]; true where a person has checked the label
    ids: Tensor  # [images]; positions in the training set, for methods that keep a state for each image


class Method(ABC):
    has_variance = False
    default_smoothing = 0.4

    def __init__(self, classes: int, smoothing: float | None) -> None:
        self.classes = classes
        self.smoothing = self.default_smoothing if smoothing is None else smoothing
        self.transition: Tensor | None = None  # [true, given]; None takes the labels as true

    @abstractmethod
    def losses(self, batch: Batch) -> Tensor:
        """[members, images], on about the scale of cross-entropy, so that one penalty suits every method."""

    def initial_bias(self) -> Tensor:
        return torch.zeros(self.classes)

    def probabilities(self, batch: Batch) -> Tensor:
        return batch.outputs[..., : self.classes].softmax(-1)

    def predictions_and_targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The chance of each *given* label, and the smoothed label to compare it with."""
        predictions = self.probabilities(batch)
        blur = torch.full_like(predictions[0], 1 / self.classes)
        if self.transition is not None:
            reviewed = batch.reviewed[:, None]
            predictions = torch.where(reviewed, predictions, predictions @ self.transition)
            # Smoothing toward the mean row is, behind the matrix, the usual smoothing toward uniform.
            blur = torch.where(reviewed, blur, self.transition.mean(0))
        one_hot = functional.one_hot(batch.labels, self.classes)
        return predictions, (1 - self.smoothing) * one_hot + self.smoothing * blur

    def smallest_error(self) -> float:
        return _BRIER_AT_FULL_WEIGHT * (1 - self.smoothing) ** 2


class UncertaintyAware(Method):
    """Equation 7 divided by the number of classes. Behind a noise model, the weight exp(−s) has an upper limit."""

    has_variance = True

    def initial_bias(self) -> Tensor:
        untrained_error = (1 - self.smoothing) ** 2 / 2
        return functional.pad(super().initial_bias(), (0, 1), value=math.log(untrained_error / self.classes))

    def losses(self, batch: Batch) -> Tensor:
        errors = squared_error(*self.predictions_and_targets(batch))
        log_variance = batch.outputs[..., self.classes]
        if self.transition is not None:
            # Scales the error's gradient but not its value, so that the variance still learns the whole error.
            share = (self.classes * bounded(log_variance).exp() / self.smallest_error()).clamp(max=1).detach()
            errors = share * errors + (1 - share) * errors.detach()
        return gaussian_nll(errors, log_variance, self.classes) / self.classes


class SquaredError(Method):
    """The paper's ablation (equation 13), times a constant."""

    def losses(self, batch: Batch) -> Tensor:
        return 0.5 * squared_error(*self.predictions_and_targets(batch)) / self.smallest_error()


class CrossEntropy(Method):
    default_smoothing = 0.0

    def losses(self, batch: Batch) -> Tensor:
        predictions, targets = self.predictions_and_targets(batch)
        if self.transition is None:
            return -(targets * batch.outputs.log_softmax(-1)).sum(-1)
        return -(targets * (predictions + 1e-12).log()).sum(-1)


METHODS: dict[MethodName, type[Method]] = {"uanll": UncertaintyAware, "ce": CrossEntropy, "mse": SquaredError}
