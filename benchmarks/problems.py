"""A model trained on a set of labels, and its scores against the true classes. It uses only dubio's public API."""

from functools import cached_property

import numpy as np
import pandas as pd
from label_sets import LabelSet
from scipy.special import entr

import dubio

Record = dict[str, object]


class Problem:
    def __init__(self, labels: LabelSet, seed: int) -> None:
        self.labels, self.seed, self.has_votes = labels, seed, "annotator" in labels.train

    @cached_property
    def model(self) -> dubio.Model:
        annotator = "annotator" if self.has_votes else None
        return dubio.train(self.labels.train, annotator=annotator, seed=self.seed, **self.labels.options)

    def label_scores(self) -> Record:
        issues, figures = self._issues(), self.model.figures()
        images, share = issues.drop_duplicates("path"), figures["wrong_share"]
        return {
            "wrong": issues.wrong.mean(),
            "flagged": issues.flagged.mean(),
            "f1": f1(issues.flagged, issues.wrong),
            **share,
            "holds": _holds(share, issues.wrong.mean()),
            "out_of_fold": np.mean(images.predicted == images.true),
            "estimated_accuracy": figures["accuracy"]["estimate"],
            "consensus": np.mean(images.suggested == images.true) if self.has_votes else None,
        }

    def test_scores(self) -> Record:
        scores = self.model.evaluate(self.labels.test)
        return {key: scores[key] for key in ("accuracy", "ece", "answered", "error_when_answered")}

    def scores_after_checks(self, count: int) -> Record:
        """A faultless person checks images, drawn in proportion to the entropy of their scores. The model learns them.

        The wrong labels among those images count as found.
        """
        issues = self._issues()
        doubt = (entr(issues.score) + entr(1 - issues.score) + 1e-9).groupby(issues.path).max()
        drawn = doubt.sample(count, weights=doubt / doubt.sum(), random_state=self.seed).index
        self.model.check(drawn.tolist(), self.labels.truth[drawn].tolist())
        issues, share = self._issues(), self.model.figures()["wrong_share"]
        found = issues.wrong & issues.checked
        return {
            "checked_estimate": share["estimate"] + found.mean(),
            "checked_holds": _holds(share, np.mean(issues.wrong & ~found)),
            "checked_f1": f1(issues.flagged | found, issues.wrong),
        }

    def _issues(self) -> pd.DataFrame:
        issues = pd.DataFrame(self.model.label_issues())
        true = issues.path.map(self.labels.truth)
        return issues.assign(true=true, wrong=issues.original != true)


def f1(flagged: pd.Series | np.ndarray, wrong: pd.Series | np.ndarray) -> float | None:
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()) if wrong.any() else None


def _holds(share: dict[str, float | None], true: float) -> float:
    return float((share["low"] or 0) <= true <= (1 if share["high"] is None else share["high"]))
