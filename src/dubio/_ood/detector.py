"""What every out-of-distribution score shares: a threshold that few ordinary images fall below."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array

# Images from a new source, such as another photographer, raise about twice as many alarms as held-out ones.
FALSE_ALARMS, _MOST_FALSE_ALARMS = 0.005, 0.02
_CHUNK = 2048


@dataclass(frozen=True)
class OodDetector(ABC):
    threshold: float | None  # a lower score is unfamiliar; None if there were too few images to set it

    def unfamiliar(self, features: Array) -> Array:
        return np.zeros(len(features), bool) if self.threshold is None else self.scores(features) < self.threshold

    def scores(self, features: Array) -> Array:
        return np.concatenate([self._scores(chunk) for chunk in np.array_split(features, 1 + len(features) // _CHUNK)])

    @abstractmethod
    def _scores(self, features: Array) -> Array: ...


def alarm_threshold(scores: Array, false_alarms: float = FALSE_ALARMS) -> float | None:
    """A new image falls below the r-th lowest of n scores with chance r/(n + 1)."""
    rank = max(1, int(false_alarms * (len(scores) + 1)))
    return float(np.sort(scores)[rank - 1]) if rank / (len(scores) + 1) <= _MOST_FALSE_ALARMS else None
