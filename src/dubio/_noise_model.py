"""The noise model on plain arrays, for anybody's classifier."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dubio._arrays import Array
from dubio._errors import DubioError
from dubio._noise.fit import fit_noise
from dubio._noise.issues import find_label_issues
from dubio._noise.model import Observations
from dubio._selective.estimation import Accuracy, estimate_errors
from dubio._selective.risk import EstimatedRisk, PredictionSets
from dubio._settings import DEFAULT_MAX_ERROR, MAX_CLASSES, validated
from dubio._tta.voting import Answers

# Trees and neighbours give exact zeros, which say "unlikely" and not "impossible".
_SMALLEST_PROBABILITY = 1e-6


class NoiseModel:
    """A model of how labels went wrong, fitted on any classifier's probabilities. It needs no torch.

    Args:
        labels: Class numbers from 0, [images].
        probabilities: [images, classes]. They must be out of sample, as from `cross_val_predict`.
        seed: The seed of the error estimates.

    Example:
        >>> noise = dubio.NoiseModel(labels, probabilities)
    """

    def __init__(self, labels: ArrayLike, probabilities: ArrayLike, *, seed: int = 0) -> None:
        logits = _logits(probabilities)
        self._observations = Observations.of(logits, _class_numbers(labels, *logits.shape))
        self._seed = validated("seed", seed, int)
        self._noise = fit_noise(self._observations)
        self._issues = find_label_issues(self._noise, self._observations, np.zeros(len(logits), bool))

    @property
    def transition(self) -> Array:
        """The matrix [true, given] of the chance that an image of each true class gets each label.

        Example:
            >>> noise.transition.shape
            (3, 3)
        """
        return self._noise.transition()

    @property
    def wrong_share(self) -> float:
        """The estimated share of the labels that are wrong.

        Example:
            >>> expected_mistakes = noise.wrong_share * len(labels)
        """
        return float(self._issues.score.mean())

    def label_issues(self) -> pd.DataFrame:
        """List the labels, with those most likely to be wrong first.

        Returns:
            The columns given, suggested, score and flagged. The index is each label's position.

        Example:
            >>> suspects = noise.label_issues().query("flagged").index
        """
        return pd.DataFrame(vars(self._issues)).iloc[self._issues.worst_first()]

    def calibrate(self, probabilities: ArrayLike) -> Array:
        """Turn the classifier's probabilities into the chance of each true class.

        Args:
            probabilities: [images, classes], from the same classifier, for any images.

        Returns:
            An array of the same shape.

        Example:
            >>> confidence = noise.calibrate(probabilities).max(axis=1)
        """
        logits, classes = _logits(probabilities), self._observations.logits.shape[1]
        if logits.shape[1] != classes:
            raise DubioError(f"Expected probabilities for {classes} classes, not {logits.shape[1]}.")
        return self._noise.calibration.probabilities(logits)

    def accuracy(self) -> tuple[float, float, float]:
        """Estimate how often the calibrated answer is the true class.

        Returns:
            The estimate, and the ends of its 95% interval.

        Example:
            >>> estimate, low, high = noise.accuracy()
        """
        accuracy = self._estimates[2]
        return accuracy.estimate, accuracy.low, accuracy.high

    def threshold(self, max_error: float = DEFAULT_MAX_ERROR) -> float:
        """Find the calibrated confidence from which answers are estimated to keep an error rate.

        Args:
            max_error: The share of wrong answers to accept.

        Returns:
            The confidence, or infinity if none keeps that rate.

        Example:
            >>> answered = confidence >= noise.threshold(0.05)
        """
        return self._estimates[0].threshold(validated("max_error", max_error, float))

    @cached_property
    def _estimates(self) -> tuple[EstimatedRisk, PredictionSets, Accuracy]:
        probabilities = self._noise.calibration.probabilities(self._observations.logits)
        answers = Answers(probabilities.argmax(1), probabilities)
        return estimate_errors(self._noise, self._observations, answers, None, self._seed)


def _logits(probabilities: ArrayLike) -> Array:
    values = np.asarray(probabilities)
    if (
        values.dtype.kind not in "fiub"
        or values.ndim != 2
        or not len(values)
        or not 2 <= values.shape[1] <= MAX_CLASSES
    ):
        raise DubioError(
            f"Expected probabilities [images, classes] for 2 to {MAX_CLASSES:,} classes, "
            f"not {values.dtype} of shape {list(values.shape)}."
        )
    values = values.astype(np.float64)
    if not ((values >= 0).all() and np.allclose(values.sum(1), 1, atol=0.05)):
        raise DubioError(
            "Each row of probabilities must be non-negative and sum to 1. For logits, apply softmax first."
        )
    return np.log(np.maximum(values, _SMALLEST_PROBABILITY))


def _class_numbers(labels: ArrayLike, images: int, classes: int) -> Array:
    values = np.asarray(labels)
    if values.shape != (images,):
        raise DubioError(f"Expected {images:,} labels, one for each row of probabilities, not {list(values.shape)}.")
    if values.dtype.kind not in "fiub" or not np.isin(values, np.arange(classes)).all():
        raise DubioError(f"Labels must be column numbers of the probabilities, 0 to {classes - 1}. Encode them first.")
    return values.astype(np.int64)
