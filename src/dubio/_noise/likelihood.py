"""The likelihood of labels, and its gradient.

With out-of-fold logits z, true class y, given label g and annotator j:

    P(y | image)           = (1 − β)·softmax(z/t + b)[y] + β/K
    P(g ≠ y | y, image, j) = sigmoid(a₀ + a[y] + c[j] + s·h[y])
    P(g | g ≠ y, y, image) ∝ exp(S[y, g] + γ·z[g]/d)

d is the standard deviation of the images' logit margins, and h[y] how hard class y is to see in the image.
β is the share of images of which the logits say nothing.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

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

    def take(self, images: Array | slice) -> Self:
        return replace(self, logits=np.asfortranarray(self.logits[images]), labels=self.labels.take(images))

    @cached_property
    def parts(self) -> list[Self]:
        """Pieces that fit in a CPU's cache, which makes the likelihood of many classes several times as fast."""
        if self.logits.size <= max(_CELLS_AT_ONCE, self._fewest_cells):
            return [self]
        middle = len(self.logits) // 2
        return [*self.take(slice(middle)).parts, *self.take(slice(middle, None)).parts]

    @property
    def _fewest_cells(self) -> int:
        """Each part makes the matrix of affinities again, which should cost less than its images do."""
        return len(self.paired[0]) ** 2

    @property
    def classes(self) -> int:
        return self.logits.shape[1]

    @property
    def column_classes(self) -> Array:
        """[images or 1, columns]. Here each class has a column, and in `Shortlists` only some do."""
        return np.arange(self.classes)[None]

    @property
    def column_sizes(self) -> Array:
        """The number of classes that each column stands for."""
        return np.ones(self.classes)

    @property
    def label_columns(self) -> Array:
        return self.labels.label

    @cached_property
    def answers(self) -> Array:
        return pick(np.broadcast_to(self.column_classes, self.logits.shape), self.logits.argmax(1)).astype(np.int64)

    def by_class(self, values: Array) -> Array:
        """The sum of `values` [images, columns] for each class."""
        return values.sum(0)

    def confusions(self, parameters: Parameters) -> "Confusions":
        return DenseConfusions(parameters, self)

    @cached_property
    def paired(self) -> tuple[Array, Array]:
        """The classes that are in any pair, and the pairs as positions among those. Of many classes, few are."""
        classes, places = np.unique(self.pairs, return_inverse=True)
        return classes, places.reshape(self.pairs.shape)

    @cached_property
    def label_cells(self) -> Array:
        """[votes]: where each vote's own label lies in the `_cells` of an array [votes, classes]."""
        return self.label_columns * len(self.labels.label) + np.arange(len(self.labels.label))

    @cached_property
    def label_logits(self) -> Array:
        return self.logits[self.labels.image, self.label_columns]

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


class Confusions(ABC):
    """The weights exp(S[y, g] + γ·z[g]/d) of the wrong labels g that an image of the class y may get."""

    weight: Array  # [images, given]; exp(γ·z[g]/d)

    @abstractmethod
    def totals(self) -> Array:
        """[images, true classes]: the sum over the wrong labels."""

    @abstractmethod
    def slopes(self, shares: Array) -> tuple[float, Array]:
        """The derivatives of Σ shares·totals by γ, and by exp(S) at each pair."""


class DenseConfusions(Confusions):
    def __init__(self, parameters: Parameters, observations: Observations) -> None:
        self._logits, (self.paired, self._places) = observations.logits, observations.paired
        self.weight = np.exp(parameters.plausibility * observations.logits)
        self.excess = np.zeros((len(self.paired),) * 2)  # exp(S) − 1
        self.excess[*self._places] = np.expm1(parameters.pair_affinity)

    def totals(self) -> Array:
        return self._through_affinity(self.weight, self.excess.T)

    def slopes(self, shares: Array) -> tuple[float, Array]:
        expected = self._through_affinity(shares, self.excess)
        expected *= self.weight  # [images, given]
        by_pair = (shares.T[self.paired] @ self.weight.T[self.paired].T)[*self._places]
        return float(_cells(expected) @ _cells(self._logits)), by_pair

    def _through_affinity(self, values: Array, excess: Array) -> Array:
        """`values` times the matrix that has 0 on its diagonal, and elsewhere 1, plus `excess` for paired classes."""
        product = values.sum(1, keepdims=True) - values
        product.T[self.paired] += excess.T @ values.T[self.paired]
        return product


