"""The noise model on plain arrays, for anybody's classifier."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dubio._arrays import Array
from dubio._commands.tag_noise import TagNoiseModel
from dubio._errors import DubioError
from dubio._noise.fit import fit_noise
from dubio._noise.inputs import headers_of, logits_of, read_checks, read_features, read_inputs, read_probabilities
from dubio._noise.issues import find_label_issues, vote_scores
from dubio._noise.labels import UNCHECKED, Shown
from dubio._noise.queue import reason_for, with_spot_checks
from dubio._noise.spot_checks import Interval, wrong_share
from dubio._selective.estimation import estimate_errors
from dubio._settings import DEFAULT_MAX_ERROR, switch, validated
from dubio._tta.voting import Answers


class NoiseModel:
    """A model of how labels went wrong, fitted on any classifier's probabilities. It needs no torch.

    Args:
        labels: [images], or one-hot [images, classes]. A class is a column number of `probabilities`, or one of its
            headers. For several votes, [images, annotators] with -1, NaN or `pd.NA` for no vote.
        probabilities: [images, classes], as an array or a DataFrame. They must be out of sample, as from
            `cross_val_predict`. If they are all 0 or 1, nothing tells a wrong label from a wrong answer, so none is
            flagged.
        checked: Each image's true class where a person has checked it, and otherwise -1 or NaN.
            Leave `labels` as they were given. These correct and teach, but are not taken for a random sample.
        groups: A name or number for each image. Images that share one are not independent, such as frames of one burst.
        features: [images, width], such as a backbone's. With them, a check says more about the images that are like it.
        multi_label: An image may have several tags. `probabilities`, `labels` and `checked` are then [images, tags].
            The last two hold 0, 1 and NaN, or a list of tags for each image. Several votes are [images, annotators,
            tags]. Tables get a column `tag`, and shares are of all pairs of an image and a tag.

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
        features: ArrayLike | None = None,
        multi_label: bool = False,
    ) -> None:
        multi_label = switch("multi_label", multi_label)
        self._tags = TagNoiseModel(labels, probabilities, checked, groups, features) if multi_label else None
        if self._tags:
            return
        self._inputs = inputs = read_inputs(labels, probabilities, checked, groups)
        self._classes, self._headers, self._labels = inputs.classes, inputs.headers, inputs.labels
        self._logits = logits_of(inputs.probabilities)
        self._features = None if features is None else read_features(features, len(self._logits))
        self._noise = fit_noise(self._logits, self._labels)
        self._offered, self._has_class = self._labels.review.shown.copy(), np.ones(len(self._logits), bool)
        self._learn()

    def next_checks(self, count: int = 10) -> pd.DataFrame:
        """List the images that a person should check next, as `Model.next_checks` does.

        Args:
            count: The most images to list.

        Returns:
            The columns given, suggested and reason. The index is each image's position.

        Example:
            >>> cards = noise.next_checks(10)
        """
        if self._tags:
            return self._tags.next_checks(validated("count", count, int))
        labels, issues = self._labels, self._issue_table()
        issues = issues[~issues.index.duplicated() & (labels.checked[issues.index] == UNCHECKED)]
        images, done = issues.index.to_numpy(), int(np.sum(labels.review.shown != Shown.BY_USER))
        orders = (images[np.argsort(each, kind="stable")] for each in (-issues.doubt, labels.review.places[images]))
        cards, spot_checks = with_spot_checks(next(orders), next(orders), done, validated("count", count, int))
        self._offered[cards], issues = np.where(spot_checks, Shown.RANDOM, Shown.BY_MODEL), issues.loc[cards]
        return issues[["given", "suggested"]].assign(reason=list(map(reason_for, issues.flagged, spot_checks)))

    def check(self, images: ArrayLike, labels: ArrayLike, *, tags: ArrayLike | None = None, bulk: bool = False) -> None:
        """Learn from a person's checks. The scores, the calibration, the threshold and the intervals all follow.

        Args:
            images: Their positions, as in the index of `next_checks`.
            labels: For each, its true class. `dubio.NO_CLASS` says that it fits none, which leaves it out. With
                `multi_label`, True or False, or without `tags` all its tags.
            tags: With `multi_label`, the tag that each label is about, as in `next_checks`.
            bulk: Nobody has looked at each image. The labels are replaced, but do not count as checked.

        Example:
            >>> cards = noise.next_checks(3)
            >>> noise.check(cards.index, cards.suggested)
        """
        if self._tags:
            self._tags.check(images, labels, tags, bulk=switch("bulk", bulk))
            return
        if tags is not None:
            raise DubioError("`tags` is for a noise model with multi_label=True. Leave it out.")
        images, classes = read_checks(images, labels, self._inputs)
        checked, review = self._labels.checked.copy(), self._labels.review
        accepted, shown = review.accepted.copy(), review.shown.copy()
        if switch("bulk", bulk):
            accepted[images], checked[images] = classes, UNCHECKED
        else:
            checked[images], shown[images] = classes, self._offered[images]
        has_class = self._has_class.copy()
        has_class[images] = classes != UNCHECKED
        if not has_class[self._labels.image].any():
            raise DubioError("These checks would leave no labelled image.")
        review = replace(review, accepted=accepted, shown=shown)
        self._labels, self._has_class = replace(self._labels, checked=checked, review=review), has_class
        self._learn()

    @property
    def transition(self) -> Array:
        """The matrix [true, given] of the chance that an image of each true class gets each label.

        With `multi_label` there is one for each tag: [tags, there, given].

        Example:
            >>> noise.transition.shape
            (3, 3)
        """
        if self._tags:
            return self._tags.transition
        return self._noise.transition(self._logits, self._inputs.labels)

    @property
    def wrong_share(self) -> float:
        """The estimated share of the labels that are wrong.

        Example:
            >>> expected_mistakes = noise.wrong_share * len(labels)
        """
        return (self._tags.wrong_share if self._tags else self._wrong_share).estimate

    @property
    def wrong_share_range(self) -> tuple[float, float]:
        """The 95% interval of that share. It rests on the spot checks of `next_checks`, and is 0 to 1 without any.

        Example:
            >>> least, most = noise.wrong_share_range
        """
        return _ends(self._tags.wrong_share if self._tags else self._wrong_share)

    def label_issues(self) -> pd.DataFrame:
        """List the labels, with those most likely to be wrong first.

        Returns:
            The columns given, suggested, score and flagged. The index is each image's position, and
            with several votes an image has a row for each.

        Example:
            >>> suspects = noise.label_issues().query("flagged").index
        """
        if self._tags:
            return self._tags.label_issues()
        return self._issue_table().drop(columns="doubt")

    def calibrate(self, probabilities: ArrayLike) -> Array:
        """Turn the classifier's probabilities into the chance of each true class.

        Args:
            probabilities: [images, classes], from the same classifier, for any images.

        Returns:
            An array with the same rows and columns.

        Example:
            >>> confidence = noise.calibrate(probabilities).max(axis=1)
        """
        if self._tags:
            return self._tags.calibrate(probabilities)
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
            The estimate, and the ends of its 95% interval. They rest on spot checks, and are 0 and 1 without any.

        Example:
            >>> estimate, low, high = noise.accuracy()
        """
        if self._tags:
            return self._tags.accuracy.estimate, *_ends(self._tags.accuracy)
        return self._accuracy.estimate, *_ends(self._accuracy)

    def threshold(self, max_error: float = DEFAULT_MAX_ERROR) -> float:
        """Find the calibrated confidence from which answers are estimated to keep an error rate.

        Args:
            max_error: The share of wrong answers to accept.

        Returns:
            The confidence, or infinity if none keeps that rate. With `multi_label`, the probability from which a tag is
            called present.

        Example:
            >>> answered = confidence >= noise.threshold(0.05)
        """
        threshold = (self._tags.risk if self._tags else self._risk).threshold(validated("max_error", max_error, float))
        return threshold if threshold <= 1 else np.inf

    def _learn(self) -> None:
        kept, labels = self._has_class, self._labels.take(self._has_class)
        shown, places = self._labels.review.shown[~kept], self._labels.review.places[~kept]
        drawn, chosen = int(np.sum(shown == Shown.RANDOM)), places[shown == Shown.BY_MODEL]
        review = replace(labels.review, without_class=drawn, chosen_without_class=chosen)
        labels, logits = replace(labels, review=review), self._logits[kept]
        beliefs = self._noise.beliefs(logits, labels, None if self._features is None else self._features[kept])
        evidence, settled = self._noise.evidence(logits, labels, beliefs), labels.settled[labels.image]
        given = np.where(settled == UNCHECKED, labels.label, settled)
        self._issues = find_label_issues(beliefs.posterior, labels, labels.image, given)
        self._issue_images = np.flatnonzero(kept)[labels.image]
        self._wrong_share = wrong_share(vote_scores(beliefs.posterior, labels), beliefs.without_spot_checks, labels)
        self._calibration = evidence.calibration(logits)
        probabilities = self._calibration.probabilities(logits)
        answers = Answers(probabilities.argmax(1), probabilities)
        self._risk, _, self._accuracy = estimate_errors(logits, evidence, answers)

    def _issue_table(self) -> pd.DataFrame:
        issues = self._issues
        columns = vars(issues) | {"given": self._classes[issues.given], "suggested": self._classes[issues.suggested]}
        return pd.DataFrame(columns, self._issue_images).iloc[issues.worst_first()]


def _ends(interval: Interval) -> tuple[float, float]:
    return interval.low or 0.0, 1.0 if interval.high is None else interval.high
