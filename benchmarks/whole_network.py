"""Training a whole network with the default recipe and with plain cross-entropy, on the whole image alone.

The runs are as small as a CPU needs them to be. A fine-tuned network is scored even where dubio would keep the probe.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

import cyclopts
import label_sets
from cells import SEEDS, Cells
from label_sets import LabelSet

from dubio._data.dataset import Dataset
from dubio._data.reading import read_dataset
from dubio._inference.features import FeatureExtractor
from dubio._inference.precision import network_on
from dubio._models.loading import load_backbone
from dubio._run.fitting import train_run
from dubio._selective.metrics import expected_calibration_error
from dubio._settings import DEFAULT_BINS, TrainSettings
from dubio._torch.training import whole_network
from dubio._training.task import Regularisers, Task

_CIFAR_IMAGES, _CIFAR_TEST_IMAGES = 2_400, 3_000
_WAYS = {
    "from scratch": TrainSettings(model="cnn9-small"),
    "fine-tuned": TrainSettings(model="resnet18.a1_in1k", finetune=True, image_size=64, epochs=3),
}
_RECIPES = {
    "plain cross-entropy": ({"method": "ce", "noise_model": False}, None),
    "default": ({}, None),
    "default without guards": ({}, Regularisers()),
}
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
        for task, labels, settings in _tasks(data, cifar):
            for recipe in recipes:
                options, regularisers = _RECIPES[recipe]
                own = replace(settings, seed=seed, tune=False, mixed_precision=True, **options)
                if regularisers != Regularisers.default(own):  # Otherwise it is the default again.
                    cells.fill(
                        {"task": task, "recipe": recipe, "seed": seed}, partial(_score, labels, own, regularisers)
                    )
    print(cells.table(["task", "recipe"], _SCORES))


def _tasks(data: Path | None, cifar: Path | None) -> Iterator[tuple[str, LabelSet, TrainSettings]]:
    for way, settings in _WAYS.items():
        if cifar:
            worst = label_sets.cifar(cifar, "worst", _CIFAR_IMAGES, _CIFAR_TEST_IMAGES, 32, 0)
            yield f"{way}, CIFAR worst", worst, settings
        if data:
            yield f"{way}, cifar100 uniform8", label_sets.class_folders(data / "cifar100", "uniform8"), settings


def _score(labels: LabelSet, settings: TrainSettings, regularisers: Regularisers | None) -> list[dict[str, object]]:
    """A backbone that is handed over skips the audit and the trial of mirroring, which no recipe changes."""
    backbone = load_backbone(settings.model, settings.image_size, settings.seed)
    with mock.patch.multiple(whole_network, clearly_better=lambda *_: True, _patch_probe=_patch_probe):
        run = train_run(
            _read(tuple(labels.train.path), tuple(labels.train.label)), settings, regularisers, None, backbone
        )[0]
    test = _read(tuple(labels.test.path), tuple(labels.test.label)).images
    features = FeatureExtractor(network_on(run.backbone, "auto", mixed=True), cached=False).of(test)
    probabilities = run.calibration.probabilities(run.head.outputs(features).logits[:, 0])
    right = probabilities.argmax(1) == test.labels
    ece, issues = expected_calibration_error(probabilities.max(1), right, DEFAULT_BINS), run.label_issues()
    return [{"accuracy": right.mean(), "ece": ece} | labels.flag_scores(issues.path[issues.flagged])]


@cache
def _read(paths: tuple[str, ...], labels: tuple[str, ...]) -> Dataset:
    return read_dataset(list(paths), list(labels))


def _patch_probe(task: Task, fit: Callable[[Task], object] = whole_network._patch_probe) -> object:
    """It is the same for every recipe, and takes about as long as these short trainings."""
    if (key := (task.classes, task.settings.seed)) not in _PROBES:
        _PROBES[key] = fit(task)
    return _PROBES[key]


if __name__ == "__main__":
    cyclopts.run(main)
