"""A model trained on a set of labels, and its scores against the true classes. It uses only dubio's public API."""

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from label_sets import LabelSet
from sklearn.metrics import average_precision_score

import dubio

Record = dict[str, object]
CARDS, CHECKS, MAX_ERROR = 10, 100, 0.05


class Problem:
    def __init__(self, labels: LabelSet, seed: int) -> None:
        self.labels, self.seed, self.has_votes = labels, seed, "annotator" in labels.train

    @cached_property
    def model(self) -> dubio.Model:
        """Crops are not tuned, as a check would undo that."""
        annotator = "annotator" if self.has_votes else None
        return dubio.train(self.labels.train, annotator=annotator, seed=self.seed, tune=False, **self.labels.options)

    def before_checks(self) -> Iterator[Record]:
        # Scoring comes first, as it caches the test images' features for all that follows.
        sure, scores = self.model.sure_mistakes(), self.model.evaluate(self.labels.test)
        yield {
            "checks": "0",
            **self._label_scores(self.model),
            **self._test_scores(self.model),
            "ece": scores["ece"],
            "sure": len(sure) / self.labels.train.path.nunique(),
            "sure_right": np.mean(sure.suggested == sure.path.map(self.labels.truth)) if len(sure) else None,
        }

    def after_checks(self, slips: float = 0.0) -> Iterator[Record]:
        """A reviewer decides ten cards at a time, and gives a share of `slips` another class at random.

        A faultless one then goes on to 300 in one step, for the intervals. Training sees no true label but those.
        """
        model, verdicts = copy.deepcopy(self.model), self.verdicts(slips)
        for done in range(CARDS, CHECKS + 1, CARDS):
            model.check(paths := model.next_checks(CARDS).path, verdicts[paths])
            if done == 30 and not slips:
                yield {"checks": "30", **self._label_scores(model)}
        yield {"checks": str(CHECKS), **self._label_scores(model), **self._test_scores(model)}
        if not slips:
            model.check(paths := model.next_checks(300 - CHECKS).path, verdicts[paths])
            yield {"checks": "300", **self._label_scores(model)}

    def verdicts(self, slips: float) -> pd.Series:
        truth, random = self.labels.truth[self.labels.train.path.unique()], np.random.default_rng([self.seed, 2])
        true, classes = pd.factorize(truth)
        shift = (random.random(len(true)) < slips) * random.integers(1, len(classes), len(true))
        return pd.Series(classes[(true + shift) % len(classes)], truth.index)

    def _label_scores(self, model: dubio.Model) -> Record:
        """A label that a check has corrected no longer counts as wrong."""
        issues, figures = pd.DataFrame(model.label_issues()), model.figures()
        issues = issues.assign(true=issues.path.map(self.labels.truth))
        images, wrong = issues.drop_duplicates("path"), issues.given != issues.true
        out_of_fold = np.mean(images.predicted == images.true)
        return {
            "wrong": wrong.mean(),
            "flagged": issues.flagged.mean(),
            "f1": f1(issues.flagged, wrong),
            "average_precision": average_precision(issues.score, wrong),
            "labels_right": np.mean(images.suggested == images.true),
            "out_of_fold": out_of_fold,
            **_judged("wrong", figures["wrong_share"], wrong.mean()),
            **_judged("accuracy", figures["accuracy"], out_of_fold),
        }

    def _test_scores(self, model: dubio.Model) -> Record:
        """`answerable` is the share that the best threshold for these very images would answer."""
        answers = model.predict(self.labels.test.path.tolist(), max_error=MAX_ERROR)
        wrong, answered = answers.label.to_numpy() != self.labels.test.label.to_numpy(), answers.status == "ok"
        errors = wrong[np.argsort(-answers.confidence)].cumsum() / np.arange(1, len(wrong) + 1)
        return {
            "accuracy": 1 - wrong.mean(),
            "answered": answered.mean(),
            "answerable": (np.flatnonzero(errors <= MAX_ERROR).max(initial=-1) + 1) / len(wrong),
            "error_when_answered": wrong[answered].mean() if answered.any() else None,
        }


def f1(flagged: pd.Series | np.ndarray, wrong: pd.Series | np.ndarray) -> float | None:
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()) if wrong.any() else None


def average_precision(scores: pd.Series | np.ndarray, wrong: pd.Series | np.ndarray) -> float | None:
    return average_precision_score(wrong, scores) if wrong.any() else None


def _judged(name: str, figure: dict[str, float | None], true: float) -> Record:
    record = {f"{name}_estimate": figure["estimate"]}
    if (low := figure["low"]) is not None and (high := figure["high"]) is not None:
        record |= {f"{name}_width": high - low, f"{name}_holds": float(low - 1e-9 <= true <= high + 1e-9)}
    return record
