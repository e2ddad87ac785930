"""What checks teach about the images that nobody has checked: a Gaussian process corrects the noise model's posterior.

With P₀ the posterior from the labels alone, g the given label and K classes:

    ln P(y | i) = (1 + b)·ln(P₀[i, y] + ε·(prior[i, y] + 0.1/K)) + (a + u·ωᵢ)·[y ≠ gᵢ] + f_y(i) + constant
    k(i, j)     = [gᵢ = gⱼ] + 9·near(i, j)·(1 + [gᵢ = gⱼ])
    near(i, j)  = exp(2·(cosine − 1))·(1 + exp(4·(qᵢ·qⱼ − 1)))/2

Each f_y has the kernel k, the cosine is that of the features, and q is the root of the prior at twice its temperature.
People often record the mistakes that they see and not the right labels. ω is 1 for a check that may have been recorded
so, and u ≥ 0 takes up the excess of mistakes among those. Unchecked images have ω = 0, so they do not inherit it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from dubio._arrays import TINY, Array, normalised, softmax, unit
from dubio._large import CELLS_AT_ONCE, joined, likeliest_in, mean_row, parts, rows_of
from dubio._noise import constants
from dubio._noise.labels import UNCHECKED, Labels, Shown
from dubio._noise.spot_checks import selection_doubt

_MOST_LANDMARKS, _MOST_WEIGHTS, _MOST_FITTED = 500, 100_000, 3_000
_IMAGES_AT_ONCE = 4096
_JITTER, _STEPS, _TOLERANCE = 1e-3, 60, 0.01


@dataclass(frozen=True)
class Beliefs:
    """Chances [images, classes] of each true class."""

    posterior: Array  # the best guess, which gives the scores and the next cards
    # A head that has learnt the posterior agrees with it too well to be judged by it alone, so figures rest on this.
    for_figures: Array
    without_spot_checks: Array  # It says where to expect mistakes among them.
    predicted: Array  # [images]; the class that the image alone suggests

    def take(self, images: Array) -> Self:
        return type(self)(*(rows_of(each, images) for each in vars(self).values()))


def weight_of_checks(labels: Labels) -> float:
    """From 0 to 1: how far a fit to the checks takes the place of the fit to the labels alone."""
    count = int(labels.teaching.sum())
    return count / (count + constants.CHECKS_FOR_HALF)


def beliefs_of(logits: Array, likelihood: Array, labels: Labels, features: Array | None) -> Beliefs:
    """From calibrated logits, and the `likelihood` of each image's given labels under each true class."""
    posterior = without_spot_checks = taught_posterior(logits, likelihood, labels, features)
    if (spot_checks := labels.review.shown == Shown.RANDOM).any():
        without_spot_checks = taught_posterior(logits, likelihood, labels, features, spot_checks)
    return Beliefs(posterior, posterior, without_spot_checks, likeliest_in(logits))


