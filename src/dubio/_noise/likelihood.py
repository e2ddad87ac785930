"""The likelihood of labels, and its gradient.

With out-of-fold logits z, true class y, given label g and annotator j:

    P(y | image)           = (1 − β)·softmax(z/t + b)[y] + β/K
    P(g ≠ y | y, image, j) = sigmoid(a₀ + a[y] + c[j] + s·h[y])
    P(g | g ≠ y, y, image) ∝ exp(S[y, g] + γ·z[g]/d)

d is the standard deviation of the images' logit margins, and h[y] how hard class y is to see in the image.
β is the share of images of which the logits say nothing.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from dubio._arrays import TINY, Array, margins, pick
from dubio._noise.constants import MOST_HARDNESS
from dubio._noise.labels import UNCHECKED, Labels

_CELLS_AT_ONCE = 50_000  # images times classes


@dataclass(frozen=True)
class Parameters:
    log_temperature: float  # ln t, with t in units of d
    hardness_slope: float  # s
    plausibility: float  # γ
    log_odds: float  # a₀
    offsets: Array  # b [classes]
    class_log_odds: Array  # a [classes]
    annotator_log_odds: Array  # c [annotators]
    pair_affinity: Array  # S at the pairs that `Observations` lists; it is 0 elsewhere

    def vector(self) -> Array:
        return np.hstack([getattr(self, field.name) for field in fields(self)])

    def at(self, vector: Array) -> Self:
        """Parameters of these shapes, with those values."""
        sizes = np.cumsum([4, len(self.offsets), len(self.class_log_odds), len(self.annotator_log_odds)])
        scalars, *arrays = np.split(vector, sizes)
        return type(self)(scalars[0], scalars[1], scalars[2], scalars[3], *arrays)


@dataclass(frozen=True)
class Observations:
    """Labels beside the logits of a model that has not learnt them."""

    logits: Array  # [images, classes]; z/d, with a maximum of 0 in each row
    labels: Labels
    mean_margin: float  # also in units of d
    pairs: Array  # [2, pairs]; the true and the given classes that have an affinity of their own

    @classmethod
    def of(cls, logits: Array, labels: Labels, unit: float, mean_margin: float, pairs: Array) -> Self:
        return cls(
            (logits.astype(np.float64) - logits.max(1, keepdims=True)) / unit,
            labels,
            mean_margin,
            pairs.astype(np.int64),
        )

    def take(self, images: Array) -> Self:
        return replace(self, logits=self.logits[images], labels=self.labels.take(images))

    @cached_property
    def parts(self) -> list[Self]:
        """Pieces that fit in a CPU's cache, which makes the likelihood of many classes several times as fast."""
        cells = max(_CELLS_AT_ONCE, len(self.paired[0]) ** 2)
        pieces = np.array_split(np.arange(len(self.logits)), 1 + self.logits.size // cells)
        return [self.take(each) for each in pieces] if len(pieces) > 1 else [self]

    @cached_property
    def paired(self) -> tuple[Array, Array]:
        """The classes that are in any pair, and the pairs as positions among those. Of many classes, few are."""
        classes, places = np.unique(self.pairs, return_inverse=True)
        return classes, places.reshape(self.pairs.shape)

    @cached_property
    def by_label(self) -> sparse.csr_array:
        """[classes, votes]: multiplying by it adds up the votes for each class, with their weights."""
        labels, votes = self.labels, np.arange(len(self.labels.label))
        return sparse.csr_array((labels.weight, (labels.label, votes)), (self.logits.shape[1], len(votes)))

    @cached_property
    def hardness(self) -> Array:
        """[images, classes]: how far each class's margin over the best other one falls short of the mean margin."""
        margin = self.logits.copy()
        margin[np.arange(len(margin)), margin.argmax(1)] = margins(self.logits)
        return np.clip(self.mean_margin - margin, -MOST_HARDNESS, MOST_HARDNESS)


class Likelihood:
    """The model at one value of its parameters."""

    def __init__(
        self, parameters: Parameters, observations: Observations, blind: float = 0.0, tilt: float = 0.0
    ) -> None:
        """The logits say nothing of the share `blind` of images. A `tilt` adds to a wrong label's log-likelihood."""
        self._parameters, self._observations = parameters, observations
        logits, labels = observations.logits, observations.labels
        classes, votes = logits.shape[1], np.arange(len(labels.label))
        self._sighted = softmax(logits / np.exp(parameters.log_temperature) + parameters.offsets, axis=1)
        self._blind, self.prior = blind, (1 - blind) * self._sighted + blind / classes

        self._appeal = np.exp(parameters.plausibility * logits)
        self._paired, places = observations.paired
        self._excess = np.zeros((len(self._paired),) * 2)  # exp(S) − 1
        self._excess[*places] = np.expm1(parameters.pair_affinity)
        self._total = np.maximum(self._through_affinity(self._appeal, self._excess.T), TINY)
        odds = np.exp(
            parameters.log_odds + parameters.class_log_odds + parameters.hardness_slope * observations.hardness
        )
        odds = labels.for_votes(odds) * np.exp(parameters.annotator_log_odds)[labels.annotator, None]
        self._rates = odds / (1 + odds)  # [votes, true classes]
        each, paired = self._rates / labels.for_votes(self._total), np.flatnonzero(np.isin(labels.label, self._paired))
        each[np.ix_(paired, self._paired)] *= 1 + self._excess.T[np.searchsorted(self._paired, labels.label[paired])]
        each *= np.exp(tilt) * self._appeal[labels.image, labels.label, None]
        each[votes, labels.label] = 1 - pick(self._rates, labels.label)
        self.of_votes, peaks = _product(each + TINY**2, labels)  # [images, true classes], up to exp(peaks)

        joint, known = self.prior * self.of_votes + TINY**2, np.flatnonzero(labels.checked != UNCHECKED)
        joint[known] *= np.arange(classes) == labels.checked[known, None]
        evidence = joint.sum(1, keepdims=True)
        self.posterior, self.log_likelihood = joint / evidence, float((np.log(evidence) + peaks).sum())

    def transition(self) -> Array:
        """[true, given]: the chance of each label, averaged over each true class's images and their annotators."""
        labels = self._observations.labels
        weights = self.prior[labels.image] + TINY
        wrong = (labels.summed(weights * self._rates) / self._total).T @ self._appeal
        wrong[np.ix_(self._paired, self._paired)] *= 1 + self._excess
        np.fill_diagonal(wrong, labels.weight @ (weights * (1 - self._rates)))
        return wrong / wrong.sum(1, keepdims=True)

    def gradient(self) -> Parameters:
        """The gradient of the log-likelihood, which is the posterior mean of that with the true classes known."""
        parameters, observations = self._parameters, self._observations
        logits, labels, (true, given) = observations.logits, observations.labels, observations.pairs
        classes, votes = logits.shape[1], np.arange(len(labels.label))
        sighted = self.posterior * (1 - self._blind / classes / self.prior) if self._blind else self.posterior
        surprise = sighted - self._sighted * sighted.sum(1, keepdims=True)
        mistakes = self.posterior[labels.image]  # [votes, true classes], once each vote's own label is taken out
        residuals = -mistakes * self._rates
        mistakes[votes, labels.label] = 0
        residuals += mistakes
        by_image = labels.summed(residuals)
        shares = labels.summed(mistakes) / self._total
        expected = self._appeal * self._through_affinity(shares, self._excess)  # [images, given]
        by_label = observations.by_label @ mistakes
        pair_totals = (shares[:, self._paired].T @ self._appeal[:, self._paired])[*observations.paired[1]]
        return Parameters(
            log_temperature=-np.vdot(surprise, logits) / np.exp(parameters.log_temperature),
            hardness_slope=float(np.vdot(by_image, observations.hardness)),
            plausibility=(labels.weight * mistakes.sum(1)) @ logits[labels.image, labels.label]
            - np.vdot(expected, logits),
            log_odds=by_image.sum(),
            offsets=surprise.sum(0),
            class_log_odds=by_image.sum(0),
            annotator_log_odds=np.bincount(
                labels.annotator, labels.weight * residuals.sum(1), len(parameters.annotator_log_odds)
            ),
            pair_affinity=by_label[given, true] - np.exp(parameters.pair_affinity) * pair_totals,
        )

    def _through_affinity(self, values: Array, excess: Array) -> Array:
        """`values` times the matrix that has 0 on its diagonal, and elsewhere 1, plus `excess` for paired classes."""
        product = values.sum(1, keepdims=True) - values
        product[:, self._paired] += values[:, self._paired] @ excess
        return product


def _product(of_votes: Array, labels: Labels) -> tuple[Array, Array | float]:
    """Over each image's votes, divided by a factor that keeps it from vanishing; and that factor's logarithm."""
    if labels.one_each:
        return of_votes, 0.0
    peaks = (logs := labels.summed(np.log(of_votes))).max(1, keepdims=True)
    return np.exp(logs - peaks), peaks
