"""Each image's likeliest classes in place of all, so that a fit to many images and classes can use every label.

A shortlist has the likeliest classes and those that the image's labels name. The others are put in order and cut into
ever longer runs, and one random class stands for each run, so a sum over all classes stays right on average. A pair's
affinity counts where its true class is among the image's first few, as the others are hardly ever the true one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dubio._arrays import Array
from dubio._large import parts_of
from dubio._noise.labels import UNCHECKED, Labels
from dubio._noise.likelihood import Confusions, Observations, Parameters

_LIKELIEST, _WITH_AFFINITIES, _RUNS = 8, 4, 8
MOST_PARTNERS = 8  # the pairs of one true class


def columns_for(labels: Labels) -> int:
    """The length of the shortlists."""
    return _LIKELIEST + int(np.diff(labels.votes.indptr).max(initial=0)) + _RUNS


@dataclass(frozen=True)
class Shortlists(Observations):
    """`logits` are those of the `listed` classes."""

    listed: Array  # [images, columns]
    sizes: Array  # [columns]; the number of classes that each stands for
    partners: Array  # [classes, most]; each true class's pairs, filled up with the number of pairs
    partner_logits: Array  # [images, first few, most]; those of the pairs' given classes

    @classmethod
    def of(cls, logits: Array, labels: Labels, unit: float, mean_margin: float, pairs: Array) -> Self:
        classes, columns, random = logits.shape[1], columns_for(labels), np.random.default_rng(0)
        runs = np.geomspace(1, classes - columns + 1, _RUNS + 1).round().astype(int) + np.arange(_RUNS + 1)
        edges = np.append(np.arange(columns - _RUNS), columns - _RUNS - 1 + runs)
        sizes, partners, given = np.diff(edges), _partners(pairs, classes), np.append(pairs[1], 0)

        def shortened(scaled: Array, own: Labels) -> tuple[Array, Array, Array]:
            scaled = (scaled - scaled.max(1, keepdims=True)) / unit
            rows, priority, checked = np.arange(len(scaled))[:, None], scaled.copy(), own.checked != UNCHECKED
            priority[own.image, own.label] = priority[checked, own.checked[checked]] = 1
            priority[rows, np.argpartition(-scaled, _WITH_AFFINITIES)[:, :_WITH_AFFINITIES]] = 2
            listed = np.argsort(-priority)[rows, edges[:-1] + random.integers(sizes, size=(len(rows), columns))]
            of_partners = scaled[rows[..., None], given[partners[listed[:, :_WITH_AFFINITIES]]]]
            return scaled[rows, listed], listed.astype(np.int16), of_partners.astype(np.float32)

        pieces = [shortened(logits[part], labels.take(part)) for part in parts_of(logits)]
        short, listed, of_partners = map(np.concatenate, zip(*pieces, strict=True))
        short, listed = np.asfortranarray(short, np.float64), np.asfortranarray(listed)
        return cls(short, labels, mean_margin, pairs.astype(np.int64), listed, sizes, partners, of_partners)

    def take(self, images: Array | slice) -> Self:
        listed, of_partners = np.asfortranarray(self.listed[images]), self.partner_logits[images]
        return replace(super().take(images), listed=listed, partner_logits=of_partners)

    @property
    def classes(self) -> int:
        return len(self.partners)

    @property
    def column_classes(self) -> Array:
        return self.listed

    @property
    def column_sizes(self) -> Array:
        return self.sizes

    def by_class(self, values: Array) -> Array:
        return np.bincount(self.listed.ravel("F"), values.ravel("F"), self.classes)

    def confusions(self, parameters: Parameters) -> Confusions:
        return _ShortConfusions(parameters, self)

    @cached_property
    def label_columns(self) -> Array:
        return (self.listed[self.labels.image] == self.labels.label[:, None]).argmax(1)

    @cached_property
    def pair_cells(self) -> tuple[Array, Array]:
        pairs, labels = self.own_pairs()[self.labels.image], self.labels.label
        vote, column, place = np.nonzero(np.append(self.pairs[1], -1)[pairs] == labels[:, None, None])
        return pairs[vote, column, place], column * len(labels) + vote

    def own_pairs(self) -> Array:
        """The pair that each of the `partner_logits` belongs to."""
        return self.partners[self.listed[:, :_WITH_AFFINITIES]]

    @property
    def _fewest_cells(self) -> int:
        return 0


class _ShortConfusions(Confusions):
    def __init__(self, parameters: Parameters, shortlists: Shortlists) -> None:
        self._logits, self._sizes, self._pairs = shortlists.logits, shortlists.sizes, shortlists.own_pairs()
        self._partner_logits, self._pair_count = shortlists.partner_logits, len(parameters.pair_affinity)
        self.weight = np.exp(parameters.plausibility * self._logits)
        self._partner_weight = np.exp(parameters.plausibility * self._partner_logits.astype(np.float64))
        self._excess = np.append(np.expm1(parameters.pair_affinity), 0)[self._pairs]

    def totals(self) -> Array:
        return self._through_affinity(self.weight, self._partner_weight)

    def slopes(self, shares: Array) -> tuple[float, Array]:
        of_logits = self._through_affinity(self.weight * self._logits, self._partner_weight * self._partner_logits)
        of_pairs = shares[:, :_WITH_AFFINITIES, None] * self._partner_weight
        by_pair = np.bincount(self._pairs.ravel(), of_pairs.ravel(), self._pair_count + 1)[:-1]
        return float(shares.ravel("F") @ of_logits.ravel("F")), by_pair

    def _through_affinity(self, values: Array, of_partners: Array) -> Array:
        totals = (values @ self._sizes)[:, None] - values
        totals[:, :_WITH_AFFINITIES] += np.einsum("icp,icp->ic", self._excess, of_partners)
        return totals


def _partners(pairs: Array, classes: int) -> Array:
    order = np.argsort(pairs[0], kind="stable")
    places = np.arange(len(order)) - np.searchsorted(true := pairs[0, order], true)
    partners = np.full((classes, places.max(initial=-1) + 1), len(order))
    partners[true, places] = order
    return partners
