"""Tags as evidence. An image and a tag make a cell, which is a question with the two classes 0 (no) and 1 (yes)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from dubio._arrays import TINY, Array
from dubio._noise.labels import UNCHECKED, Labels, Review, Shown

_MOST_SAMPLED = 200_000  # cells


@dataclass(frozen=True)
class TagLabels:
    voters: Labels  # who voted on which image, the images' groups and their random places; its classes are not used
    given: Array  # [votes, tags]; true where the vote names the tag
    checked: Array  # [images, tags]; 1, 0 or UNCHECKED
    accepted: Array  # [images, tags]; likewise, for what was accepted in bulk
    shown: Array  # [images, tags]; why a person saw the cell
    keys: Array  # [tags]; random numbers, which with the images' places give the order of the spot checks

    @classmethod
    def of(cls, voters: Labels, given: Array, keys: Array) -> Self:
        """Without any check."""
        nothing = np.full((len(voters), len(keys)), UNCHECKED, np.int8)
        return cls(voters, given, nothing, nothing.copy(), np.full_like(nothing, Shown.BY_USER), keys)

    def __len__(self) -> int:
        return len(self.voters)

    def record(self, image: Any, tag: Any, there: Any, shown: Any = Shown.BY_USER, *, bulk: bool = False) -> None:
        """Add checks, before these labels are first used. A change of mind leaves why a cell was first shown."""
        self.checked[image, tag] = UNCHECKED if bulk else there
        if bulk:
            self.accepted[image, tag] = there
        else:
            self.shown[image, tag] = np.maximum(self.shown[image, tag], shown)

    @cached_property
    def settled(self) -> Array:
        return np.where(self.checked == UNCHECKED, self.accepted, self.checked)

    @cached_property
    def voted(self) -> Array:
        """[images, 1]: true for those that have a vote."""
        return np.bincount(self.voters.image, minlength=len(self))[:, None] > 0

    def as_given(self) -> Self:
        """The tags before any review. A check stays only if it is all that tells of its image or of its tag."""
        if (self.settled == UNCHECKED).all():
            return self
        alone = ~(self.voted & self.given.any(0))
        checked = np.where(alone, self.settled, np.int8(UNCHECKED))
        return replace(self, checked=checked, accepted=np.full_like(checked, UNCHECKED))

    @cached_property
    def shares(self) -> Array:
        """[images, tags]: the share of each image's votes that name the tag, unless a check has settled it."""
        votes = self.voters.summed(np.ones(len(self.given)))[:, None] + TINY
        shares = (self.voters.summed(self.given.astype(np.float32)) / votes).astype(np.float32)
        return np.where(self.settled == UNCHECKED, shares, self.settled)

    def places(self, images: Array, tags: Array | int) -> Array:
        """A random number for each cell, mixed from those of its image and its tag as in SplitMix64."""
        mixed = self.voters.review.places[images].astype(np.uint64) + self.keys[tags]
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return mixed ^ (mixed >> np.uint64(31))

    @cached_property
    def random_cells(self) -> tuple[Array, Array]:
        """The images and tags of the first cells in the order of the spot checks. Of few cells, these are all."""
        every, limit = np.arange(len(self)), 2.0**64 * _MOST_SAMPLED / self.checked.size
        images = [every[self.places(every, tag) <= limit] for tag in range(len(self.keys))]
        cells = np.concatenate(images), np.arange(len(images)).repeat(list(map(len, images)))
        order = np.argsort(self.places(*cells))
        return cells[0][order], cells[1][order]

    def cells(self, images: Array, tags: Array) -> Labels:
        """These cells as images of two classes, for all that works on those."""
        voters, votes = self.voters, np.arange(len(self.given))
        by_image = sparse.csr_array((np.ones(len(votes), bool), (voters.image, votes)), (len(self), len(votes)))
        cell, vote = by_image[images].nonzero()
        review = Review(self.shown[images, tags], self.accepted[images, tags], self.places(images, tags))
        own = cell.astype(np.int64), self.given[vote, tags[cell]].astype(np.int64), voters.annotator[vote]
        return Labels(*own, self.checked[images, tags], voters.groups[images], review)
