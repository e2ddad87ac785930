"""`dubio.train` with default options on real images: its flags, its estimates and its answers, beside its peers'."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import cyclopts
import label_sets
import numpy as np
import pandas as pd
from cells import SEEDS, Cells
from label_sets import LabelSet
from problems import Problem, Record, f1

_CHECKS, _BINS = 100, 15
_WEAK = "resnet18.a1_in1k"
_TABLES = {
    "Flags": {"wrong": ".1%", "flagged": ".1%", "f1": ".3f", "cleanlab_flagged": ".1%", "cleanlab_f1": ".3f"},
    "The share of wrong labels": {
        "wrong": ".1%",
        "estimate": ".1%",
        "low": ".1%",
        "high": ".1%",
        "holds": ".0%",
        "checked_estimate": ".1%",
        "checked_holds": ".0%",
        "checked_f1": ".3f",
    },
    "Accuracy": {
        "out_of_fold": ".1%",
        "estimated_accuracy": ".1%",
        "accuracy": ".1%",
        "regression_accuracy": ".1%",
        "cleanlab_accuracy": ".1%",
    },
    "Answers": {"ece": ".3f", "cleanlab_ece": ".3f", "answered": ".1%", "error_when_answered": ".1%"},
    "Votes": {"consensus": ".1%", "majority": ".1%", "dawid_skene": ".1%"},
}
Part = Literal["labels", "test", "peers", "checks"]


def main(
    *,
    data: Path | None = None,
    cifar: Path | None = None,
    rows: tuple[str, ...] = (),
    seeds: tuple[int, ...] = SEEDS,
    parts: tuple[Part, ...] = ("labels", "test", "peers", "checks"),
    whole_cifar: bool = False,
    earlier: bool = False,
) -> None:
    """Measure the missing cells for the data given, then print all results.

    Args:
        data: The folder that holds clothing/, labelme/ and cifar100/.
        cifar: The CIFAR-10 folder.
        rows: Measure only the rows whose names end in one of these.
        seeds: Measure only these seeds.
        parts: Measure only these. `labels` and `checks` need no features of the test images.
        whole_cifar: Also one run on all of CIFAR-10N's worst labels at 224 pixels.
        earlier: Print the results of version 0.2.0 instead.
    """
    cells = Cells("scorecard")
    for seed in seeds:
        for name, labels in _rows(data, cifar, whole_cifar, seed):
            if not rows or name.endswith(rows):
                _fill(cells, name, Problem(labels, seed), parts)
    for title, columns in _TABLES.items():
        table = (Cells("scorecard-0.2.0") if earlier else cells).table(["labels"], columns)
        print(title, table, sep="\n\n", end="\n\n")


def _fill(cells: Cells, name: str, problem: Problem, parts: tuple[Part, ...]) -> None:
    measures = {
        "labels": problem.label_scores,
        "test": problem.test_scores,
        "peers": partial(_score_peers, problem),
        "checks": partial(problem.scores_after_checks, _CHECKS),  # It comes last, as it changes the model.
    }
    for part, measure in measures.items():
        if part in parts:
            cells.fill({"labels": name, "seed": problem.seed, "part": part}, lambda measure=measure: [measure()])


def _rows(data: Path | None, cifar: Path | None, whole_cifar: bool, seed: int) -> Iterator[tuple[str, LabelSet]]:
    if data:
        for name in ("clean", "uniform20", "similar40", "longtail5"):
            yield f"clothing {name}", label_sets.class_folders(data / "clothing", name)
        longtail = label_sets.class_folders(data / "clothing", "longtail5")
        yield "clothing longtail5 at 112 px", replace(longtail, options={"image_size": 112})
        yield "cifar100 uniform8", (many := label_sets.class_folders(data / "cifar100", "uniform8"))
        yield "cifar100 uniform8, resnet18 at 64 px", replace(many, options={"model": _WEAK, "image_size": 64})
        for name in ("clean", "one-vote", "votes"):
            yield f"LabelMe {name}", label_sets.class_folders(data / "labelme", name)
    for name in ("clean", "aggregate", "random2", "worst", "asymmetric40") if cifar else ():
        yield f"CIFAR {name}", label_sets.cifar(cifar, name, 5_000 if name == "clean" else 10_000, 4_000, 112, seed)
    if cifar:
        clean = label_sets.cifar(cifar, "clean", 5_000, 4_000, 32, seed)
        yield "CIFAR clean, resnet18 at 32 px", replace(clean, options=clean.options | {"model": _WEAK})
    if whole_cifar and seed == 0:
        yield "CIFAR worst, all at 224 px", label_sets.cifar(cifar, "worst", 50_000, 10_000, 224, seed)


def _score_peers(problem: Problem) -> Record:
    import peers  # Only this part needs cleanlab and crowd-kit.

    train, test, truth = problem.labels.train, problem.labels.test, problem.labels.truth
    counts = pd.crosstab(train.path, train.label)
    # Random amounts under one vote break ties.
    majority = (counts.to_numpy() + np.random.default_rng(problem.seed).random(counts.shape) / 2).argmax(1)
    wrong = counts.columns[majority] != truth[counts.index].to_numpy()
    features, test_features = (problem.model.embed(paths.tolist()) for paths in (counts.index, test.path))
    flagged, plain, cleaned = peers.regression_and_cleanlab(features, majority, test_features, problem.seed)
    if problem.has_votes:
        consensus = peers.dawid_skene(train)
        record = {"majority": 1 - wrong.mean(), "dawid_skene": np.mean(consensus == truth[consensus.index])}
    else:
        record = {"cleanlab_flagged": flagged.mean(), "cleanlab_f1": f1(flagged, wrong)}
    plain_right, right = (counts.columns[each.argmax(1)] == test.label.to_numpy() for each in (plain, cleaned))
    gaps = np.bincount(np.ceil(_BINS * cleaned.max(1)).astype(int), cleaned.max(1) - right)
    return record | {
        "regression_accuracy": plain_right.mean(),
        "cleanlab_accuracy": right.mean(),
        "cleanlab_ece": np.abs(gaps).sum() / len(right),
    }


if __name__ == "__main__":
    cyclopts.run(main)
