"""Evidential deep learning (Sensoy et al., 2018): the outputs are the parameters of a Dirichlet distribution."""

import math

from torch import Tensor
from torch.nn import functional

from dubio._torch.training.methods.base import Batch, Method

_ANNEALING_EPOCHS = 10


class Evidential(Method):
    """α = softplus(z) + 1. The loss is the expected squared error, plus λ·KL(Dir(α̃) ‖ Dir(1)).

    α̃ is α with the label's entry set to 1. λ rises to 1 over ten epochs.
    """

    def losses(self, batch: Batch) -> Tensor:
        alpha, one_hot = functional.softplus(batch.outputs) + 1, functional.one_hot(batch.labels, self.classes)
        strength = alpha.sum(-1, keepdim=True)
        mean = alpha / strength
        error = ((one_hot - mean).square() + mean * (1 - mean) / (strength + 1)).sum(-1)
        misleading = one_hot + (1 - one_hot) * alpha
        return error + min(1, self.epoch / _ANNEALING_EPOCHS) * self._divergence_from_uniform(misleading)

    def _divergence_from_uniform(self, alpha: Tensor) -> Tensor:
        strength = alpha.sum(-1, keepdim=True)
        each = (alpha - 1) * (alpha.digamma() - strength.digamma()) - alpha.lgamma()
        return strength[..., 0].lgamma() - math.lgamma(self.classes) + each.sum(-1)
