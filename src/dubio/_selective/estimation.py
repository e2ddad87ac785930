"""Error rates against the true classes, estimated from labels that may be wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import norm

from dubio._arrays import TINY, Array, pick
from dubio._noise.fit import refit_noise
from dubio._noise.model import LabelNoise, Observations
from dubio._selective.risk import (
    DELTA,
    LABEL_ONLY,
    EstimatedRisk,
    PredictionSets,
    levels,
    sums_above,
    upper_bound,
)
from dubio._tta.voting import Answers

_REPLICATES = 24
_CUTOFFS = np.append(np.geomspace(1e-5, 0.5, 60), LABEL_ONLY)


@dataclass(frozen=True)
class Accuracy:
    """With a 95% interval."""

    estimate: float
    low: float
    high: float


def estimate_errors(
    noise: LabelNoise, observations: Observations, answers: Answers, class_weights: Array | None, seed: int
) -> tuple[EstimatedRisk, PredictionSets, Accuracy]:
    """Each bootstrap replicate fits the noise model again, so that its uncertainty widens the bounds.

    With `class_weights`, the accuracy is weighted by them, and the promise holds both with and without them.
    """
    tally = _Tally(answers)
    weightings = [np.ones(observations.logits.shape[1]), *([] if class_weights is None else [class_weights])]
    rates = np.array(
        [
            [[tally.rates(posterior * weights) for weights in weightings] for posterior in truths]
            for truths in _replicate_truths(noise, observations, np.random.default_rng(seed))
        ]
    )  # [replicates, estimators, weightings, thresholds and then cutoffs]
    mean, spread = rates.mean(0).clip(0, 1), rates.std(0, ddof=1)
    highest = (mean + norm.ppf(1 - DELTA) * spread).max((0, 1))
    images, split = len(observations.labels), len(tally.thresholds)
    counts = sums_above(answers.confidence, tally.thresholds, np.ones(images))
    errors = mean.max((0, 1))[:split]
    # A bootstrap sees no spread among a few images that are all right, but the binomial bound does.
    bounds = np.maximum(highest[:split], upper_bound(errors * counts, counts))
    misses = highest[split:] + 1 / (images + 1)
    risk = EstimatedRisk(images, tally.thresholds, counts / images, errors, bounds)
    return (
        risk,
        PredictionSets(_CUTOFFS, misses),
        _interval(1 - mean[-1, -1, split - 1], spread[-1, -1, split - 1], images),
    )


def _replicate_truths(
    noise: LabelNoise, observations: Observations, random: np.random.Generator
) -> Iterator[list[Array]]:
    """Two estimates [images, classes] of the true classes, with each image's bootstrap weight.

    The posterior trusts the calibration, which is too sure between classes that the labels mix up heavily.
    The second estimate does not, but is noisier.
    """
    for _ in range(_REPLICATES):
        weights = random.exponential(size=len(observations.labels))
        refitted = refit_noise(noise, replace(observations, weights=weights)) if noise.has_mistakes else noise
        yield [
            posterior * weights[:, None]
            for posterior in (refitted.posterior(observations), refitted.backward_corrected(observations))
        ]


class _Tally:
    def __init__(self, answers: Answers) -> None:
        self._labels, self._confidence = answers.labels, answers.confidence
        self.thresholds = levels(self._confidence)
        self._first_cutoff_to_drop = np.searchsorted(_CUTOFFS, answers.probabilities, side="right")
        self._first_cutoff_to_drop[np.arange(len(self._labels)), self._labels] = len(_CUTOFFS)

    def rates(self, posterior: Array) -> Array:
        """The error at each threshold, then the misses at each cutoff."""
        mass = posterior.sum(1)
        answered = sums_above(self._confidence, self.thresholds, mass)
        wrong = sums_above(self._confidence, self.thresholds, mass - pick(posterior, self._labels))
        missed = np.bincount(self._first_cutoff_to_drop.ravel(), posterior.ravel(), len(_CUTOFFS) + 1)[:-1].cumsum()
        return np.concatenate([wrong / np.maximum(answered, TINY), missed / max(mass.sum(), TINY)]).clip(-1, 2)


def _interval(accuracy: float, spread: float, images: int) -> Accuracy:
    """Wilson's interval, for the number of checked images that would give this spread."""
    z = norm.ppf(1 - DELTA / 2)
    variance = (accuracy * images + 1) * ((1 - accuracy) * images + 1) / (images + 2) ** 2
    count = min(images, variance / max(spread**2, TINY))
    centre = (accuracy * count + z**2 / 2) / (count + z**2)
    half = z * np.sqrt(count * accuracy * (1 - accuracy) + z**2 / 4) / (count + z**2)
    return Accuracy(float(accuracy), float(max(0, centre - half)), float(min(1, centre + half)))
