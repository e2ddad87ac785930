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
    """How labels went wrong, from the labels [images] and a classifier's probabilities [images, classes].

    Labels are class numbers from 0. The probabilities must be out of sample, as from `cross_val_predict`.
    """

    def __init__(self, labels: ArrayLike, probabilities: ArrayLike, *, seed: int = 0) -> None:
        logits = _logits(probabilities)
        self._observations = Observations.of(logits, _class_numbers(labels, *logits.shape))
        self._seed = validated("seed", seed, int)
        self._noise = fit_noise(self._observations)
        self._issues = find_label_issues(self._noise, self._observations, np.zeros(len(logits), bool))

    @property
    def transition(self) -> Array:
        """[true, given]: the chance that an image of each true class gets each label."""
        return self._noise.transition()

    @property
    def wrong_share(self) -> float:
        return float(self._issues.score.mean())

    def label_issues(self) -> pd.DataFrame:
        """Given, suggested, score and flagged, worst first. The index is each label's position."""
        return pd.DataFrame(vars(self._issues)).iloc[self._issues.worst_first()]

    def calibrate(self, probabilities: ArrayLike) -> Array:
        """The chance of each *true* class, from the same classifier's probabilities for any images."""
        logits, classes = _logits(probabilities), self._observations.logits.shape[1]
        if logits.shape[1] != classes:
            raise DubioError(f"Expected probabilities for {classes} classes, not {logits.shape[1]}.")
        return self._noise.calibration.probabilities(logits)

    def accuracy(self) -> tuple[float, float, float]:
        """The estimated true accuracy of the calibrated answers, and the ends of its 95% interval."""
        accuracy = self._estimates[2]
        return accuracy.estimate, accuracy.low, accuracy.high

    def threshold(self, max_error: float = DEFAULT_MAX_ERROR) -> float:
        """The calibrated confidence from which answers are estimated to keep `max_error`. Infinite if none does."""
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
