"""The labels as training takes them: one for each image, and the transition matrix to learn it through."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dubio._arrays import Array
from dubio._noise.labels import UNCHECKED, Labels
from dubio._noise.model import LabelNoise


@dataclass(frozen=True)
class Targets:
    """The one label that training takes for each image."""

    labels: Array
    trusted: Array  # true where the label is learnt as it is, and not through the transition matrix
    transition: Array | None

    @classmethod
    def trusting(cls, labels: Labels, classes: int) -> Self:
        return cls(labels.counts(classes).argmax(1), labels.settled != UNCHECKED, None)

    @classmethod
    def allowing_for(cls, noise: LabelNoise, logits: Array, labels: Labels) -> Self:
        """The transition matrix is that of one vote. An image with any other evidence gets its likeliest class."""
        counts = labels.counts(logits.shape[1])
        posterior = noise.posterior(logits, labels)
        one_vote = np.isclose(counts.max(1), 1) & np.isclose(counts.sum(1), 1) & (labels.settled == UNCHECKED)
        return cls(
            np.where(one_vote, counts.argmax(1), posterior.argmax(1)), ~one_vote, noise.transition(logits, labels)
        )

    def hedged(self) -> Self:
        """Take the transition matrix halfway to the identity, so that a class's likeliest label is its own.

        A weak probe's errors pass for wrong labels. Two look-alike classes then get nearly the same row, and a network
        that learns through those rows has no reason ever to answer one of them.
        """
        if self.transition is None:
            return self
        return replace(self, transition=(self.transition + np.eye(len(self.transition))) / 2)
