"""Linear heads side by side, each fitted without one fold. Their weights are [members, outputs, coordinates]."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse

from dubio._arrays import TINY, Array
from dubio._console import progress
from dubio._head.lbfgs import minimise
from dubio._head.loss import Loss
from dubio._large import interleaved, joined, parts, parts_of, rows_of
from dubio._models.fitted_head import FittedHead, KernelMap
from dubio._models.readouts import Readout
from dubio._noise.targets import Targets
from dubio._ridge import Ridge

# Folds ignore labels, so by chance one may hold out much of a small class. More folds hold out less, and take longer.
# With 3 to 10 images a class, ten folds took the F1 of flags from 0.53 to 0.59, and the accuracy from 46% to 49%.
_FOLDS, _FOLDS_FOR_SMALL_CLASSES, _SMALL_CLASS = 5, 10, 30
_IMAGES_AT_ONCE = 512
_RIDGE_GAIN = 8.0  # It brings least-squares outputs near the scale of logits, by which the noise model ranks images.
# Training stops when a step promises less than this many nats for each image, or after this many passes.
_TOLERANCE, _MOST_PASSES = 1e-4, 40
# Held-out accuracy hardly moves after a dozen passes, or after three from weights that have learnt similar images.
# Further ones may cover only this many images times classes.
_ENOUGH_PASSES, _ENOUGH_FROM_A_START, _MOST_CELLS_PASSED = 12, 3, 100_000_000
# The loss's usual curvature in the logit of an image's own class, in all the other logits together, and in the variance
_OWN_CURVATURE, _OTHER_CURVATURE, _VARIANCE_CURVATURE = 0.3, 0.2, 0.25
_MOST_IMBALANCE = 1.5  # on the log scale, over the root of a class's size: three standard deviations of chance


def fold_count(images: int, classes: int) -> int:
    return _FOLDS_FOR_SMALL_CLASSES if images < _SMALL_CLASS * classes else _FOLDS


class Members:
    """The images' kernel coordinates, fold by fold. The last coordinate is 1, so the last weight is the bias."""

    def __init__(self, features: Array, folds: Array, kernel: KernelMap, count: int) -> None:
        self.count = count
        self.kernel, self.folds, self.width = kernel, folds, len(kernel.offset) + 1
        self._rows = [np.flatnonzero(folds == fold) for fold in range(self.count)]
        self._blocks = [
            joined(_with_ones(kernel(features[rows[part]])) for part in parts(len(rows), _IMAGES_AT_ONCE))
            for rows in self._rows
        ]
        self._solvers: dict[float, list[Ridge]] = {}

    def take(self, images: Array) -> Self:
        """For the images where this mask is true."""
        taken = copy(self)
        vars(taken).pop("_grams", None)
        taken.folds, taken._solvers = self.folds[images], {}
        taken._rows = [np.flatnonzero(taken.folds == fold) for fold in range(self.count)]
        taken._blocks = [rows_of(block, images[rows]) for rows, block in zip(self._rows, self._blocks, strict=True)]
        return taken

    def coordinates(self) -> Array:
        """[images, coordinates], without the last."""
        return self._in_order(lambda _, block: block[:, :-1], self.width - 1)

    def out_of_fold(self, weights: Array) -> Array:
        """[images, outputs], each from the member that has not learnt the image."""
        return self._in_order(lambda fold, block: block @ weights[fold].T, weights.shape[1])

    def unlearnt_outputs(self, weights: Array, learnt: Array, held_out: Array) -> Array:
        """Out of fold where `learnt` is true. The others have the coordinates `held_out`, and get the members' mean."""
        mean = weights.mean(0)
        sources = self.out_of_fold(weights).__getitem__, lambda part: held_out[part] @ mean[:, :-1].T + mean[:, -1]
        return interleaved(~learnt, sources, weights.shape[1])

    def fitted_head(self, weights: Array, readout: Readout) -> FittedHead:
        return FittedHead(
            weights[..., :-1].transpose(2, 0, 1).copy(), weights[..., -1].copy(), readout, kernel=self.kernel
        )

    def ridge(self, shares: Array | sparse.csr_array, penalty: float) -> Array:
        """Ridge regression on each image's `shares` of the classes. It has no bias, as calibration adds offsets."""
        if penalty not in self._solvers:
            total = sum(self._grams)
            self._solvers[penalty] = [Ridge((total - gram)[:-1, :-1], penalty) for gram in self._grams]
        moments = np.zeros((self.count, shares.shape[1], self.width), np.float32)
        for fold, rows, block in self._parts():
            moments[fold] += shares[rows].astype(np.float32).T @ block
        sums, means = np.stack([gram[-1] for gram in self._grams]), moments[..., -1].sum(0) / len(self.folds)
        moments = (moments.sum(0) - moments) * self._class_weights(moments[..., -1])[..., None]
        moments -= means[:, None] * (sums.sum(0) - sums)[:, None]  # This centres the targets.
        weights = np.zeros_like(moments)
        for own, solver, others in zip(weights, self._solvers[penalty], moments, strict=True):
            own[:, :-1] = _RIDGE_GAIN * solver.solve(others[:, :-1].T).T
        return weights

    def train(
        self,
        loss: Loss,
        targets: Targets,
        penalty: float,
        start: Array | None = None,
        most_passes: int | None = None,
        batch_size: int | None = None,
    ) -> Array:
        transition = None if targets.transition is None else targets.transition.astype(np.float32)
        counts = np.stack([np.bincount(targets.labels[rows], minlength=loss.classes) for rows in self._rows])
        class_weights = self._class_weights(counts)

        def weighted(outputs: Array, ids: Array, learners: Array) -> tuple[Array, Array]:
            losses, slopes = loss(outputs, targets.labels[ids], targets.trusted[ids], transition)
            image_weights = class_weights[learners][:, targets.labels[ids]]
            slopes *= image_weights[:, None]
            return image_weights * losses, slopes

        curvature = self._curvature(targets.labels, loss.classes)
        return self.descend(weighted, loss.initial_bias(), curvature, penalty, start, most_passes, batch_size)

    def descend(
        self,
        loss: Callable[[Array, Array, Array], tuple[Array, Array]],
        bias: Array,
        curvature: Array,
        penalty: float,
        start: Array | None,
        most_passes: int | None,
        batch_size: int | None,
    ) -> Array:
        """Minimise the sum of the images' losses and `penalty`/2 times the squared distance from an untrained head.

        `loss` takes outputs [learners, outputs, images], those images' positions, and the mask of those members.
        """
        untrained = np.zeros((self.count, len(bias), self.width), np.float32)
        untrained[..., -1] = bias

        def cost(weights: Array) -> tuple[float, Array]:
            gradient = penalty * (weights - untrained)
            value = float(np.vdot(gradient, gradient)) / penalty / 2
            for fold in np.unique(self.folds):
                rows, block, learners = self._rows[fold], self._blocks[fold], np.arange(self.count) != fold
                flat = weights[learners].reshape(-1, self.width)
                total = np.zeros_like(flat)
                for part in parts(len(rows), batch_size or _IMAGES_AT_ONCE):
                    outputs, ids = (flat @ block[part].T).reshape(self.count - 1, weights.shape[1], -1), rows[part]
                    losses, slopes = loss(outputs, ids, learners)
                    value += float(losses.sum(dtype=np.float64))
                    total += slopes.reshape(len(flat), -1) @ block[part]
                gradient[learners] += total.reshape(self.count - 1, -1, self.width)
            return value, gradient

        curvature, enough = curvature[: len(bias)] + penalty, _ENOUGH_PASSES if start is None else _ENOUGH_FROM_A_START
        affordable = max(enough, _MOST_CELLS_PASSED // (len(self.folds) * len(bias)))
        tolerance, most_passes = (
            _TOLERANCE * len(self.folds) * (self.count - 1),
            most_passes or min(affordable, _MOST_PASSES),
        )
        with progress(f"Training with the penalty {penalty:.2g}", most_passes) as advance:
            return minimise(cost, untrained if start is None else start, curvature, tolerance, most_passes, advance)

    def squares(self, weights: Array | sparse.csr_array) -> Array:
        """[columns, coordinates]: the sum of the images' squared coordinates, with `weights` [images, columns]."""
        total = np.zeros((weights.shape[1], self.width), np.float32)
        for _, rows, block in self._parts():
            total += weights[rows].T @ np.square(block)
        return total

    @staticmethod
    def _class_weights(counts: Array) -> Array:
        """[members, classes]: weights that make up for the chance in the classes' `counts` [folds, classes].

        The folds ignore labels, so a small class's images are often held out together, and are then judged by the
        member that has seen the fewest of them. A larger imbalance than chance explains comes from groups, and stays.
        """
        totals = counts.sum(0)
        learnt = (totals - counts).clip(min=0)
        expected = np.outer(learnt.sum(1), totals) / totals.sum()
        limit = np.exp(_MOST_IMBALANCE / np.sqrt(totals + 1))
        return ((expected + TINY) / (learnt + TINY)).clip(1 / limit, limit).astype(np.float32)

    def _curvature(self, labels: Array, classes: int) -> Array:
        """[classes + 1, coordinates]: about the diagonal of a member's Hessian, whose coordinates are uncorrelated."""
        cells = np.ones(len(labels), np.float32), (np.arange(len(labels)), labels)
        by_class = self.squares(sparse.csr_array(cells, (len(labels), classes)))
        total = by_class.sum(0)
        return np.vstack([_OWN_CURVATURE * by_class + _OTHER_CURVATURE / classes * total, _VARIANCE_CURVATURE * total])

    @cached_property
    def _grams(self) -> list[Array]:
        grams = [np.zeros((self.width, self.width), np.float32) for _ in range(self.count)]
        for fold, _, block in self._parts():
            grams[fold] += block.T @ block
        return grams

    def _parts(self) -> Iterator[tuple[int, Array, Array]]:
        """A fold, some of its images, and their coordinates."""
        for fold, (rows, block) in enumerate(zip(self._rows, self._blocks, strict=True)):
            for part in parts_of(block):
                yield fold, rows[part], block[part]

    def _in_order(self, of_block: Callable[[int, Array], Array], width: int) -> Array:
        def of_fold(fold: int, part: slice) -> Array:
            return of_block(fold, self._blocks[fold][part])

        return interleaved(self.folds, [partial(of_fold, fold) for fold in range(self.count)], width)


def weights_of(head: FittedHead) -> Array:
    """The inverse of `Members.fitted_head`."""
    return np.ascontiguousarray(np.concatenate([head.weight.transpose(1, 2, 0), head.bias[..., None]], axis=2))


def _with_ones(coordinates: Array) -> Array:
    return np.column_stack([coordinates, np.ones(len(coordinates))]).astype(np.float32)
