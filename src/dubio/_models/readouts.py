"""From a head's outputs to logits, for the methods whose outputs are something else. Arrays or tensors."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dubio._arrays import Array, like, namespace, softmax, softplus
from dubio._settings import MethodName, TrainSettings

_SAMPLES, _FEWEST_SAMPLES = 1000, 16
_MOST_IN_A_VIEW = 10_000  # Fewer samples are drawn where 1,000 would make more numbers than this.
_SMALLEST_SCALE = 1e-3


@dataclass(frozen=True)
class Readout:
    method: MethodName
    classes: int
    temperature: float

    @classmethod
    def of(cls, settings: TrainSettings, classes: int) -> Self:
        return cls(settings.method, classes, settings.temperature or 1.0)

    @property
    def has_variance(self) -> bool:
        return self.method == "uanll"

    def __call__(self, outputs: Any) -> Any:
        """The outputs [..., outputs] as logits, followed by the log-variance if there is one."""
        xp = namespace(outputs)
        match self.method:
            case "evidential":
                return xp.log(softplus(outputs) + 1)
            case "ln":  # Dropping the dummy class and renormalising leaves the softmax of μ/τ.
                return outputs[..., : self.classes] / self.temperature
            case "lvcm":
                probabilities = self.sampled_probabilities(outputs, like(outputs, _fixed_noise(self.classes)))
                return xp.log(probabilities.clip(min=math.ulp(1) ** 2))
        return outputs

    def sampled_probabilities(self, outputs: Any, noise: Any) -> Any:
        """For lvcm: the mean of softmax((μ + σ⊙ε)/τ) over the noise ε [..., classes, samples]."""
        means, scales = outputs[..., : self.classes, None], softplus(outputs[..., self.classes :, None])
        return softmax(means / self.temperature + (scales + _SMALLEST_SCALE) / self.temperature * noise, -2).mean(-1)


def affordable_samples(samples: int) -> int:
    return min(max(samples, _FEWEST_SAMPLES), _SAMPLES)


@functools.cache
def _fixed_noise(classes: int) -> Array:
    """The same for every image, so that a prediction can be repeated. NumPy never changes `RandomState`'s stream."""
    half = np.random.RandomState(0).standard_normal((classes, affordable_samples(_MOST_IN_A_VIEW // classes) // 2))
    return np.hstack([half, -half]).astype(np.float32)
