"""A batch against a baseline: which of its images are of a new kind, and whether they are more than a change of style.

A plain two-sample test tells any two photographers apart, though the model may do as well on both. So this one looks
where harm comes from. It compares only the images that no class supports well, and it discounts the directions in which
well-supported images vary, as those hold backgrounds, lighting and compression.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from dubio._arrays import Array, unit
from dubio._ood.neighbours import class_residuals, kernel_of
from dubio._ridge import Ridge

# These were chosen on clothing photos, by leaving out single classes and whole contributors from the training images.
_FOLDS, _SUPPORT_PENALTY, _NOVELTY_PENALTY = 5, 1.0, 10.0
_WELL_SUPPORTED, _SCORED, _SCANNED = 0.4, 0.6, 0.45  # quantiles of the baseline's support
_SHRINKAGE = 0.5  # of the mean variance, added in every direction before whitening
_FALSE_ALARMS = 0.015  # of the baseline's images score as high as a novel one
# A cluster counts if it holds this share of the batch, at this many times its share of the baseline.
_LEAST_CLUSTER, _LEAST_RATIO = 0.055, 4.2
# A new source is denser than the baseline somewhere, whatever it shows. The ratio grows by up to this multiple.
_FOR_NEW_STYLE, _STYLE_NEIGHBOURS = 5.0, 5
_CENTRES = 1 / 150  # of the batch must each lie amid such a cluster
_SHUFFLES, _CHANCE = 300, 0.01
_MOST_GROUPS, _IMAGES_FOR_GROUPS = 12, 5


@dataclass(frozen=True)
class Reference:
    """The baseline's images, with a kernel ridge regression on their classes for each fold of their groups."""

    centre: Array
    directions: Array  # [images, width]
    weights: Array  # [folds, images, classes]; 0 for the fold's own images
    outputs: Array  # [images, classes]; out of fold

    @classmethod
    def of(cls, features: Array, truth: Array, groups: Array) -> Self:
        centre = (units := unit(features.astype(np.float32))).mean(0)
        directions, numbers = unit(units - centre), np.unique(groups, return_inverse=True)[1]
        folds = (numbers if numbers.max() >= _FOLDS else np.arange(len(numbers))) % _FOLDS
        kernel = kernel_of(directions @ directions.T)
        weights, outputs = np.zeros((_FOLDS, *truth.shape), np.float32), np.empty(truth.shape, np.float32)
        for fold, own in enumerate(folds == np.arange(_FOLDS)[:, None]):
            weights[fold, ~own] = Ridge(kernel[~own][:, ~own], _SUPPORT_PENALTY).solve(truth[~own])
            outputs[own] = kernel[own] @ weights[fold]
        return cls(centre, directions, weights, outputs)

    def beside(self, features: Array) -> "Comparison":
        """Each new image gets one fold's outputs, as the baseline's did."""
        new, outputs = unit(unit(features) - self.centre), np.empty((len(features), self.outputs.shape[1]), np.float32)
        for fold, weights in enumerate(self.weights):
            outputs[fold::_FOLDS] = kernel_of(new[fold::_FOLDS] @ self.directions.T) @ weights
        directions, outputs = np.vstack([self.directions, new]), np.vstack([self.outputs, outputs])
        in_batch = np.arange(len(directions)) >= len(self.directions)
        ranks = np.searchsorted(np.sort(self.outputs.max(1)), outputs.max(1)) / len(self.outputs)
        whitening = _against_style(directions, outputs.argmax(1), in_batch, ranks > _WELL_SUPPORTED)
        style = _separation(directions[ranks >= _SCANNED], in_batch[ranks >= _SCANNED])
        return Comparison(unit(directions @ whitening), unit(outputs), ranks, in_batch, style)


