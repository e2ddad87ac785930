"""The whole review loop, with a scripted reviewer who knows the truth, beside cleanlab's order.

Training sees no true label but those of the images that the reviewer has been shown.
"""

import json
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cyclopts
import label_sets
import numpy as np
import pandas as pd
import peers
from cells import SEEDS, Cells
from cleanlab.rank import get_label_quality_scores
from label_sets import LabelSet
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import dubio
from dubio._arrays import Array, margins
from dubio._data.reading import read_dataset
from dubio._data.sample import POSITION
from dubio._inference.features import FeatureExtractor
from dubio._inference.precision import fastest_network
from dubio._models.loading import load_backbone
from dubio._noise.queue import labelling_order
from dubio._settings import TrainSettings

_ROUNDS, _PER_ROUND = 3, {"uniform20": 150, "longtail5": 40}
_CHECKS_PER_TRY, _LABELLED_FIRST, _LABELLED_NEXT = 50, 100, 100
_LABELLING_SEEDS = 10
_BY_ROUND = ["labels", "order", "reviewed"]
_TABLES = {
    "Wrong labels left": (_BY_ROUND, dict.fromkeys(["wrong_left", "estimate", "low", "high"], ".0f")),
    "The model": (_BY_ROUND, dict.fromkeys(["accuracy", "answered", "error_when_answered", "in_mix"], ".1%")),
    "Certifying": (
        ["labels", "order"],
        {"checks": ".0f", "drawn": ".0f", "rate": ".1%", "certified_answered": ".1%", "certified_error": ".1%"},
    ),
    "Labelling": (["labels"], dict.fromkeys(["none", "random", "margin", "dubio"], ".1%")),
}
Record = dict[str, object]


def main(*, data: Path | None = None) -> None:
    """Print the tables.

    Args:
        data: The folder that holds clothing/. With it, the missing cells are measured first.
    """
    logging.getLogger("dubio").setLevel(logging.WARNING)
    cells = Cells("review_loop")
    for seed in SEEDS if data else ():
        for name, size in _PER_ROUND.items():
            labels = label_sets.class_folders(data / "clothing", name)
            orders = {
                "dubio": partial(dubio_rounds, spot_checks=True),
                "no spot checks": partial(dubio_rounds, spot_checks=False),
                "cleanlab": cleanlab_rounds,
            }
            for order, rounds in orders.items():
                cells.fill({"labels": name, "order": order, "seed": seed}, partial(rounds, labels, size, seed))
    for seed in range(_LABELLING_SEEDS) if data else ():
        for name in _PER_ROUND:
            labels = label_sets.class_folders(data / "clothing", name)
            cells.fill({"labels": name, "order": "labelling", "seed": seed}, partial(labelling, labels, seed))
    for title, (by, columns) in _TABLES.items():
        print(title, cells.table(by, columns), sep="\n\n", end="\n\n")


def dubio_rounds(labels: LabelSet, size: int, seed: int, spot_checks: bool) -> Iterator[Record]:
    """Each round reviews the report's first cards, and then the worst other labels if those run out."""
    checked: list[str] = []
    for round_number in range(_ROUNDS + 1):
        corrections = pd.DataFrame({"path": checked, "label": labels.truth[checked].to_numpy()}) if checked else None
        model = dubio.train(labels.train, corrections=corrections, tune=False, seed=seed)
        share, scores = model._run.label_quality.wrong_share, model.evaluate(labels.test)
        record = {
            **_progress(labels, checked),
            **{name: len(labels.train) * getattr(share, name) for name in ("estimate", "low", "high")},
            **{name: scores[name] for name in ("accuracy", "answered", "error_when_answered") if spot_checks},
        }
        if round_number == _ROUNDS and spot_checks:
            record |= _in_training_mix(model, labels) | _certified(model, labels.test)
        yield record
        rest = model.label_issues().query("not checked").path.tolist()
        cards = [card.path for card in model._gallery.cards] if spot_checks else []
        checked += list(dict.fromkeys(cards + rest))[:size]


