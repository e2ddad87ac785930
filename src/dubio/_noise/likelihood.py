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
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from dubio._arrays import TINY, Array, margins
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
        return np.concatenate([getattr(self, field.name) for field in fields(self)], axis=None)

    def at(self, vector: Array) -> Self:
        """Parameters of these shapes, with those values."""
        ends = accumulate(map(len, (self.offsets, self.class_log_odds, self.annotator_log_odds)), initial=4)
        arrays = (vector[start:end] for start, end in pairwise([*ends, len(vector)]))
        return type(self)(vector[0], vector[1], vector[2], vector[3], *arrays)


@dataclass(frozen=True)
class Observations:
    """Labels beside the logits of a model that has not learnt them."""

    logits: Array  # [images, classes]; z/d, with a maximum of 0 in each row
    labels: Labels
    mean_margin: float  # also in units of d
    pairs: Array  # [2, pairs]; the true and the given classes that have an affinity of their own

    @classmethod
    def of(cls, logits: Array, labels: Labels, unit: float, mean_margin: float, pairs: Array) -> Self:
        # NumPy sums over a few classes much faster if each class is contiguous, and results keep that layout.
        logits = np.asfortranarray(logits, np.float64)
        return cls((logits - logits.max(1, keepdims=True)) / unit, labels, mean_margin, pairs.astype(np.int64))

    def take(self, images: Array) -> Self:
        return replace(self, logits=np.asfortranarray(self.logits[images]), labels=self.labels.take(images))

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
    def label_cells(self) -> Array:
        """[votes]: where each vote's own label lies in the `_cells` of an array [votes, classes]."""
        return self.labels.label * len(self.labels.label) + np.arange(len(self.labels.label))

    @cached_property
    def label_logits(self) -> Array:
        return self.logits[self.labels.image, self.labels.label]

    @cached_property
    def pair_cells(self) -> tuple[Array, Array]:
        """For each pair and each vote for its given class: the pair, and the true class's place in the `_cells`."""
        votes, (true, given) = len(self.labels.label), self.pairs
        pair, vote = np.nonzero(given[:, None] == self.labels.label)
        return pair, true[pair] * votes + vote

    @cached_property
    def hardness(self) -> Array:
        """[images, classes]: how far each class's margin over the best other one falls short of the mean margin."""
        margin = self.logits.copy("F")
        margin[np.arange(len(margin)), margin.argmax(1)] = margins(self.logits)
        return np.clip(self.mean_margin - margin, -MOST_HARDNESS, MOST_HARDNESS)


