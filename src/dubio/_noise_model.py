"""The noise model on plain arrays, for anybody's classifier."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dubio._arrays import Array
from dubio._console import counted
from dubio._errors import DubioError
from dubio._noise.fit import fit_noise
from dubio._noise.issues import find_label_issues
from dubio._noise.labels import UNCHECKED, Labels
from dubio._noise.model import Interval
from dubio._selective.estimation import estimate_errors
from dubio._selective.risk import EstimatedRisk, PredictionSets
from dubio._settings import DEFAULT_MAX_ERROR, MAX_CLASSES, validated
from dubio._tta.voting import Answers

# Trees and neighbours give exact zeros, which say "unlikely" and not "impossible".
_SMALLEST_PROBABILITY = 1e-6


class NoiseModel:
    """A model of how labels went wrong, fitted on any classifier's probabilities. It needs no torch.

    Args:
        labels: Class numbers from 0, [images]. For several votes, [images, annotators] with -1 or NaN for no vote.
        probabilities: [images, classes]. They must be out of sample, as from `cross_val_predict`. If they
            are all 0 or 1, nothing tells a wrong label from a wrong answer, so none is flagged and the ranges are wide.
        checked: Each image's true class where a person has checked it, and otherwise -1 or NaN.
            Leave `labels` as they were given.
        groups: A name or number for each image. Images that share one are not independent, such as frames of one burst.
        seed: It has no effect, as the fit draws nothing at random.

    Example:
        >>> noise = dubio.NoiseModel(labels, probabilities)
    """

    def __init__(
        self,
        labels: ArrayLike,
        probabilities: ArrayLike,
        *,
        checked: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        seed: int = 0,
    ) -> None:
        validated("seed", seed, int)
        self._logits = logits = _logits(probabilities)
        self._labels = votes = _labels(labels, checked, groups, *logits.shape)
        self._noise = fit_noise(logits, votes, graded=not np.isin(probabilities, (0, 1)).all())
        self._evidence = self._noise.evidence(logits, votes)
        self._calibration = self._evidence.calibration(logits)
        self._wrong_share = self._noise.wrong_share(logits, votes)

    @property
    def transition(self) -> Array:
        """The matrix [true, given] of the chance that an image of each true class gets each label.

        Example:
            >>> noise.transition.shape
            (3, 3)
        """
        return self._noise.transition(self._logits, self._labels)

    @property
    def wrong_share(self) -> float:
        """The estimated share of the labels that are wrong.

        Example:
            >>> expected_mistakes = noise.wrong_share * len(labels)
        """
        return self._wrong_share.estimate

    @property
    def wrong_share_range(self) -> tuple[float, float]:
        """The least and the most of the labels that may be wrong. Checked labels narrow it.

        Example:
            >>> least, most = noise.wrong_share_range
        """
        return self._wrong_share.low, self._wrong_share.high

    def label_issues(self) -> pd.DataFrame:
        """List the labels, with those most likely to be wrong first.

        Returns:
            The columns given, suggested, score and flagged. The index is each image's position, and
            with several votes an image has a row for each.

        Example:
            >>> suspects = noise.label_issues().query("flagged").index
        """
        labels, posterior = self._labels, self._noise.posterior(self._logits, self._labels)
        known = labels.checked[labels.image]
        issues = find_label_issues(posterior, labels, labels.image, np.where(known == UNCHECKED, labels.label, known))
        columns = {
            "given": issues.given,
            "suggested": issues.suggested,
            "score": issues.score,
            "flagged": issues.flagged,
        }
        return pd.DataFrame(columns, labels.image).iloc[issues.worst_first()]

    def calibrate(self, probabilities: ArrayLike) -> Array:
        """Turn the classifier's probabilities into the chance of each true class.

        Args:
            probabilities: [images, classes], from the same classifier, for any images.

        Returns:
            An array of the same shape.

        Example:
            >>> confidence = noise.calibrate(probabilities).max(axis=1)
        """
        logits, classes = _logits(probabilities), self._logits.shape[1]
        if logits.shape[1] != classes:
            raise DubioError(f"Expected probabilities for {classes} classes, not {logits.shape[1]}.")
        return self._calibration.probabilities(logits)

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
    def _estimates(self) -> tuple[EstimatedRisk, PredictionSets, Interval]:
        probabilities = self._calibration.probabilities(self._logits)
        answers = Answers(probabilities.argmax(1), probabilities)
        return estimate_errors(self._logits, self._evidence, answers)


def _array(name: str, values: ArrayLike) -> Array:
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # Its rows differ in length, or it is a tensor in use.
        raise DubioError(f"`{name}` must be an array of numbers: {error}") from error


def _logits(probabilities: ArrayLike) -> Array:
    values = _array("probabilities", probabilities)
    if (
        values.dtype.kind not in "fiub"
        or values.ndim != 2
        or not len(values)
        or not 2 <= values.shape[1] <= MAX_CLASSES
    ):
        raise DubioError(
            f"Expected `probabilities` [images, classes] for 2 to {MAX_CLASSES:,} classes, "
            f"not {values.dtype} of shape {list(values.shape)}."
        )
    values = values.astype(np.float64)
    if len(rows := np.flatnonzero(~np.isfinite(values).all(1))):
        raise DubioError(
            f"`probabilities` holds NaN or infinity in {counted(len(rows), 'row')}, first in row {rows[0]}. "
            "Leave those images out, or find out why the classifier gave no answer for them."
        )
    if not ((values >= 0).all() and np.allclose(values.sum(1), 1, atol=0.05)):
        raise DubioError(
            "Each row of `probabilities` must be non-negative and sum to 1. For logits, apply softmax first."
        )
    return np.log(np.maximum(values, _SMALLEST_PROBABILITY))


def _labels(
    labels: ArrayLike, checked: ArrayLike | None, groups: ArrayLike | None, images: int, classes: int
) -> Labels:
    given = _array("labels", labels)
    votes = _class_numbers("labels", given, images, classes, gaps=given.ndim == 2).reshape(images, -1)
    image, annotator = np.nonzero(votes != UNCHECKED)
    known = (
        np.full(images, UNCHECKED)
        if checked is None
        else _class_numbers("checked", _array("checked", checked).ravel(), images, classes, gaps=True)
    )
    names = pd.Series(np.arange(images) if groups is None else np.ravel(np.asarray(groups, object)))
    if len(names) != images or not len(image):
        raise DubioError(f"Expected some labels, and as many groups as the {images:,} rows of probabilities.")
    numbers = pd.factorize(names)[0]
    return Labels(
        image, votes[image, annotator], annotator, known, np.where(numbers < 0, images + np.arange(images), numbers)
    )


def _class_numbers(name: str, values: Array, images: int, classes: int, *, gaps: bool) -> Array:
    if values.shape[:1] != (images,) or values.ndim > 2:
        raise DubioError(f"Expected {images:,} `{name}`, one for each row of probabilities, not {list(values.shape)}.")
    if values.dtype.kind == "f" and gaps:
        values = np.nan_to_num(values, nan=UNCHECKED)
    if values.dtype.kind not in "fiub" or not np.isin(values, np.arange(-gaps, classes)).all():
        raise DubioError(
            f"`{name}` must be column numbers of the probabilities, 0 to {classes - 1}. Encode them first."
        )
    return values.astype(np.int64)
