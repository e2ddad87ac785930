"""`dubio.train` with default options on real images: its flags, its estimates and its answers, beside its peers'."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal, get_args

import cyclopts
import label_sets
import numpy as np
import pandas as pd
from cells import SEEDS, Cells
from label_sets import LabelSet
from problems import CARDS, CHECKS, Problem, Record, average_precision, f1

Part = Literal["dubio", "checks", "slips", "ce", "cleanlab", "cleanlab-checks"]
_WEAK, _BINS, _SLIPS = "resnet18.a1_in1k", 15, 0.1
_SHARE, _SCORE = ".1%", ".3f"
_BEFORE, _AFTER = {"checks": "0"}, {"checks": str(CHECKS)}
# Each table's records, and its columns.
_TABLES = {
    "Flags": (
        _BEFORE,
        dict.fromkeys(["wrong", "wrong_estimate", "flagged", "cleanlab_flagged"], _SHARE)
        | dict.fromkeys(["f1", "cleanlab_f1", "average_precision", "cleanlab_average_precision"], _SCORE),
    ),
    "Accuracy": (
        _BEFORE,
        dict.fromkeys(["accuracy", "ce_accuracy", "regression_accuracy", "cleanlab_accuracy", "out_of_fold"], _SHARE)
        | {"accuracy_estimate": _SHARE, "ece": _SCORE, "cleanlab_ece": _SCORE},
    ),
    "Answers and sure mistakes": (
        _BEFORE,
        dict.fromkeys(["answered", "answerable", "error_when_answered", "sure", "sure_right"], _SHARE),
    ),
    "Votes": (
        _BEFORE | {"labels": "LabelMe votes"},
        dict.fromkeys(["labels_right", "majority", "dawid_skene"], _SHARE),
    ),
    "Labels right before checks": (_BEFORE, dict.fromkeys(["labels_right", "cleanlab_labels_right"], _SHARE)),
    "After 100 checks": (
        _AFTER,
        dict.fromkeys(["labels_right", "slips_labels_right", "cleanlab_labels_right"], _SHARE)
        | dict.fromkeys(["accuracy", "slips_accuracy", "cleanlab_accuracy", "wrong", "cleanlab_wrong"], _SHARE),
    ),
    "Answers after 100 checks": (_AFTER, dict.fromkeys(["answered", "answerable", "error_when_answered"], _SHARE)),
    **{
        f"Intervals after {checks} checks": (
            {"checks": str(checks)},
            {"wrong_width": _SHARE, "wrong_holds": ".0%", "accuracy_width": _SHARE, "accuracy_holds": ".0%"},
        )
        for checks in (30, CHECKS, 300)
    },
}


def main(
    *,
    data: Path | None = None,
    cifar: Path | None = None,
    rows: tuple[str, ...] = (),
    seeds: tuple[int, ...] = SEEDS,
    parts: tuple[Part, ...] = get_args(Part),
) -> None:
    """Measure the missing cells for the data given, then print all results.

    Args:
        data: The folder that holds clothing/, labelme/, fashion/, solar/, tiles/ and cifar100/.
        cifar: The CIFAR-10 folder.
        rows: Measure only the rows whose names end in one of these.
        seeds: Measure only these seeds.
        parts: Measure only these.
    """
    cells = Cells("scorecard")
    for seed in seeds:
        for name, labels in _rows(data, cifar, seed):
            if not rows or name.endswith(rows):
                _fill(cells, name, Problem(labels, seed), parts)
    for title, (where, columns) in _TABLES.items():
        print(title, cells.table(["labels"], columns, where), sep="\n\n", end="\n\n")


def _fill(cells: Cells, name: str, problem: Problem, parts: tuple[Part, ...]) -> None:
    peer, plain = cache(partial(_Peer, problem)), Problem(_given(problem.labels, method="ce"), problem.seed)
    measures = {
        "dubio": problem.before_checks,
        "checks": problem.after_checks,
        "slips": lambda: [
            _AFTER | {f"slips_{key}": record[key] for key in ("labels_right", "accuracy")}
            for record in problem.after_checks(_SLIPS)
        ],
        "ce": lambda: [_BEFORE | {"ce_accuracy": plain.model.evaluate(problem.labels.test)["accuracy"]}],
        "cleanlab": lambda: [peer().before_checks()],
        "cleanlab-checks": lambda: [peer().after_checks()],  # It comes last, as it changes the peer.
    }
    for part, measure in measures.items():
        if part in parts:
            cells.fill({"labels": name, "seed": problem.seed, "part": part}, measure)


def _given(labels: LabelSet, **options: object) -> LabelSet:
    return replace(labels, options=labels.options | options)


def _rows(data: Path | None, cifar: Path | None, seed: int) -> Iterator[tuple[str, LabelSet]]:
    if data:
        for folder, title, names in (
            ("clothing", "clothing", ("clean", "uniform20", "similar40", "longtail5")),
            ("labelme", "LabelMe", ("clean", "one-vote", "votes")),
            ("fashion", "fashion", ("clean", "one-vote", "majority")),
            ("cifar100", "cifar100", ("uniform8",)),
        ):
            yield from ((f"{title} {name}", label_sets.class_folders(data / folder, name)) for name in names)
        for name, rate in {"clean": 0, "uniform10": 0.1}.items():
            yield f"solar {name}", label_sets.inspection(data / "solar", rate, seed)
            yield f"tiles {name}", label_sets.inspection(data / "tiles", rate, seed, "tile")
    if cifar:
        for name in ("clean", "two-way20", "two-way40", "worst"):
            yield f"CIFAR {name}", label_sets.cifar(cifar, name, 3_000, 1_000, 224, seed)
        labels = label_sets.cifar(cifar, "clean", 3_000, 1_000, 32, seed)
        yield "CIFAR clean, resnet18 at 32 px", _given(labels, model=_WEAK, device="cpu")


class _Peer:
    """cleanlab on dubio's features, and on the majority of any votes."""

    def __init__(self, problem: Problem) -> None:
        import peers  # Only these parts need cleanlab and crowd-kit.

        self._problem, labels = problem, problem.labels
        counts = pd.crosstab(labels.train.path, labels.train.label)
        # Random amounts under one vote break ties.
        majority = (counts.to_numpy() + np.random.default_rng(problem.seed).random(counts.shape) / 2).argmax(1)
        features, self._test = (problem.model.embed(paths.tolist()) for paths in (counts.index, labels.test.path))
        self._true, self._test_true = map(counts.columns.get_indexer, (labels.truth[counts.index], labels.test.label))
        self._cleanlab, self._dawid_skene = peers.Cleanlab(features, majority, problem.seed), peers.dawid_skene

    def before_checks(self) -> Record:
        cleanlab, labels, wrong = self._cleanlab, self._problem.labels, self._cleanlab.labels != self._true
        if self._problem.has_votes:
            consensus = self._dawid_skene(labels.train)
            record = {"majority": 1 - wrong.mean(), "dawid_skene": np.mean(consensus == labels.truth[consensus.index])}
        else:
            record = {
                "cleanlab_flagged": cleanlab.flags().mean(),
                "cleanlab_f1": f1(cleanlab.flags(), wrong),
                "cleanlab_average_precision": average_precision(cleanlab.scores(), wrong),
            }
        plain = cleanlab.probabilities(self._test, cleaned=False).argmax(1)
        return _BEFORE | record | self._scores() | {"regression_accuracy": np.mean(plain == self._test_true)}

    def after_checks(self) -> Record:
        for _ in range(CHECKS // CARDS):
            self._cleanlab.check_worst(CARDS, self._true)
        return _AFTER | self._scores()

    def _scores(self) -> Record:
        cleaned = self._cleanlab.probabilities(self._test, cleaned=True)
        right = cleaned.argmax(1) == self._test_true
        gaps = np.bincount(np.ceil(_BINS * cleaned.max(1)).astype(int), cleaned.max(1) - right)
        return {
            "cleanlab_wrong": np.mean(self._cleanlab.labels != self._true),
            "cleanlab_labels_right": np.mean(self._cleanlab.suggestions() == self._true),
            "cleanlab_accuracy": right.mean(),
            "cleanlab_ece": np.abs(gaps).sum() / len(right),
        }


if __name__ == "__main__":
    cyclopts.run(main)
