"""Labels as evidence: any number of votes on each image, and perhaps a class that a person has checked."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from dubio._arrays import TINY, Array

UNCHECKED = -1


class Shown(IntEnum):
    """Why a person saw an image that they checked."""

    BY_USER = 0
    BY_MODEL = 1
    RANDOM = 2


@dataclass(frozen=True)
class Review:
    """How the checks came about. Each array has an entry for each image."""

    shown: Array
    accepted: Array  # the suggestion that was accepted in bulk, without a look, or UNCHECKED
    places: Array  # random numbers, in whose order spot checks are drawn
    without_class: int = 0  # the spot checks that fit no class, and so are not among the images
    # The places of the other cards that fit no class. A sample that reaches that far would have drawn them too.
    chosen_without_class: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def by_user(cls, images: int) -> Self:
        places = np.random.default_rng(0).permutation(images)
        return cls(np.full(images, Shown.BY_USER), np.full(images, UNCHECKED), places)

    def take(self, images: Array | slice) -> Self:
        """The cards without a class are taken in proportion."""
        share, chosen = len(self.shown[images]) / max(len(self.shown), 1), self.chosen_without_class
        without_class = round(share * self.without_class), chosen[: round(share * len(chosen))]
        return type(self)(self.shown[images], self.accepted[images], self.places[images], *without_class)


@dataclass(frozen=True)
class Labels:
    image: Array  # [votes]; the position of the image that each vote is on
    label: Array  # [votes]; as it was given, before any correction
    annotator: Array  # [votes]; numbers from 0
    checked: Array  # [images]; the true class, or UNCHECKED
    groups: Array  # [images]; equal for images that are not independent of each other
    review: Review
    # [votes]; how many unnamed people gave the vote, where they were only counted, and otherwise 0
    people: Array | None = None

    @classmethod
    def single(cls, label: Array) -> Self:
        """One vote on each image, and nothing else."""
        each = np.arange(len(label))
        return cls(each, label, np.zeros_like(each), np.full_like(each, UNCHECKED), each, Review.by_user(len(each)))

    def __len__(self) -> int:
        return len(self.checked)

    @cached_property
    def weight(self) -> Array:
        """[votes]. One annotator has one say on an image, however many rows or copies repeat it.

        A count weighs as that many independent votes.
        """
        people = np.zeros(len(self.image)) if self.people is None else self.people
        _, pair = np.unique(self.image * (self.annotator.max(initial=0) + 1) + self.annotator, return_inverse=True)
        return np.where(people > 0, people, 1 / np.bincount(pair, people == 0).clip(1)[pair])

    @cached_property
    def _by_image(self) -> sparse.csr_array:
        """[images, votes]: multiplying by it adds up each image's votes, with their weights."""
        return sparse.csr_array((self.weight, (self.image, np.arange(len(self.image)))), (len(self), len(self.image)))

    @cached_property
    def one_each(self) -> bool:
        """Whether vote i is the only one on image i, and one person's, as it mostly is."""
        single = self.people is None or bool((self.weight == 1).all())
        return single and np.array_equal(self.image, np.arange(len(self)))

    def for_votes(self, of_images: Array) -> Array:
        return of_images if self.one_each else of_images.T.take(self.image, -1).T

    def summed(self, of_votes: Array) -> Array:
        """[images, ...]: the sum over each image's votes, with their weights."""
        return of_votes if self.one_each else np.asfortranarray(self._by_image @ of_votes)

    @cached_property
    def settled(self) -> Array:
        """[images]: the class that has replaced an image's votes, by a check or in bulk, or UNCHECKED."""
        return np.where(self.checked == UNCHECKED, self.review.accepted, self.checked)

    @cached_property
    def teaching(self) -> Array:
        """[images]: true for the checks that can be compared with given labels."""
        return (self.checked != UNCHECKED) & (self.as_given().checked == UNCHECKED)

    def as_given(self) -> Self:
        """The labels before any review. A check stays only if it is all that tells of its image or of its class."""
        stays = ~(np.isin(np.arange(len(self)), self.image) & np.isin(self.settled, self.label))
        review = replace(self.review, accepted=np.full(len(self), UNCHECKED))
        return replace(self, checked=np.where(stays, self.settled, UNCHECKED), review=review)

    @cached_property
    def votes(self) -> sparse.csr_array:
        """[images, classes up to the last that has any]: the votes for each class, whatever a check has found."""
        shape = len(self), self.label.max(initial=0) + 1
        return sparse.csr_array((self.weight.astype(np.float32), (self.image, self.label)), shape)

    def counts(self, classes: int) -> sparse.csr_array:
        """[images, classes]: the votes for each class. An image that is settled has one, for that class."""
        votes, known = self.votes.tocoo(), np.flatnonzero(self.settled != UNCHECKED)
        stays = self.settled[votes.row] == UNCHECKED
        cells = np.append(votes.row[stays], known), np.append(votes.col[stays], self.settled[known])
        return sparse.csr_array(
            (np.append(votes.data[stays], np.ones(len(known), np.float32)), cells), (len(self), classes)
        )

    @cached_property
    def plurality(self) -> Array:
        """[images]: the class with the most votes, whatever a check has found. A tie goes to the first."""
        if self.one_each:
            return self.label
        votes, classes = self.votes.tocoo(), np.zeros(len(self), np.int64)
        voted = np.diff(self.votes.indptr) > 0
        classes[voted] = votes.col[np.lexsort((votes.col, -votes.data, votes.row))[self.votes.indptr[:-1][voted]]]
        return classes

    @property
    def commonest(self) -> Array:
        """[images]: the class that has settled an image, or else that with the most votes."""
        return np.where(self.settled == UNCHECKED, self.plurality, self.settled)

    def take(self, images: Array | slice) -> Self:
        """The labels of the images at these positions, or where this mask is true."""
        place = np.full(len(self), -1)
        place[images] = np.arange(len(place[images]))
        kept = place[self.image] >= 0
        votes = place[self.image[kept]], self.label[kept], self.annotator[kept]
        people = None if self.people is None else self.people[kept]
        return type(self)(*votes, self.checked[images], self.groups[images], self.review.take(images), people)


def design_effect(values: Array, groups: Array) -> float:
    """How many images are worth one independent observation of the mean of `values` (Kish, 1965).

    It is the variance of that mean over groups, divided by its variance over images. Where the values hardly vary
    they say little about that, so one image's worth of doubt is put on the groups being whole copies.
    """
    group, centred = np.unique(groups, return_inverse=True)[1], values - values.mean()
    of_copies = np.square(np.bincount(group)).sum() / len(group)
    return max(1.0, (np.square(np.bincount(group, centred)).sum() + of_copies) / (centred @ centred + 1 + TINY))
