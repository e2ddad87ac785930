"""A temperature, and an offset for each class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from dubio._outputs import Array
from dubio._stats.metrics import pick

MAX_LOG_TEMPERATURE = 6.0


@dataclass(frozen=True)
class Calibration:
    temperature: float
    offsets: Array  # [classes]

    @classmethod
    def identity(cls, classes: int) -> Self:
        return cls(1.0, np.zeros(classes))

    def logits(self, raw: Array) -> Array:
        return raw.astype(np.float64) / self.temperature + self.offsets

    def probabilities(self, raw: Array) -> Array:
        return softmax(self.logits(raw), axis=-1)

    def shifted(self, raw: Array) -> Array:
        """With the offsets, but at the network's own temperature, on which voting thresholds were chosen."""
        return raw.astype(np.float64) + self.temperature * self.offsets

    def sharpened(self, raw: Array, labels: Array, weights: Array) -> Self:
        """Rescaled to fit true labels, which changes no answer. A prior keeps it finite if all of them are right."""
        logits = self.logits(raw)

        def cost(log_scale: float) -> float:
            return log_scale**2 / 2 - weights @ pick(log_softmax(logits * np.exp(log_scale), axis=1), labels)

        scale = np.exp(minimize_scalar(cost, bounds=(-MAX_LOG_TEMPERATURE, MAX_LOG_TEMPERATURE)).x)
        return replace(self, temperature=float(self.temperature / scale), offsets=self.offsets * scale)
