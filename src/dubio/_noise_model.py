"""The noise model on plain arrays, for anybody's classifier."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dubio._arrays import Array
from dubio._errors import DubioError
from dubio._noise.fit import fit_noise
from dubio._noise.inputs import headers_of, logits_of, read_inputs, read_probabilities
from dubio._noise.issues import find_label_issues
from dubio._noise.labels import UNCHECKED
from dubio._noise.model import Interval
from dubio._selective.estimation import estimate_errors
from dubio._selective.risk import EstimatedRisk, PredictionSets
from dubio._settings import DEFAULT_MAX_ERROR, validated
from dubio._tta.voting import Answers


class NoiseModel:
    """A model of how labels went wrong, fitted on any classifier's probabilities. It needs no torch.

    Args:
        labels: [images], or one-hot [images, classes]. A class is a column number of `probabilities`, or one of its
            headers. For several votes, [images, annotators] with -1, NaN or `pd.NA` for no vote.
        probabilities: [images, classes], as an array or a DataFrame. They must be out of sample, as from
            `cross_val_predict`. If they are all 0 or 1, nothing tells a wrong label from a wrong answer, so none is
            flagged and the ranges are wide.
        checked: Each image's true class where a person has checked it, and otherwise -1 or NaN.
            Leave `labels` as they were given.
        groups: A name or number for each image. Images that share one are not independent, such as frames of one burst.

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
    ) -> None:
        inputs = read_inputs(labels, probabilities, checked, groups)
        self._classes, self._headers = inputs.classes, inputs.headers
        self._logits = logits = logits_of(inputs.probabilities)
        self._labels = votes = inputs.labels
        self._noise = fit_noise(logits, votes, graded=not np.isin(inputs.probabilities, (0, 1)).all())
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
            "given": self._classes[issues.given],
            "suggested": self._classes[issues.suggested],
            "score": issues.score,
            "flagged": issues.flagged,
        }
        return pd.DataFrame(columns, labels.image).iloc[issues.worst_first()]

    def calibrate(self, probabilities: ArrayLike) -> Array:
        """Turn the classifier's probabilities into the chance of each true class.

        Args:
            probabilities: [images, classes], from the same classifier, for any images.

        Returns:
            An array with the same rows and columns.

        Example:
            >>> confidence = noise.calibrate(probabilities).max(axis=1)
        """
        logits, classes = logits_of(read_probabilities(probabilities)), self._logits.shape[1]
        if logits.shape[1] != classes:
            raise DubioError(f"Expected probabilities for {classes} classes, not {logits.shape[1]}.")
        headers, order = headers_of(probabilities), np.arange(classes)
        if headers and set(headers) == set(self._headers):
            order = pd.Index(headers).get_indexer(pd.Index(self._headers))
        return self._calibration.probabilities(logits[:, order])[:, np.argsort(order)]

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