class Likelihood:
    """The model at one value of its parameters."""

    def __init__(
        self, parameters: Parameters, observations: Observations, outlier_share: float = 0.0, tilt: float = 0.0
    ) -> None:
        """The logits say nothing of the `outlier_share` of images. A `tilt` adds to a wrong label's log-likelihood."""
        self._parameters, self._observations, self._outlier_share = parameters, observations, outlier_share
        logits, labels, classes = observations.logits, observations.labels, observations.logits.shape[1]
        scaled = logits * np.exp(-parameters.log_temperature) + parameters.offsets
        self._calibrated = np.exp(scaled - scaled.max(1, keepdims=True))
        self._calibrated /= self._calibrated.sum(1, keepdims=True)
        self.prior = self._calibrated
        if outlier_share:
            self.prior = (1 - outlier_share) * self._calibrated + outlier_share / classes

        self._confusion_weight = np.exp(parameters.plausibility * logits)
        self._paired, places = observations.paired
        self._excess = np.zeros((len(self._paired),) * 2)  # exp(S) − 1
        self._excess[*places] = np.expm1(parameters.pair_affinity)
        self._total = np.maximum(self._through_affinity(self._confusion_weight, self._excess.T), TINY)
        odds = parameters.hardness_slope * observations.hardness
        odds += parameters.log_odds + parameters.class_log_odds
        odds = np.asfortranarray(labels.for_votes(np.exp(odds, out=odds)))
        odds *= np.exp(parameters.annotator_log_odds)[labels.annotator, None]
        self._rates = np.divide(odds, 1 + odds, out=odds)  # [votes, true classes]
        each, (pair, cells) = np.divide(self._rates, labels.for_votes(self._total), order="F"), observations.pair_cells
        each *= np.exp(tilt + parameters.plausibility * observations.label_logits)[:, None]
        _cells(each)[cells] *= np.exp(parameters.pair_affinity)[pair]
        _cells(each)[observations.label_cells] = 1 - _cells(self._rates)[observations.label_cells]
        each += TINY**2
        self.of_votes, peaks = _product(each, labels)  # [images, true classes], up to exp(peaks)

        joint, known = self.prior * self.of_votes + TINY**2, np.flatnonzero(labels.checked != UNCHECKED)
        joint[known] *= np.arange(classes) == labels.checked[known, None]
        evidence = joint.sum(1, keepdims=True)
        joint /= evidence
        self.posterior, self.log_likelihood = joint, float((np.log(evidence) + peaks).sum())

    def transition(self) -> Array:
        """[true, given]: the chance of each label, averaged over each true class's images and their annotators."""
        labels = self._observations.labels
        weights = self.prior[labels.image] + TINY
        wrong = (labels.summed(weights * self._rates) / self._total).T @ self._confusion_weight
        wrong[np.ix_(self._paired, self._paired)] *= 1 + self._excess
        np.fill_diagonal(wrong, labels.weight @ (weights * (1 - self._rates)))
        return wrong / wrong.sum(1, keepdims=True)

    def gradient(self) -> Parameters:
        """The gradient of the log-likelihood, which is the posterior mean of that with the true classes known."""
        parameters, observations = self._parameters, self._observations
        logits, labels, (pair, cells) = observations.logits, observations.labels, observations.pair_cells
        if self._outlier_share:
            inliers = self.posterior * (1 - self._outlier_share / logits.shape[1] / self.prior)
            class_residuals = inliers - self._calibrated * inliers.sum(1, keepdims=True)
        else:
            class_residuals = self.posterior - self.prior
        mistakes = labels.for_votes(self.posterior).copy("F")  # [votes, true classes], without each vote's own label
        expected_mistakes = mistakes * self._rates
        _cells(mistakes)[observations.label_cells] = 0
        residuals = np.subtract(mistakes, expected_mistakes, out=expected_mistakes)
        by_image = labels.summed(residuals)
        shares = labels.summed(mistakes) / self._total
        expected = self._through_affinity(shares, self._excess)
        expected *= self._confusion_weight  # [images, given]
        seen = np.bincount(
            pair, _cells(mistakes)[cells] * labels.weight[cells % len(mistakes)], len(observations.pairs.T)
        )
        pair_totals = (shares.T[self._paired] @ self._confusion_weight.T[self._paired].T)[*observations.paired[1]]
        by_class = by_image.sum(0)
        return Parameters(
            log_temperature=-_cells(class_residuals) @ _cells(logits) / np.exp(parameters.log_temperature),
            hardness_slope=float(_cells(by_image) @ _cells(observations.hardness)),
            plausibility=(labels.weight * mistakes.sum(1)) @ observations.label_logits
            - _cells(expected) @ _cells(logits),
            log_odds=by_class.sum(),
            offsets=class_residuals.sum(0),
            class_log_odds=by_class,
            annotator_log_odds=np.bincount(
                labels.annotator, labels.weight * residuals.sum(1), len(parameters.annotator_log_odds)
            ),
            pair_affinity=seen - np.exp(parameters.pair_affinity) * pair_totals,
        )

    def _through_affinity(self, values: Array, excess: Array) -> Array:
        """`values` times the matrix that has 0 on its diagonal, and elsewhere 1, plus `excess` for paired classes."""
        product = values.sum(1, keepdims=True) - values
        product.T[self._paired] += excess.T @ values.T[self._paired]
        return product


def _cells(values: Array) -> Array:
    """The entries class by class. It is a view that can be written to if the array is in Fortran order."""
    return values.ravel("F")


def _product(of_votes: Array, labels: Labels) -> tuple[Array, Array | float]:
    """Over each image's votes, divided by a factor that keeps it from vanishing; and that factor's logarithm."""
    if labels.one_each:
        return of_votes, 0.0
    peaks = (logs := labels.summed(np.log(of_votes))).max(1, keepdims=True)
    return np.exp(logs - peaks), peaks
