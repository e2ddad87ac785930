"""The latent variable classification model (Collier et al., 2020): Gaussian noise on the logits, learnt per image."""

import torch
from torch import Tensor
from torch.nn import functional

from dubio._models.readouts import affordable_samples
from dubio._torch.training.methods.base import Batch, Method

_MOST_IN_A_BATCH = 1_300_000  # numbers; fewer samples are drawn where there would be more
_SMALLEST_PROBABILITY = 1e-7


class LatentVariable(Method):
    """p = mean over ε ~ N(0, I) of softmax((μ + σ⊙ε)/τ), from outputs μ and softplus⁻¹(σ). The loss is −ln p."""

    def initial_bias(self) -> Tensor:
        return torch.zeros(2 * self.classes)

    def losses(self, batch: Batch) -> Tensor:
        shape = batch.outputs.shape[:2]
        samples = affordable_samples(_MOST_IN_A_BATCH // (shape.numel() * self.classes))
        noise = torch.randn(*shape, self.classes, samples, device=batch.outputs.device)
        probabilities = self.readout.sampled_probabilities(batch.outputs, noise)
        likelihoods = probabilities * functional.one_hot(batch.labels, self.classes)
        return -likelihoods.sum(-1).clamp(min=_SMALLEST_PROBABILITY).log()
