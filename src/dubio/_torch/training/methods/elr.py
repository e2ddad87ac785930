"""Early-learning regularisation (Liu et al., 2020)."""

import torch
from torch import Tensor

from dubio._torch.training.methods.base import Batch, Method, cross_entropy

_MOMENTUM, _DEFAULT_WEIGHT = 0.7, 3.0
_CLIP = 1e-4


class EarlyLearning(Method):
    """CE + λ·ln(1 − ⟨t, p⟩), which pulls p toward the running average t of the image's earlier predictions."""

    targets: Tensor

    def begin(self, labels: Tensor, members: int, epochs: int) -> None:
        super().begin(labels, members, epochs)
        self.register_buffer("targets", torch.zeros(len(labels), members, self.classes, device=labels.device))

    def losses(self, batch: Batch) -> Tensor:
        probabilities = batch.outputs.softmax(-1)
        targets = running_average(self.targets[batch.ids].transpose(0, 1), probabilities.detach())
        self.targets[batch.ids] = targets.transpose(0, 1)
        weight = _DEFAULT_WEIGHT if self.settings.elr_weight is None else self.settings.elr_weight
        penalty = early_learning_penalty(targets, probabilities) * ~batch.trusted
        return cross_entropy(batch.outputs, batch.labels) + weight * penalty


def running_average(earlier: Tensor, probabilities: Tensor) -> Tensor:
    probabilities = _clipped(probabilities)
    return earlier.lerp(probabilities / probabilities.sum(-1, keepdim=True), 1 - _MOMENTUM)


def early_learning_penalty(targets: Tensor, probabilities: Tensor) -> Tensor:
    return (1 - (targets * probabilities.clamp(_CLIP, 1 - _CLIP)).sum(-1)).clamp(min=_CLIP).log()


def _clipped(probabilities: Tensor) -> Tensor:
    """A step that overflowed is skipped, and must leave no trace in a running sum."""
    return probabilities.nan_to_num(1 / probabilities.shape[-1]).clamp(_CLIP, 1 - _CLIP)
