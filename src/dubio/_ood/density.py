"""A Gaussian mixture's density in the backbone's features."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dubio._arrays import Array, like, logsumexp, precise
from dubio._head_cache import HeadCache
from dubio._ood.detector import OodDetector, alarm_threshold

# A full covariance needs several images for each dimension, so the mixture lives in the leading principal axes.
_MOST_AXES, _IMAGES_PER_AXIS = 128, 4
_RIDGE = 1e-3  # of the mean variance
_MOST_FITTED, _ROUNDS = 20_000, 10
_PROBED_SHARE = 0.2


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
    def fit(
        cls,
        features: Array,
        labels: Array,
        groups: Array,
        probes: Array,
        random: np.random.Generator,
        cache: HeadCache | None = None,
    ) -> Self:
        """A mixture flatters the images that it was fitted on, so the threshold is set on groups that are left out.

        All of the work depends on the labels, so the `cache` is not used.
        """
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
        features = precise(features)
        centred, axes = features - like(features, self.centre), like(features, self.axes)
        points = centred @ axes
        whitened = (points - like(points, self.means[:, None])) @ like(points, self.whiteners)
        leftover = ((centred - points @ axes.T) ** 2).sum(1) / float(self.leftover_variance[0])
        return logsumexp(like(points, self.log_scales[:, None]) - (whitened**2).sum(2) / 2, 0) - leftover / 2


def _precision(points: Array, ridge: float) -> Array:
    centred = points - points.mean(0)
    precision = np.linalg.inv(centred.T @ centred / len(points) + ridge * np.eye(points.shape[1]))
    return (precision + precision.T) / 2
