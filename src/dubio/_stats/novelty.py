"""Whether an image is unlike every training image, judged in the backbone's features."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dubio._outputs import Array

NEIGHBOURS = 5
# A fixed number of references keeps the search linear in the number of images.
MAX_REFERENCES = 4096
# Images from a new source, such as another photographer, raise about twice as many alarms as held-out ones.
FALSE_ALARMS, _MOST_FALSE_ALARMS = 0.005, 0.02
_CHUNK = 2048


@dataclass(frozen=True)
class Familiarity(ABC):
    """A subclass's further fields are arrays, which a run stores by name."""

    threshold: float | None  # a lower score is unfamiliar; None if there were too few images to set it

    def unfamiliar(self, features: Array) -> Array:
        return np.zeros(len(features), bool) if self.threshold is None else self.scores(features) < self.threshold

    def scores(self, features: Array) -> Array:
        return np.concatenate([self._scores(chunk) for chunk in np.array_split(features, 1 + len(features) // _CHUNK)])

    @classmethod
    @abstractmethod
    def fit(cls, features: Array, labels: Array, groups: Array, probes: Array, random: np.random.Generator) -> Self:
        """The threshold is set on images where `probes` is true."""

    @abstractmethod
    def _scores(self, features: Array) -> Array: ...


def alarm_threshold(scores: Array) -> float | None:
    """A new image falls below the r-th lowest of n scores with chance r/(n + 1)."""
    rank = max(1, int(FALSE_ALARMS * (len(scores) + 1)))
    return float(np.sort(scores)[rank - 1]) if rank / (len(scores) + 1) <= _MOST_FALSE_ALARMS else None


@dataclass(frozen=True)
class Neighbours(Familiarity):
    """The mean cosine similarity to the nearest training images."""

    centre: Array  # [width]
    references: Array  # [references, width]; unit vectors in float16

    @classmethod
    def fit(cls, features: Array, labels: Array, groups: Array, probes: Array, random: np.random.Generator) -> Self:
        """Each probe is compared only with other groups' images."""
        # Every class gets references before any gets many, so that a rare one is not unfamiliar as a whole.
        shuffled = random.permutation(len(features))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        place_in_class = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
        share_of_class = place_in_class / np.sqrt(np.bincount(labels))[labels[by_class]]
        kept = by_class[np.argsort(share_of_class, kind="stable")[:MAX_REFERENCES]]

        centre = features.mean(0)
        unset = cls(None, centre, _unit(features[kept] - centre).astype(np.float16))
        tried = shuffled[probes[shuffled]][:MAX_REFERENCES]
        similarities = unset._similarities(features[tried])
        similarities[groups[tried, None] == groups[kept]] = -1
        return replace(unset, threshold=alarm_threshold(_mean_of_nearest(similarities)))

    def _scores(self, features: Array) -> Array:
        return _mean_of_nearest(self._similarities(features))

    def _similarities(self, features: Array) -> Array:
        return _unit(features - self.centre) @ self.references.astype(np.float32).T


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _mean_of_nearest(similarities: Array) -> Array:
    count = min(NEIGHBOURS, similarities.shape[1])
    return np.partition(similarities, -count, axis=1)[:, -count:].mean(1)
