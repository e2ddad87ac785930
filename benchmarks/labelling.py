"""Whether the order in which dubio asks for labels of unlabelled images teaches more than other orders."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cyclopts
import label_sets
import numpy as np
from cells import Cells
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import dubio
from dubio._arrays import Array, margins
from dubio._noise.queue import labelling_order

_LABELLED_FIRST, _LABELLED_NEXT, _SEEDS = 100, 100, 10


def main(*, clothing: Path | None = None) -> None:
    """Measure the missing cells if the data are given, then print all results."""
    cells = Cells("labelling")
    for name in ("uniform20", "longtail5") if clothing else ():
        labels = label_sets.class_folders(clothing, name)
        features = dubio.train(labels.train, tune=False).embed(labels.train.path.tolist())
        measure = partial(
            _labelling, normalize(features - features.mean(0)), labels.truth[labels.train.path].to_numpy()
        )
        for seed in range(_SEEDS):
            cells.fill({"labels": name, "seed": seed}, partial(measure, seed))
    print(cells.table(["labels"], dict.fromkeys(["none", "random", "margin", "dubio"], ".1%")))


def _labelling(features: Array, true: Array, seed: int) -> Iterator[dict[str, object]]:
    """Label 100 more images in each order, and score logistic regression on a part of the training images."""
    first, scored, pool = np.split(
        np.random.default_rng(seed).permutation(len(true)), [_LABELLED_FIRST, len(true) // 3]
    )

    def fitted(rows: Array) -> LogisticRegression:
        return LogisticRegression(C=100, max_iter=300).fit(features[rows], true[rows])

    probabilities = fitted(first).predict_proba(features[pool])
    orders = {
        "none": pool[:0],
        "random": pool,
        "margin": pool[np.argsort(margins(probabilities))],
        "dubio": pool[labelling_order(probabilities, features[pool], _LABELLED_NEXT)],
    }
    yield {
        name: fitted(np.append(first, order[:_LABELLED_NEXT])).score(features[scored], true[scored])
        for name, order in orders.items()
    }


if __name__ == "__main__":
    cyclopts.run(main)
