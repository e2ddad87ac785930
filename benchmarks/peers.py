"""What people use today, on the features that dubio's default uses: logistic regression, cleanlab and crowd-kit."""

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import normalize

Array = np.ndarray
_FIRST_STRENGTH, _STRENGTH_FACTOR = 10.0, 3.0


class Cleanlab:
    """Its flags and its order, from logistic regression whose strength is chosen once."""

    def __init__(self, features: Array, labels: Array, seed: int) -> None:
        self._centre, self._seed, self.labels = features.mean(0), seed, labels.copy()
        self._features, self.checked = normalize(features - self._centre), np.zeros(len(labels), bool)
        self.regression, self._held_out = _logistic_regression(self._features, labels, seed)

    def scores(self) -> Array:
        return 1 - get_label_quality_scores(self.labels, self._held_out)

    def flags(self) -> Array:
        return find_label_issues(self.labels, self._held_out, n_jobs=1) & ~self.checked

    def suggestions(self) -> Array:
        return np.where(self.flags(), self._held_out.argmax(1), self.labels)

    def check_worst(self, count: int, verdicts: Array) -> None:
        worst = np.argsort(-np.where(self.checked, -1, self.scores()))[:count]
        self.labels[worst], self.checked[worst] = verdicts[worst], True
        self._held_out = _held_out(self._features, self.labels, self.regression.C, self._seed)

    def probabilities(self, test: Array, *, cleaned: bool) -> Array:
        """Of the regression on all labels, or on those that are not flagged."""
        kept = ~self.flags() if cleaned else np.ones(len(self.labels), bool)
        model = LogisticRegression(C=self.regression.C, max_iter=300).fit(self._features[kept], self.labels[kept])
        probabilities = np.zeros((len(test), self._held_out.shape[1]))
        probabilities[:, model.classes_] = model.predict_proba(normalize(test - self._centre))
        return probabilities


def regression_and_cleanlab(features: Array, labels: Array, test: Array, seed: int) -> tuple[Array, Array, Array]:
    """cleanlab's flags, and the test probabilities of logistic regression with and without the flagged images."""
    peer = Cleanlab(features, labels, seed)
    return peer.flags(), peer.probabilities(test, cleaned=False), peer.probabilities(test, cleaned=True)


def dawid_skene(votes: pd.DataFrame) -> pd.Series:
    """From a table of path, annotator and label to each path's label."""
    from crowdkit.aggregation import DawidSkene  # It takes seconds to import.

    return DawidSkene().fit_predict(votes.rename(columns={"path": "task", "annotator": "worker"}))


def _logistic_regression(features: Array, labels: Array, seed: int) -> tuple[LogisticRegression, Array]:
    """The model and its out-of-fold probabilities. C is walked up or down for as long as their log-loss falls."""

    def tried(strength: float) -> tuple[float, float, Array]:
        held_out = _held_out(features, labels, strength, seed)
        return log_loss(labels, held_out), strength, held_out

    best = tried(_FIRST_STRENGTH)
    for factor in (_STRENGTH_FACTOR, 1 / _STRENGTH_FACTOR):
        while (other := tried(best[1] * factor))[0] < best[0] - 1e-4:
            best = other
    return LogisticRegression(C=best[1], max_iter=300).fit(features, labels), np.asarray(best[2])


def _held_out(features: Array, labels: Array, strength: float, seed: int) -> Array:
    model, folds = LogisticRegression(C=strength, max_iter=300), StratifiedKFold(5, shuffle=True, random_state=seed)
    return cross_val_predict(model, features, labels, cv=folds, method="predict_proba")
