"""Out-of-distribution detection in the backbone's features. Users read its verdict as `unfamiliar`."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp

from dubio._arrays import Array
from dubio._settings import NoveltyName

NEIGHBOURS = 5
# A fixed number of references keeps the search linear in the number of images.
MAX_REFERENCES = 4096
# Images from a new source, such as another photographer, raise about twice as many alarms as held-out ones.
FALSE_ALARMS, _MOST_FALSE_ALARMS = 0.005, 0.02
_CHUNK = 2048
# A full covariance needs several images for each dimension, so the mixture lives in the leading principal axes.
_MOST_AXES, _IMAGES_PER_AXIS = 128, 4
_RIDGE = 1e-3  # of the mean variance
_MOST_FITTED, _ROUNDS = 20_000, 10
_PROBED_SHARE = 0.2


@dataclass(frozen=True)
class OodDetector(ABC):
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
class Neighbours(OodDetector):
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
        return _unit(features - self.centre) @ self._wide_references.T

    @cached_property
    def _wide_references(self) -> Array:
        """Converting them takes longer than comparing one image with them."""
        return self.references.astype(np.float32)


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _mean_of_nearest(similarities: Array) -> Array:
    count = min(NEIGHBOURS, similarities.shape[1])
    return np.partition(similarities, -count, axis=1)[:, -count:].mean(1)


@dataclass(frozen=True)
class Density(OodDetector):
    """One component for each class, times one spherical Gaussian for what the axes leave out."""

    centre: Array  # [width]
    axes: Array  # [width, axes]
    means: Array  # [components, axes]
    whiteners: Array  # [components, axes, axes]; the Cholesky factors of the precisions
    log_scales: Array  # [components]; the logarithm of the weight times the whitener's determinant
    leftover_variance: Array  # [1]

    @classmethod
    def fit(cls, features: Array, labels: Array, groups: Array, probes: Array, random: np.random.Generator) -> Self:
        """A mixture flatters the images that it was fitted on, so the threshold is set on groups that are left out."""
        candidates = random.permutation(np.unique(groups[probes]))
        share = min(1, _PROBED_SHARE * len(probes) / probes.sum())
        probed = np.isin(groups, candidates[: int(share * len(candidates))])
        fitted = random.permutation(np.flatnonzero(~probed))[:_MOST_FITTED]
        density = cls._of(features[fitted].astype(np.float64), labels[fitted])
        return replace(density, threshold=alarm_threshold(density.scores(features[probed & probes])))

    @classmethod
    def _of(cls, features: Array, labels: Array) -> Self:
        from sklearn.exceptions import ConvergenceWarning  # Slow to import, and predicting has no need of it.
        from sklearn.mixture import GaussianMixture

        centre, classes = features.mean(0), np.unique(labels)
        variances, directions = np.linalg.eigh(np.cov(features.T, bias=True))
        count = max(1, min(len(features) // (_IMAGES_PER_AXIS * len(classes)), _MOST_AXES, len(centre)))
        ridge = _RIDGE * variances.mean() + 1e-12
        points = (features - centre) @ directions[:, -count:]
        members = [points[labels == label] for label in classes]
        mixture = GaussianMixture(
            len(classes),
            reg_covar=ridge,
            max_iter=_ROUNDS,
            init_params="random_from_data",  # Its result is replaced by the three below.
            weights_init=[len(each) / len(points) for each in members],
            means_init=[each.mean(0) for each in members],
            precisions_init=[_precision(each, ridge) for each in members],
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            whiteners = mixture.fit(points).precisions_cholesky_
        log_scales = np.log(mixture.weights_) + np.log(np.einsum("kii->ki", whiteners)).sum(1)
        leftover = np.array([variances[:-count].sum() / max(1, len(centre) - count) + ridge])
        return cls(None, centre, directions[:, -count:], mixture.means_, whiteners, log_scales, leftover)

    def _scores(self, features: Array) -> Array:
        """The log-density, up to a constant."""
        centred = features - self.centre
        points = centred @ self.axes
        pairs = zip(self.means, self.whiteners, strict=True)
        distances = np.column_stack([np.square((points - mean) @ whitener).sum(1) for mean, whitener in pairs])
        leftover = np.square(centred - points @ self.axes.T).sum(1) / self.leftover_variance
        return logsumexp(self.log_scales - distances / 2, axis=1) - leftover / 2


def _precision(points: Array, ridge: float) -> Array:
    centred = points - points.mean(0)
    precision = np.linalg.inv(centred.T @ centred / len(points) + ridge * np.eye(points.shape[1]))
    return (precision + precision.T) / 2


OOD_DETECTORS: dict[NoveltyName, type[OodDetector]] = {"neighbours": Neighbours, "gmm": Density}
