"""What every out-of-distribution score shares: a threshold that few ordinary images fall below."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array, namespace

# Images from a new source, such as another photographer, raise about twice as many alarms as held-out ones.
FALSE_ALARMS, _MOST_FALSE_ALARMS = 0.005, 0.02
_CHUNK = 128


@dataclass(frozen=True)
class OodDetector(ABC):
    threshold: float | None  # a lower score is unfamiliar; None if there were too few images to set it

    def unfamiliar(self, features: Array) -> Array:
        return np.concatenate([self.is_unfamiliar(chunk) for chunk in _chunks(features)])

    def is_unfamiliar(self, features: Array) -> Array:
        """As `unfamiliar`, for one batch. Export traces it."""
        if self.threshold is None:
            return namespace(features).zeros_like(features[:, 0], dtype=bool)
        return self._scores(features) < self.threshold

    def scores(self, features: Array) -> Array:
        return np.concatenate([self._scores(chunk) for chunk in _chunks(features)])

    @abstractmethod
    def _scores(self, features: Array) -> Array: ...


def _chunks(features: Array) -> list[Array]:
    return np.array_split(features, 1 + len(features) // _CHUNK)


def alarm_threshold(scores: Array, false_alarms: float = FALSE_ALARMS) -> float | None:
    """A new image falls below the r-th lowest of n scores with chance r/(n + 1)."""
    rank = max(1, int(false_alarms * (len(scores) + 1)))
    return float(np.sort(scores)[rank - 1]) if rank / (len(scores) + 1) <= _MOST_FALSE_ALARMS else None
