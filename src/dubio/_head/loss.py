"""The losses `uanll`, `mse` and `ce` through a transition matrix, with their gradients, in NumPy.

They are those that `dubio._torch.training.methods` trains a whole network with. With p the softmax of the logits, T the
transition matrix, r = p·T, q the smoothed label y, e = ‖r − q‖² and s the log-variance:

    uanll = ½·(½·(exp(−s)·e/K + s) − ln r[y])       the mean of equation 7 over K, and the label's cross-entropy
    mse   = ½·e/e₀
    ce    = −Σ q·ln r
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dubio._arrays import TINY, Array
from dubio._models.fitted_head import LOG_VARIANCE_BOUND
from dubio._settings import MethodName, TrainSettings

_DEFAULT_SMOOTHING: dict[MethodName, float] = {"uanll": 0.4, "mse": 0.4, "ce": 0.0}
NUMPY_METHODS = tuple(_DEFAULT_SMOOTHING)
# An image weighs at most as much as one whose expected Brier score is this. Without a limit the easy images
# take all the weight, and the hard ones, which place the boundary between look-alike classes, are not learnt.
BRIER_AT_FULL_WEIGHT = 0.3


@dataclass(frozen=True)
class Loss:
    method: MethodName
    classes: int
    smoothing: float

    @classmethod
    def of(cls, settings: TrainSettings, classes: int) -> Self:
        smoothing = _DEFAULT_SMOOTHING[settings.method] if settings.smoothing is None else settings.smoothing
        return cls(settings.method, classes, smoothing)

    def initial_bias(self) -> Array:
        """[outputs]: equal logits, and for `uanll` the variance of an untrained head's error."""
        log_variance = [math.log((1 - self.smoothing) ** 2 / 2 / self.classes)] if self.method == "uanll" else []
        return np.array([0] * self.classes + log_variance, np.float32)

    def __call__(self, outputs: Array, labels: Array, trusted: Array, transition: Array | None) -> tuple[Array, Array]:
        """The losses [members, images] of `outputs` [members, outputs, images], and their gradients.

        A `trusted` label bypasses the transition matrix. In the logits' gradient, `uanll` limits the weight exp(−s)/K
        to 1/e₀, while the variance still learns the whole error.
        """
        classes, own = self.classes, (slice(None), labels, np.arange(len(labels)))
        probabilities = np.exp(outputs[:, :classes] - outputs[:, :classes].max(1, keepdims=True))
        probabilities /= probabilities.sum(1, keepdims=True)
        predictions, targets = (
            probabilities,
            np.full((1, classes, len(labels)), self.smoothing / classes, outputs.dtype),
        )
        if transition is not None:
            predictions = np.where(trusted, probabilities, transition.T @ probabilities)
            # Smoothing toward the mean row is, behind the matrix, the usual smoothing toward uniform.
            targets = np.where(trusted, targets, self.smoothing * transition.mean(0)[:, None])
        targets[own] += 1 - self.smoothing

        gradient, most_weight = np.empty_like(outputs), 1 / (BRIER_AT_FULL_WEIGHT * (1 - self.smoothing) ** 2)
        if self.method == "ce":
            losses, slopes = -(targets * np.log(predictions + TINY)).sum(1), -targets / (predictions + TINY)
        else:
            slopes = predictions - targets
            errors = np.einsum("mki,mki->mi", slopes, slopes)
            if self.method == "mse":
                losses, slopes = most_weight * errors / 2, most_weight * slopes
            else:
                log_variance = outputs[:, classes].clip(-LOG_VARIANCE_BOUND, LOG_VARIANCE_BOUND)
                weight, of_label = np.exp(-log_variance) / classes, predictions[own] + TINY
                losses = (weight * errors + log_variance) / 4 - np.log(of_label) / 2
                gradient[:, classes] = (1 - weight * errors) / 4 * (log_variance == outputs[:, classes])
                slopes *= np.minimum(weight, most_weight)[:, None] / 2
                slopes[own] -= 0.5 / of_label

        if transition is not None:
            slopes = np.where(trusted, slopes, transition @ slopes)
        slopes -= np.einsum("mki,mki->mi", slopes, probabilities)[:, None]
        np.multiply(slopes, probabilities, out=gradient[:, :classes])
        return losses, gradient