def taught_posterior(
    logits: Array,
    likelihood: Array,
    labels: Labels,
    features: Array | None,
    ignored: Array | bool = False,
    doubt: Array | None = None,
) -> Array:
    """The checks of the `ignored` images play no part. `doubt` is ω, if these labels are only part of a review."""
    doubt = selection_doubt(labels) if doubt is None else doubt
    labels = replace(labels, checked=np.where(ignored, UNCHECKED, labels.checked))
    weight, classes = weight_of_checks(labels), np.arange(logits.shape[1])

    def untaught(rows: Array) -> Array:
        prior = softmax(rows_of(logits, rows), axis=1)
        floor = weight * constants.POSTERIOR_FLOOR * (prior + constants.FLOOR_OF_UNLIKELY / len(classes))
        return normalised((prior + TINY**2) * rows_of(likelihood, rows)) + floor

    def posterior(part: slice) -> Array:
        known = labels.checked[part, None]
        return np.where(known == UNCHECKED, taught(np.arange(part.start, part.stop)), classes == known)

    taught = _corrected(untaught, _Kernel.of(logits, labels, features), labels, doubt) if weight else untaught
    return joined(map(posterior, parts(len(labels), min(_IMAGES_AT_ONCE, CELLS_AT_ONCE // len(classes)))))


@dataclass(frozen=True)
class _Kernel:
    given: Array
    logits: Array
    features: Array | None
    centre: Array | None  # of the features

    @classmethod
    def of(cls, logits: Array, labels: Labels, features: Array | None) -> Self:
        return cls(labels.plurality, logits, features, None if features is None else mean_row(features))

    def against(self, columns: Array) -> Callable[[Array], Array]:
        """The kernel between any rows and these. Without features, the square of q's product stands in for a cosine."""
        their_roots, their_directions = self._roots(columns), self._directions(columns)

        def kernel(rows: Array) -> Array:
            same, overlap = self.given[rows, None] == self.given[columns], self._roots(rows) @ their_roots.T
            cosine = overlap**2 if self.features is None else self._directions(rows) @ their_directions.T
            near = (
                np.exp(constants.FEATURE_DECAY * (cosine - 1)) * (1 + np.exp(constants.PRIOR_DECAY * (overlap - 1))) / 2
            )
            return same + constants.NEIGHBOUR_VARIANCE * near * (1 + same.astype(np.float32))

        return kernel

    def _roots(self, rows: Array) -> Array:
        return np.sqrt(softmax(rows_of(self.logits, rows) / 2, axis=1)).astype(np.float32)

    def _directions(self, rows: Array) -> Array:
        return (
            rows[:0] if self.features is None else unit(rows_of(self.features, rows) - self.centre).astype(np.float32)
        )


def _corrected(
    untaught: Callable[[Array], Array], kernel: _Kernel, labels: Labels, doubt: Array
) -> Callable[[Array], Array]:
    """The mode of the process, in Nyström coordinates in which its prior is standard normal.

    The posteriors before and after it are functions of the images' positions.
    """
    classes = kernel.logits.shape[1]
    # The order is by content, so that with very many checks one more changes at most one of those that are used.
    checked = np.flatnonzero(labels.teaching)
    checked = checked[np.lexsort((labels.review.places[checked], doubt[checked]))][:_MOST_FITTED]
    landmarks = checked[: min(_MOST_LANDMARKS, _MOST_WEIGHTS // classes)]
    to_landmarks = kernel.against(landmarks)
    factor = np.linalg.cholesky(to_landmarks(landmarks).astype(float) + _JITTER * np.eye(len(landmarks)))
    coordinates = scipy.linalg.solve_triangular(factor, to_landmarks(checked).T, lower=True).T

    def terms(rows: Array, log_posterior: Array, selection: Array | float) -> Array:
        """[3, rows, classes]: what b, a and u multiply. The first two are in units of their deviations."""
        wrong = np.arange(classes) != kernel.given[rows, None]
        return np.stack(
            [
                constants.CHECK_SLOPE * log_posterior,
                constants.CHECK_SHIFT * wrong,
                selection * wrong,
            ]
        )

    scaled = terms(checked, fixed := np.log(untaught(checked)), doubt[checked, None])
    verdicts = labels.checked[checked, None] == np.arange(classes)

    best = np.zeros(3 + len(landmarks) * classes)
    is_selection = np.arange(len(best)) == 2
    precision = np.where(is_selection, constants.SELECTION_SHIFT**-2, 1)

    def cost(point: Array, slips: float) -> tuple[float, Array]:
        chances = softmax(fixed + np.tensordot(point[:3], scaled, 1) + coordinates @ point[3:].reshape(-1, classes), 1)
        evidence = (joint := chances * ((1 - slips) * verdicts + slips / classes) + TINY**2 * verdicts).sum(
            1, keepdims=True
        )
        residual = chances - joint / evidence
        gradient = np.append(np.tensordot(scaled, residual, 2), coordinates.T @ residual)
        return precision @ point**2 / 2 - np.log(evidence).sum(), precision * point + gradient

    bounds = scipy.optimize.Bounds(np.where(is_selection, 0, -np.inf), np.inf)
    options = {"maxiter": _STEPS, "gtol": _TOLERANCE}
    # A first fit believes every check. Otherwise several that agree on a great surprise could all pass for slips.
    for slips in (0, constants.CHECK_ERROR):
        best = scipy.optimize.minimize(cost, best, (slips,), "L-BFGS-B", True, bounds=bounds, options=options).x
    weights = scipy.linalg.solve_triangular(factor.T, best[3:].reshape(-1, classes))

    def taught(rows: Array) -> Array:
        own = np.log(untaught(rows))
        return softmax(own + np.tensordot(best[:3], terms(rows, own, 0), 1) + to_landmarks(rows) @ weights, 1)

    return taught