@dataclass(frozen=True)
class Comparison:
    """The baseline's images, followed by the batch's."""

    directions: Array
    outputs: Array  # as unit vectors
    ranks: Array  # the share of the baseline that has less support
    in_batch: Array
    style: float  # from 0 to 1: how far apart the two sets' well-supported images lie

    def novel(self) -> Array:
        """For the batch's images: whether a regression tells from the other images that they belong to the batch."""
        rows = np.flatnonzero(self.ranks < _SCORED)
        target = (self.in_batch[rows] - self.in_batch.mean()) * (1 - self.ranks[rows] / _SCORED)
        ridge, scores = Ridge(np.exp(self._likeness(rows) - 2), _NOVELTY_PENALTY), np.full(len(self.ranks), -1.0)
        scores[rows] = ridge.left_out(target[:, None].astype(np.float32))[:, 0]
        return scores[self.in_batch] > np.quantile(scores[~self.in_batch], 1 - _FALSE_ALARMS)

    def has_new_cluster(self) -> bool:
        """A scan over neighbourhoods. The cluster must be large, and larger than shuffling the two sets gives."""
        rows, batch = np.flatnonzero(self.ranks < _SCANNED), int(self.in_batch.sum())
        ratio = _LEAST_RATIO * (1 + _FOR_NEW_STYLE * self.style)
        size = min(round(_LEAST_CLUSTER * (batch + (len(self.ranks) - batch) / ratio)), len(rows) - 1)
        if size < 1:
            return False
        likeness, centres = self._likeness(rows), min(len(rows), max(1, round(_CENTRES * batch)))
        np.fill_diagonal(likeness, -np.inf)
        neighbours = np.argpartition(-likeness, size, axis=1)[:, :size]

        def cluster(in_batch: Array) -> int:
            return int(np.sort((own := in_batch[rows])[neighbours].sum(1) * own)[-centres])

        if (found := cluster(self.in_batch)) < int(_LEAST_CLUSTER * batch):
            return False
        random = np.random.default_rng(0)
        return bool(np.mean([cluster(random.permutation(self.in_batch)) >= found for _ in range(_SHUFFLES)]) < _CHANCE)

    def _likeness(self, rows: Array) -> Array:
        directions, outputs = self.directions[rows], self.outputs[rows]
        return directions @ directions.T + outputs @ outputs.T


def groups_of(features: Array) -> Array:
    """Ward's clusters, numbered from 1 with the largest first."""
    if (count := min(_MOST_GROUPS, round(np.sqrt(len(features) / _IMAGES_FOR_GROUPS)))) < 2:
        return np.ones(len(features), np.int64)
    clusters = scipy.cluster.hierarchy.fcluster(scipy.cluster.hierarchy.ward(unit(features)), count, "maxclust")
    return 1 + np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def _separation(directions: Array, in_batch: Array) -> float:
    """How much more often the nearest neighbours are of the batch for its own images than for the baseline's."""
    if min(in_batch.sum(), np.sum(~in_batch)) <= _STYLE_NEIGHBOURS:
        return 0.0
    np.fill_diagonal(cosines := directions @ directions.T, -np.inf)
    shares = in_batch[np.argpartition(-cosines, _STYLE_NEIGHBOURS, axis=1)[:, :_STYLE_NEIGHBOURS]].mean(1)
    return max(0.0, float(shares[in_batch].mean() - shares[~in_batch].mean()))


def _against_style(directions: Array, classes: Array, in_batch: Array, supported: Array) -> Array:
    """It whitens the variation within a class among the `supported` images, of which each set gives half."""
    points, classes, in_batch = directions[supported], classes[supported], in_batch[supported]
    residuals = class_residuals(points, classes)
    # A few images of the batch must not outweigh the baseline.
    shares = np.where(in_batch, 1 / max(in_batch.sum(), 30), 1 / max(np.sum(~in_batch), 1)).astype(np.float32)
    variances, axes = np.linalg.eigh((residuals * shares[:, None]).T @ residuals)
    return axes / np.sqrt(variances.clip(0) + _SHRINKAGE * variances.mean() + 1e-9)
