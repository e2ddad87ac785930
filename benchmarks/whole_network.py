"""Training a whole network with the default recipe and with plain cross-entropy, on the whole image alone.

The runs are as small as a CPU needs them to be. A fine-tuned network is scored even where dubio would keep the probe.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import cyclopts
import label_sets
from cells import SEEDS, Cells
from label_sets import LabelSet

import dubio
from dubio._torch.training import whole_network
from dubio._torch.training.recipe import Regularisers
from dubio._training.task import Task

_CIFAR_IMAGES, _CIFAR_TEST_IMAGES = 2_400, 3_000
_WAYS = {
    "from scratch": {"model": "cnn9-small"},
    "fine-tuned": {"model": "resnet18.a1_in1k", "finetune": True, "image_size": 64, "epochs": 3},
}
_UNGUARDED = "default without guards"
_RECIPES = {"plain cross-entropy": {"method": "ce", "noise_model": False}, "default": {}, _UNGUARDED: {}}
_SCORES = {"accuracy": ".1%", "ece": ".3f", "wrong": ".1%", "flagged": ".1%", "f1": ".2f"}
_PROBES: dict[tuple[int, int], object] = {}


def main(
    *,
    data: Path | None = None,
    cifar: Path | None = None,
    seeds: tuple[int, ...] = SEEDS,
    recipes: tuple[str, ...] = tuple(_RECIPES),
) -> None:
    """Measure the missing cells for the data given, then print all results."""
    cells = Cells("whole_network")
    for seed in seeds:
        for task, labels, options in _tasks(data, cifar):
            for recipe in recipes:
                if recipe != _UNGUARDED or options.get("finetune"):  # Only fine-tuning has guards.
                    measure = partial(_score, labels, recipe, options | {"seed": seed})
                    cells.fill({"task": task, "recipe": recipe, "seed": seed}, measure)
    print(cells.table(["task", "recipe"], _SCORES))


def _tasks(data: Path | None, cifar: Path | None) -> Iterator[tuple[str, LabelSet, dict[str, object]]]:
    for way, options in _WAYS.items():
        if cifar:
            worst = label_sets.cifar(cifar, "worst", _CIFAR_IMAGES, _CIFAR_TEST_IMAGES, 32, 0)
            yield f"{way}, CIFAR worst", worst, options
        if data:
            yield f"{way}, cifar100 uniform8", label_sets.class_folders(data / "cifar100", "uniform8"), options


def _score(labels: LabelSet, recipe: str, options: dict[str, object]) -> list[dict[str, object]]:
    unguarded = mock.patch.object(Regularisers, "default", return_value=Regularisers())
    with (
        mock.patch.multiple(whole_network, clearly_better=lambda *_: True, _patch_probe=_patch_probe),
        unguarded if recipe == _UNGUARDED else nullcontext(),
    ):
        model = dubio.train(labels.train, tune=False, mixed_precision=True, **options, **_RECIPES[recipe])
    scores, issues = model.evaluate(labels.test), model.label_issues()
    return [{"accuracy": scores["accuracy"], "ece": scores["ece"]} | labels.flag_scores(issues.path[issues.flagged])]


def _patch_probe(task: Task, fit: Callable[[Task], object] = whole_network._patch_probe) -> object:
    """It is the same for every recipe, and takes about as long as these short trainings."""
    if (key := (task.classes, task.settings.seed)) not in _PROBES:
        _PROBES[key] = fit(task)
    return _PROBES[key]


if __name__ == "__main__":
    cyclopts.run(main)
