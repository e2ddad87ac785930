"""The latent variable classification model (Collier et al., 2020): Gaussian noise on the logits, learnt per image."""

import functools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dubio._training.methods.base import Batch, Method

_SAMPLES, _FEWEST_SAMPLES = 1000, 16
# Fewer samples are drawn where 1,000 would make more numbers than this, for a batch and for a view.
_MOST_IN_A_BATCH, _MOST_IN_A_VIEW = 1_300_000, 10_000
_SMALLEST_SCALE, _SMALLEST_PROBABILITY = 1e-3, 1e-7


class LatentVariable(Method):
    """p = mean over ε ~ N(0, I) of softmax((μ + σ⊙ε)/τ), from outputs μ and softplus⁻¹(σ). The loss is −ln p."""

    def initial_bias(self) -> Tensor:
        return torch.zeros(2 * self.classes)

    def losses(self, batch: Batch) -> Tensor:
        shape = batch.outputs.shape[:2]
        samples = _affordable(_MOST_IN_A_BATCH // (shape.numel() * self.classes))
        noise = torch.randn(*shape, self.classes, samples, device=batch.outputs.device)
        likelihoods = self._probabilities(batch.outputs, noise) * functional.one_hot(batch.labels, self.classes)
        return -likelihoods.sum(-1).clamp(min=_SMALLEST_PROBABILITY).log()

    def readout(self, outputs: Tensor) -> Tensor:
        noise = torch.tensor(_fixed_noise(self.classes), device=outputs.device)
        return self._probabilities(outputs, noise).clamp(min=math.ulp(1) ** 2).log()

    def _probabilities(self, outputs: Tensor, noise: Tensor) -> Tensor:
        means, scales = outputs[..., None].chunk(2, -2)
        scales, temperature = functional.softplus(scales) + _SMALLEST_SCALE, self.settings.temperature or 1.0
        return torch.addcmul(means / temperature, scales / temperature, noise).softmax(-2).mean(-1)


@functools.cache
def _fixed_noise(classes: int) -> np.ndarray:
    """The same for every image, so that a prediction can be repeated. NumPy never changes `RandomState`'s stream."""
    half = np.random.RandomState(0).standard_normal((classes, _affordable(_MOST_IN_A_VIEW // classes) // 2))
    return np.hstack([half, -half]).astype(np.float32)


def _affordable(samples: int) -> int:
    return min(max(samples, _FEWEST_SAMPLES), _SAMPLES)
