"""`NoiseModel` with several tags for an image. Its methods are described there."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from dubio._arrays import Array
from dubio._errors import DubioError
from dubio._noise.inputs import headers_of, read_features
from dubio._noise.labels import UNCHECKED, Shown, design_effect
from dubio._noise.queue import reason_for, with_spot_checks
from dubio._noise.tag_inputs import read_answers, read_tag_inputs, tag_logits
from dubio._noise.tag_issues import find_tag_issues, tag_figures
from dubio._noise.tags import fit_tag_noise, judge_tags, taught_chances
from dubio._selective.tags import estimate_tag_risk


class TagNoiseModel:
    def __init__(
        self,
        labels: ArrayLike,
        probabilities: ArrayLike,
        checked: ArrayLike | None,
        groups: ArrayLike | None,
        features: ArrayLike | None,
    ) -> None:
        self._scores, self._labels, self._tags = read_tag_inputs(labels, probabilities, checked, groups)
        self._features = None if features is None else read_features(features, len(self._scores))
        self._logits, self._noise = judge_tags(self._scores, self._labels.as_given())
        self._offered = self._labels.shown.copy()
        self._learn()

    def next_checks(self, count: int) -> pd.DataFrame:
        issues = self._issues[~self._issues.checked]
        orders = (np.argsort(each.to_numpy(), kind="stable") for each in (-issues.doubt, issues.place))
        rows, spot_checks = with_spot_checks(next(orders), next(orders), int(np.sum(self._labels.shown > 0)), count)
        cards = issues.iloc[rows]
        self._offered[cards.index, cards.column] = np.where(spot_checks, Shown.RANDOM, Shown.BY_MODEL)
        return cards[["tag", "given", "suggested"]].assign(reason=list(map(reason_for, cards.flagged, spot_checks)))

    def check(self, images: ArrayLike, answers: ArrayLike, tags: ArrayLike | None, *, bulk: bool) -> None:
        rows, columns, there = read_answers(images, answers, tags, len(self._labels), self._tags)
        labels = replace(self._labels)  # A new one has cached nothing.
        labels.record(rows, columns, there, self._offered[rows, columns], bulk=bulk)
        self._labels = labels
        self._learn()

    @property
    def transition(self) -> Array:
        noise, voters = self._noise, self._labels.voters
        missing, extra = (
            np.average(expit(own + by_annotator[:, None]), 0, np.bincount(voters.annotator, voters.weight))
            for own, by_annotator in ((noise.missing, noise.annotator_missing), (noise.extra, noise.annotator_extra))
        )
        return np.array([[1 - extra, extra], [missing, 1 - missing]]).transpose(2, 0, 1)

    def label_issues(self) -> pd.DataFrame:
        issues = self._issues
        return issues.loc[issues.given | issues.flagged, ["tag", "given", "suggested", "score", "flagged"]]

    def calibrate(self, probabilities: ArrayLike) -> Array:
        scores, order = tag_logits(probabilities), np.arange(len(self._tags))
        if scores.shape[1] != len(order):
            raise DubioError(f"Expected probabilities for {len(order)} tags, not {scores.shape[1]}.")
        if (headers := headers_of(probabilities)) and set(headers) == set(own := list(map(str, self._tags))):
            order = pd.Index(headers).get_indexer(pd.Index(own))
        return expit(self._calibration.logits(scores[:, order]))[:, np.argsort(order)]

    def _learn(self) -> None:
        labels, noise = self._labels, self._noise
        posterior = taught_chances(self._logits, noise, labels, self._features)
        self._calibration = fit_tag_noise(self._scores, labels, truth=posterior, start=noise)
        chances, before = (
            expit(self._calibration.logits(self._scores)),
            noise.posterior(self._logits, labels.as_given()),
        )
        self.wrong_share, self.accuracy, _ = tag_figures(chances >= 0.5, posterior, before, labels)
        dependence = design_effect(np.abs(chances.round() - posterior).sum(1), labels.voters.groups)
        self.risk = estimate_tag_risk(chances, posterior, dependence)[0]
        rows, columns, issues = find_tag_issues(posterior, labels, labelled := np.flatnonzero(labels.voted))
        cells = labelled[rows], columns
        table = vars(issues) | {
            "tag": self._tags[columns],
            "given": issues.given == 1,
            "suggested": issues.suggested == 1,
        }
        table |= {"column": columns, "place": labels.places(*cells), "checked": labels.checked[cells] != UNCHECKED}
        self._issues = pd.DataFrame(table, cells[0]).iloc[issues.worst_first()]
