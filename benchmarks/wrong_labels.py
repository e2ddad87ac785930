"""The default way of training against its peers, on labels that are partly wrong, scored against the true ones."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cyclopts
import label_sets
from cells import SEEDS, Cells
from label_sets import LabelSet
from peers import score_peers

import dubio

_CHECKED_IMAGES = 1_000
_SCORES = {"accuracy": ".1%", "ece": ".3f", "flagged": ".1%", "f1": ".3f", "answered": ".1%"}
_SCORES |= {"error_when_answered": ".1%"}
_ESTIMATES = {"wrong": ".1%", "estimated_wrong": ".1%", "accuracy": ".1%", "estimated_accuracy": ".1%"}
_ESTIMATES |= {"candidate_coverage": ".1%", "mean_candidates": ".2f", "unfamiliar": ".1%", "mean_views": ".2f"}


def main(*, clothing: Path | None = None, cifar: Path | None = None, whole_cifar: Path | None = None) -> None:
    """Measure the missing cells for the data given, then print all results.

    Args:
        clothing: The clothing folder.
        cifar: The CIFAR folder, of which 10,000 training and 4,000 test images are used at 112 pixels.
        whole_cifar: The same folder, for one run on all 60,000 images at 224 pixels, with the backbone in int8.
    """
    cells = Cells("wrong_labels")
    for seed in SEEDS:
        for name in ("clean", "uniform20", "similar40") if clothing else ():
            _fill(cells, f"clothing {name}", label_sets.clothing(clothing, name), seed)
        for name in ("aggregate", "worst", "asymmetric40") if cifar else ():
            _fill(cells, f"CIFAR {name}", label_sets.cifar(cifar, name, 10_000, 4_000, 112, seed), seed)
    if whole_cifar:
        whole = label_sets.cifar(whole_cifar, "worst", 50_000, 10_000, 224, 0)
        whole = replace(whole, options=whole.options | {"device": "cpu-int8"})
        _fill(cells, "whole CIFAR worst", whole, 0, methods=("uanll",))
        cells.fill({"labels": "whole CIFAR worst", "seed": 0, "run": "certified"}, partial(_score_certified, whole, 0))
    print(*(cells.table(["labels", "pipeline"], columns) for columns in (_SCORES, _ESTIMATES)), sep="\n\n")


def _fill(cells: Cells, name: str, labels: LabelSet, seed: int, methods: tuple[str, ...] = ("uanll", "ce")) -> None:
    for method in methods:
        cells.fill({"labels": name, "seed": seed, "run": method}, partial(_score_dubio, labels, method, seed))
    cells.fill({"labels": name, "seed": seed, "run": "peers"}, partial(score_peers, labels, seed))


def _score_dubio(labels: LabelSet, method: str, seed: int) -> list[dict[str, object]]:
    model = dubio.train(labels.train, method=method, seed=seed, **labels.options)
    issues = model.label_issues()
    record = {
        "pipeline": "dubio" if method == "uanll" else f"dubio --method {method}",
        **model.evaluate(labels.test),
        **labels.flag_scores(issues.path[issues.flagged]),
        "estimated_wrong": issues.score.mean(),
        "estimated_accuracy": model._run.estimate.accuracy.estimate,
    }
    return [record]


def _score_certified(labels: LabelSet, seed: int) -> list[dict[str, object]]:
    """Some test images stand in for a sample with checked labels, and only the others are scored."""
    checked = labels.test.sample(_CHECKED_IMAGES, random_state=seed)
    model = dubio.train(labels.train, seed=seed, **labels.options)
    model.calibrate(checked)
    return [{"pipeline": "dubio, then calibrate", **model.evaluate(labels.test.drop(checked.index))}]


if __name__ == "__main__":
    cyclopts.run(main)
