"""The images that a promise rests on, as the model saw them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dubio._arrays import Array
from dubio._tta.voting import Answers

_MOST_IMAGES, _MOST_CELLS = 3_000, 1_000_000  # images, and images times classes


@dataclass(frozen=True)
class Baseline:
    """A random part of the held-out images, or of a certificate's sample. New batches are compared with it."""

    features: Array  # [images, width], in float16
    labels: Array  # the answers
    probabilities: Array  # [images, classes]
    truth: Array  # [images, classes]; the chance of each true class, and all 0 for a class that the model lacks
    familiar: Array
    groups: Array
    keys: Array  # from each image's content

    @classmethod
    def of(cls, features: Array, answers: Answers, truth: Array, familiar: Array, groups: Array, keys: Array) -> Self:
        kept = np.argsort(keys)[: min(_MOST_IMAGES, _MOST_CELLS // truth.shape[1])]
        probabilities, truth = (each[kept].astype(np.float32) for each in (answers.probabilities, truth))
        return cls(
            features[kept].astype(np.float16),
            answers.labels[kept],
            probabilities,
            truth,
            familiar[kept],
            groups[kept],
            keys[kept],
        )

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def answers(self) -> Answers:
        return Answers(self.labels, self.probabilities)
