"""What people use today, on the features that dubio's default uses: logistic regression, cleanlab and crowd-kit."""

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from crowdkit.aggregation import DawidSkene
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import normalize

Array = np.ndarray
_FIRST_STRENGTH, _STRENGTH_FACTOR = 10.0, 3.0


def regression_and_cleanlab(features: Array, labels: Array, test: Array, seed: int) -> tuple[Array, Array, Array]:
    """cleanlab's flags, and the test probabilities of logistic regression with and without the flagged images."""
    features, test = (normalize(each - features.mean(0)) for each in (features, test))
    plain, held_out = _logistic_regression(features, labels, seed)
    flagged = find_label_issues(labels, held_out, n_jobs=1)
    cleaned = _logistic_regression(features[~flagged], labels[~flagged], seed)[0]
    return flagged, plain.predict_proba(test), cleaned.predict_proba(test)


def dawid_skene(votes: pd.DataFrame) -> pd.Series:
    """From a table of path, annotator and label to each path's label."""
    return DawidSkene().fit_predict(votes.rename(columns={"path": "task", "annotator": "worker"}))


def _logistic_regression(features: Array, labels: Array, seed: int) -> tuple[LogisticRegression, Array]:
    """The model and its out-of-fold probabilities. C is walked up or down for as long as their log-loss falls."""

    def tried(strength: float) -> tuple[float, float, Array]:
        model, folds = LogisticRegression(C=strength, max_iter=300), StratifiedKFold(5, shuffle=True, random_state=seed)
        held_out = cross_val_predict(model, features, labels, cv=folds, method="predict_proba")
        return log_loss(labels, held_out), strength, held_out

    best = tried(_FIRST_STRENGTH)
    for factor in (_STRENGTH_FACTOR, 1 / _STRENGTH_FACTOR):
        while (other := tried(best[1] * factor))[0] < best[0] - 1e-4:
            best = other
    return LogisticRegression(C=best[1], max_iter=300).fit(features, labels), np.asarray(best[2])
