"""Error rates against the true classes, estimated from labels that may be wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import norm

from dubio._outputs import Array
from dubio._stats.answers import Answers
from dubio._stats.metrics import TINY, pick
from dubio._stats.noise import Noise, Observations
from dubio._stats.noise_fit import refit_noise
from dubio._stats.promise import LABEL_ONLY, RISK, Promise, levels, sums_above, upper_bound

_REPLICATES = 24
_CUTOFFS = np.append(np.geomspace(1e-5, 0.5, 60), LABEL_ONLY)


@dataclass(frozen=True)
class Accuracy:
    """With a 95% interval."""

    estimate: float
    low: float
    high: float


def estimate_errors(
    noise: Noise, seen: Observations, answers: Answers, class_weights: Array | None, seed: int
) -> tuple[Promise, Accuracy]:
    """Each bootstrap replicate fits the noise model again, so that its uncertainty widens the bounds.

    With `class_weights`, the accuracy is weighted by them, and the promise holds both with and without them.
    """
    tally = _Tally(answers)
    weightings = [np.ones(seen.logits.shape[1]), *([] if class_weights is None else [class_weights])]
    rates = np.array(
        [
            [[tally.rates(truth * weights) for weights in weightings] for truth in truths]
            for truths in _replicate_truths(noise, seen, np.random.default_rng(seed))
        ]
    )  # [replicates, estimators, weightings, thresholds and then cutoffs]
    mean, spread = rates.mean(0).clip(0, 1), rates.std(0, ddof=1)
    highest = (mean + norm.ppf(1 - RISK) * spread).max((0, 1))
    images, split = len(seen.labels), len(tally.thresholds)
    counts = sums_above(answers.confidence, tally.thresholds, np.ones(images))
    errors = mean.max((0, 1))[:split]
    # A bootstrap sees no spread among a few images that are all right, but the binomial bound does.
    bounds = np.maximum(highest[:split], upper_bound(errors * counts, counts))
    misses = highest[split:] + 1 / (images + 1)
    promise = Promise("estimated", images, tally.thresholds, counts / images, errors, bounds, _CUTOFFS, misses)
    return promise, _interval(1 - mean[-1, -1, split - 1], spread[-1, -1, split - 1], images)


def _replicate_truths(noise: Noise, seen: Observations, random: np.random.Generator) -> Iterator[list[Array]]:
    """Two estimates [images, classes] of the true classes, with each image's bootstrap weight.

    The posterior trusts the calibration, which is too sure between classes that the labels mix up heavily.
    The second estimate does not, but is noisier.
    """
    for _ in range(_REPLICATES):
        weights = random.exponential(size=len(seen.labels))
        refitted = refit_noise(noise, replace(seen, weights=weights)) if noise.has_mistakes else noise
        yield [truth * weights[:, None] for truth in (refitted.truth(seen), refitted.unbiased_truth(seen))]


class _Tally:
    def __init__(self, answers: Answers) -> None:
        self._labels, self._confidence = answers.labels, answers.confidence
        self.thresholds = levels(self._confidence)
        self._first_cutoff_to_drop = np.searchsorted(_CUTOFFS, answers.probabilities, side="right")
        self._first_cutoff_to_drop[np.arange(len(self._labels)), self._labels] = len(_CUTOFFS)

    def rates(self, truth: Array) -> Array:
        """The error at each threshold, then the misses at each cutoff."""
        mass = truth.sum(1)
        answered = sums_above(self._confidence, self.thresholds, mass)
        wrong = sums_above(self._confidence, self.thresholds, mass - pick(truth, self._labels))
        missed = np.bincount(self._first_cutoff_to_drop.ravel(), truth.ravel(), len(_CUTOFFS) + 1)[:-1].cumsum()
        return np.concatenate([wrong / np.maximum(answered, TINY), missed / max(mass.sum(), TINY)]).clip(-1, 2)


def _interval(accuracy: float, spread: float, images: int) -> Accuracy:
    """Wilson's interval, for the number of checked images that would give this spread."""
    z = norm.ppf(1 - RISK / 2)
    variance = (accuracy * images + 1) * ((1 - accuracy) * images + 1) / (images + 2) ** 2
    count = min(images, variance / max(spread**2, TINY))
    centre = (accuracy * count + z**2 / 2) / (count + z**2)
    half = z * np.sqrt(count * accuracy * (1 - accuracy) + z**2 / 4) / (count + z**2)
    return Accuracy(float(accuracy), float(max(0, centre - half)), float(min(1, centre + half)))
