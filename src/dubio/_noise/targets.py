"""The labels as training takes them: one for each image, and the transition matrix to learn it through."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dubio._arrays import Array
from dubio._large import likeliest_in
from dubio._noise.labels import UNCHECKED, Labels
from dubio._noise.model import LabelNoise


@dataclass(frozen=True)
class Targets:
    """The one label that training takes for each image."""

    labels: Array
    trusted: Array  # true where the label is learnt as it is, and not through the transition matrix
    transition: Array | None

    @classmethod
    def trusting(cls, labels: Labels) -> Self:
        return cls(labels.commonest, labels.settled != UNCHECKED, None)

    @classmethod
    def allowing_for(cls, noise: LabelNoise, logits: Array, labels: Labels) -> Self:
        """The transition matrix is that of one vote. An image with any other evidence gets its likeliest class."""
        counts, likeliest = labels.counts(logits.shape[1]), labels.commonest
        one_vote = (np.diff(counts.indptr) == 1) & np.isclose(counts.sum(1), 1) & (labels.settled == UNCHECKED)
        if not one_vote.all():
            likeliest = np.where(one_vote, likeliest, likeliest_in(noise.posterior(logits, labels)))
        return cls(likeliest, ~one_vote, noise.transition(logits, labels))

    def hedged(self) -> Self:
        """Take the transition matrix halfway to the identity, so that a class's likeliest label is its own.

        A weak probe's errors pass for wrong labels. Two look-alike classes then get nearly the same row, and a network
        that learns through those rows has no reason ever to answer one of them.
        """
        if self.transition is None:
            return self
        return replace(self, transition=(self.transition + np.eye(len(self.transition))) / 2)
