"""What checks teach about the images that nobody has checked: a Gaussian process corrects the noise model's posterior.

With P₀ the posterior from the labels alone, g the given label and K classes:

    ln P(y | i) = (1 + b)·ln(P₀[i, y] + ε·(prior[i, y] + 0.1/K)) + (a + u·ωᵢ)·[y ≠ gᵢ] + f_y(i) + constant
    k(i, j)     = [gᵢ = gⱼ] + 9·near(i, j)·(1 + [gᵢ = gⱼ])
    near(i, j)  = exp(2·(cosine − 1))·(1 + exp(4·(qᵢ·qⱼ − 1)))/2

Each f_y has the kernel k, the cosine is that of the features, and q is the root of the prior at twice its temperature.
People often record the mistakes that they see and not the right labels. ω is 1 for a check that may have been recorded
so, and u ≥ 0 takes up the excess of mistakes among those. Unchecked images have ω = 0, so they do not inherit it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from dubio._arrays import TINY, Array, normalised, softmax, unit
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
        return type(self)(*(each[images] for each in vars(self).values()))


def weight_of_checks(labels: Labels) -> float:
    """From 0 to 1: how far a fit to the checks takes the place of the fit to the labels alone."""
    count = int(labels.teaching.sum())
    return count / (count + constants.CHECKS_FOR_HALF)


def beliefs_of(logits: Array, likelihood: Array, labels: Labels, features: Array | None) -> Beliefs:
    """From calibrated logits, and the `likelihood` of each image's given labels under each true class."""
    posterior = taught_posterior(logits, likelihood, labels, features)
    without_spot_checks = taught_posterior(logits, likelihood, labels, features, labels.review.shown == Shown.RANDOM)
    return Beliefs(posterior, posterior, without_spot_checks, logits.argmax(1))


def taught_posterior(
    logits: Array, likelihood: Array, labels: Labels, features: Array | None, ignored: Array | bool = False
) -> Array:
    """The checks of the `ignored` images play no part."""
    doubt, labels = selection_doubt(labels), replace(labels, checked=np.where(ignored, UNCHECKED, labels.checked))
    prior, classes = softmax(logits, axis=1), np.arange(logits.shape[1])
    posterior, known = normalised((prior + TINY**2) * likelihood), labels.checked[:, None]
    if weight := weight_of_checks(labels):
        floor = weight * constants.POSTERIOR_FLOOR * (prior + constants.FLOOR_OF_UNLIKELY / len(classes))
        posterior = _corrected(np.log(posterior + floor), _Kernel.of(logits, labels, features), labels, doubt)
    return np.where(known == UNCHECKED, posterior, classes == known)


@dataclass(frozen=True)
class _Kernel:
    given: Array
    roots: Array  # q
    directions: Array | None

    @classmethod
    def of(cls, logits: Array, labels: Labels, features: Array | None) -> Self:
        directions = None if features is None else unit(features - features.mean(0)).astype(np.float32)
        roots = np.sqrt(softmax(logits / 2, axis=1)).astype(np.float32)
        return cls(labels.plurality(logits.shape[1]), roots, directions)

    def __call__(self, rows: Array, columns: Array) -> Array:
        """Without features, the square of q's product stands in for their cosine."""
        same, overlap = self.given[rows, None] == self.given[columns], self.roots[rows] @ self.roots[columns].T
        cosine = overlap**2 if self.directions is None else self.directions[rows] @ self.directions[columns].T
        near = np.exp(constants.FEATURE_DECAY * (cosine - 1)) * (1 + np.exp(constants.PRIOR_DECAY * (overlap - 1))) / 2
        return same + constants.NEIGHBOUR_VARIANCE * near * (1 + same.astype(np.float32))


def _corrected(log_posterior: Array, kernel: _Kernel, labels: Labels, doubt: Array) -> Array:
    """The mode of the process, in Nyström coordinates in which its prior is standard normal."""
    classes = log_posterior.shape[1]
    # The order is by content, so that with very many checks one more changes at most one of those that are used.
    checked = np.flatnonzero(labels.teaching)
    checked = checked[np.lexsort((labels.review.places[checked], doubt[checked]))][:_MOST_FITTED]
    landmarks = checked[: min(_MOST_LANDMARKS, _MOST_WEIGHTS // classes)]
    factor = np.linalg.cholesky(kernel(landmarks, landmarks).astype(float) + _JITTER * np.eye(len(landmarks)))
    coordinates = scipy.linalg.solve_triangular(factor, kernel(landmarks, checked), lower=True).T

    def terms(rows: Array, selection: Array | float) -> Array:
        """[3, rows, classes]: what b, a and u multiply. The first two are in units of their deviations."""
        wrong = np.arange(classes) != kernel.given[rows, None]
        return np.stack(
            [
                constants.CHECK_SLOPE * log_posterior[rows],
                constants.CHECK_SHIFT * wrong,
                selection * wrong,
            ]
        )

    fixed, scaled = log_posterior[checked], terms(checked, doubt[checked, None])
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
    parts = np.array_split(np.arange(len(labels)), 1 + len(labels) // _IMAGES_AT_ONCE)
    return np.concatenate(
        [
            softmax(
                log_posterior[rows] + np.tensordot(best[:3], terms(rows, 0), 1) + kernel(rows, landmarks) @ weights, 1
            )
            for rows in parts
        ]
    )