def cleanlab_rounds(labels: LabelSet, size: int, seed: int) -> Iterator[Record]:
    """Its default label quality score, from logistic regression that is fitted again on each round's corrections."""
    features, paths, checked = _features(labels.train), labels.train.path, list[str]()
    for _ in range(_ROUNDS):
        yield _progress(labels, checked)
        given = np.unique(labels.train.label.mask(paths.isin(checked), paths.map(labels.truth)), return_inverse=True)[1]
        quality = get_label_quality_scores(given, peers._logistic_regression(features, given, seed)[1])
        checked += [path for path in paths.iloc[np.argsort(quality)] if path not in checked][:size]
    yield _progress(labels, checked)


def labelling(labels: LabelSet, seed: int) -> Iterator[Record]:
    """Label 100 more images in each order, and score logistic regression on a part of the training images."""
    features, true = _features(labels.train), labels.train.path.map(labels.truth).to_numpy()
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


def _in_training_mix(model: dubio.Model, labels: LabelSet) -> Record:
    """The error among the answers, if the test images' classes were as common as in training."""
    scores = pd.DataFrame({name: model.evaluate(rows) for name, rows in labels.test.groupby("label")}).T
    answers = labels.train.path.map(labels.truth).value_counts() * scores.answered
    return {"in_mix": (answers * scores.error_when_answered).sum() / answers.sum()}


def _certified(model: dubio.Model, test: pd.DataFrame) -> Record:
    """Check the sample of `dubio review` in order, trying to certify now and then. The undrawn images are the judge.

    If the images run out first, the record has the rate that they certify instead.
    """
    truth = test.set_index(test.path.map(lambda path: Path(path).absolute().as_posix())).label
    with tempfile.TemporaryDirectory() as scratch:
        model.review(truth.index.tolist(), out=(page := Path(scratch, "sample.html")), count=len(truth))
        embedded = re.search(r'<script id="data".*?>(.*?)</script>', page.read_text("utf-8"))[1]
    drawn = pd.DataFrame(json.loads(embedded)["sample"]["drawn"], columns=["path", "asked"])
    drawn["path"] = f"{Path(os.path.commonpath(truth.index.tolist())).as_posix()}/" + drawn.path
    drawn = drawn.assign(label=drawn.path.map(truth).where(drawn.asked, ""), **{POSITION: drawn.index + 1})
    for checks in range(_CHECKS_PER_TRY, drawn.asked.sum() + 1, _CHECKS_PER_TRY):
        sample = drawn[drawn.asked.cumsum() <= checks].drop(columns="asked")
        try:
            model.calibrate(sample)
        except dubio.DubioError as error:
            on_offer = re.search(r"certifies --max-error ([\d.]+) now", str(error))
            continue
        scores = model.evaluate(truth.drop(sample.path).reset_index())
        return {
            "checks": checks,
            "drawn": len(sample),
            "rate": scores["max_error"],
            "certified_answered": scores["answered"],
            "certified_error": scores["error_when_answered"],
        }
    return {"checks": checks, "drawn": len(sample), "rate": on_offer and float(on_offer[1])}


def _progress(labels: LabelSet, checked: list[str]) -> Record:
    wrong = labels.train.path[labels.train.label != labels.train.path.map(labels.truth)]
    return {"reviewed": str(len(checked)), "wrong_left": int((~wrong.isin(checked)).sum())}


def _features(table: pd.DataFrame) -> Array:
    """Those that dubio trains on."""
    settings, images = TrainSettings(), read_dataset(table).images
    network = fastest_network(load_backbone(settings.model, None), settings, images)
    features = FeatureExtractor(network, cached=True).of(images)[:, 0]
    return normalize(features - features.mean(0))


if __name__ == "__main__":
    cyclopts.run(main)