class Likelihood:
    """The model at one value of its parameters."""

    def __init__(
        self, parameters: Parameters, observations: Observations, outlier_share: float = 0.0, tilt: float = 0.0
    ) -> None:
        """The logits say nothing of the `outlier_share` of images. A `tilt` adds to a wrong label's log-likelihood."""
        self._parameters, self._observations, self._outlier_share = parameters, observations, outlier_share
        logits, labels, listed = observations.logits, observations.labels, observations.column_classes
        scaled = logits * np.exp(-parameters.log_temperature)
        scaled += parameters.offsets[listed] + np.log(observations.column_sizes)
        self._calibrated = np.exp(scaled - scaled.max(1, keepdims=True))
        self._calibrated /= self._calibrated.sum(1, keepdims=True)
        self.prior, self._of_outliers = (
            self._calibrated,
            outlier_share * observations.column_sizes / observations.classes,
        )
        if outlier_share:
            self.prior = (1 - outlier_share) * self._calibrated + self._of_outliers

        self._confusions = observations.confusions(parameters)
        self._total = np.maximum(self._confusions.totals(), TINY)
        odds = parameters.hardness_slope * observations.hardness
        odds += (parameters.log_odds + parameters.class_log_odds)[listed]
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
        joint[known] *= np.broadcast_to(listed, joint.shape)[known] == labels.checked[known, None]
        evidence = joint.sum(1, keepdims=True)
        joint /= evidence
        self.posterior, self.log_likelihood = joint, float((np.log(evidence) + peaks).sum())

    def transition(self) -> Array:
        """[true, given]: the chance of each label, averaged over each true class's images and their annotators."""
        labels, confusions = self._observations.labels, self._confusions
        assert isinstance(confusions, DenseConfusions)
        weights = self.prior[labels.image] + TINY
        wrong = (labels.summed(weights * self._rates) / self._total).T @ confusions.weight
        wrong[np.ix_(confusions.paired, confusions.paired)] *= 1 + confusions.excess
        np.fill_diagonal(wrong, labels.weight @ (weights * (1 - self._rates)))
        return wrong / wrong.sum(1, keepdims=True)

    def gradient(self) -> Parameters:
        """The gradient of the log-likelihood, which is the posterior mean of that with the true classes known."""
        parameters, observations = self._parameters, self._observations
        logits, labels, (pair, cells) = observations.logits, observations.labels, observations.pair_cells
        if self._outlier_share:
            inliers = self.posterior * (1 - self._of_outliers / self.prior)
            class_residuals = inliers - self._calibrated * inliers.sum(1, keepdims=True)
        else:
            class_residuals = self.posterior - self.prior
        mistakes = labels.for_votes(self.posterior).copy("F")  # [votes, true classes], without each vote's own label
        expected_mistakes = mistakes * self._rates
        _cells(mistakes)[observations.label_cells] = 0
        residuals = np.subtract(mistakes, expected_mistakes, out=expected_mistakes)
        by_image = labels.summed(residuals)
        expected, pair_totals = self._confusions.slopes(labels.summed(mistakes) / self._total)
        seen = np.bincount(
            pair, _cells(mistakes)[cells] * labels.weight[cells % len(mistakes)], len(observations.pairs.T)
        )
        by_class = observations.by_class(by_image)
        return Parameters(
            log_temperature=-_cells(class_residuals) @ _cells(logits) / np.exp(parameters.log_temperature),
            hardness_slope=float(_cells(by_image) @ _cells(observations.hardness)),
            plausibility=(labels.weight * mistakes.sum(1)) @ observations.label_logits - expected,
            log_odds=by_class.sum(),
            offsets=observations.by_class(class_residuals),
            class_log_odds=by_class,
            annotator_log_odds=np.bincount(
                labels.annotator, labels.weight * residuals.sum(1), len(parameters.annotator_log_odds)
            ),
            pair_affinity=seen - np.exp(parameters.pair_affinity) * pair_totals,
        )


def _cells(values: Array) -> Array:
    """The entries class by class. It is a view that can be written to if the array is in Fortran order."""
    return values.ravel("F")


def _product(of_votes: Array, labels: Labels) -> tuple[Array, Array | float]:
    """Over each image's votes, divided by a factor that keeps it from vanishing; and that factor's logarithm."""
    if labels.one_each:
        return of_votes, 0.0
    peaks = (logs := labels.summed(np.log(of_votes))).max(1, keepdims=True)
    return np.exp(logs - peaks), peaks
