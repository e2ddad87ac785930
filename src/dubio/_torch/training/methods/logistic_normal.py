"""The logistic-normal likelihood (Englesson et al., 2023): regression in logit space, with a learnt covariance."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from dubio._torch.training.methods.base import Batch, Method

_SMOOTHING = 0.01


class LogisticNormal(Method):
    """The smoothed label's logits u, beside a dummy class at 0, follow N(μ, A²) with A = λI + c·cᵀ.

    The outputs are μ and c. λ equals the temperature, as in both settings that the authors use on CIFAR-10.
    """

    def initial_bias(self) -> Tensor:
        """At c = 0 the gradient of c is 0."""
        return torch.cat([torch.zeros(self.classes), torch.linspace(-0.1, 0.1, self.classes)])

    def losses(self, batch: Batch) -> Tensor:
        means, factor = batch.outputs.chunk(2, -1)
        floor = self.readout.temperature
        height = self.readout.temperature * math.log(1 + (self.classes + 1) * (1 - _SMOOTHING) / _SMOOTHING)
        residual = height * functional.one_hot(batch.labels, self.classes) - means
        stretch = floor + factor.square().sum(-1, keepdim=True)
        whitened = (residual - factor * (factor * residual).sum(-1, keepdim=True) / stretch) / floor
        return whitened.square().sum(-1) / 2 + (self.classes - 1) * math.log(floor) + stretch[..., 0].log()
