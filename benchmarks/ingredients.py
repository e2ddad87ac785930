"""What each guard against memorising wrong labels adds when the whole network is trained.

The defaults are chosen from this, so it scores on CIFAR's last training images and never on its test images.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cyclopts
import label_sets
from cells import Cells
from label_sets import LabelSet

from dubio._data.dataset import read_dataset
from dubio._model import Model
from dubio._report.gallery import Gallery
from dubio._run.fitting import train_run
from dubio._settings import TrainSettings
from dubio._training.recipe import Ingredients

_SEEDS = (0, 1)
_SCORED_IMAGES = 3_000
_COMMON = TrainSettings(tune=False)
_TASKS = {
    "cnn9-small": (1_800, replace(_COMMON, model="cnn9-small", image_size=32)),
    "resnet18": (1_500, replace(_COMMON, model="resnet18.a1_in1k", finetune=True, image_size=64)),
}
_NONE = Ingredients(early_learning=0, agreement=0, weight_average=False)
_AVERAGED = replace(_NONE, weight_average=True)
_RECIPES = {
    "plain cross-entropy": ({"method": "ce", "noise_model": False}, _NONE),
    "UANLL, noise model": ({}, _NONE),
    "+ weight average": ({}, _AVERAGED),
    "+ weight average, agreement": ({}, replace(_AVERAGED, agreement=1)),
    "+ weight average, early learning": ({}, replace(_AVERAGED, early_learning=1)),
}


def main(*, cifar: Path | None = None, tasks: tuple[str, ...] = tuple(_TASKS), mixed_precision: bool = False) -> None:
    """Measure the missing cells if the CIFAR folder is given, then print all results."""
    cells = Cells("ingredients")
    for seed in _SEEDS if cifar else ():
        for task in tasks:
            images, settings = _TASKS[task]
            settings = replace(settings, seed=seed, mixed_precision=mixed_precision)
            labels = label_sets.cifar_without_test(cifar, "worst", images, _SCORED_IMAGES, seed)
            for recipe, (options, ingredients) in _RECIPES.items():
                measure = partial(_score, labels, replace(settings, **options), ingredients)
                cells.fill({"task": task, "recipe": recipe, "seed": seed}, measure)
    print(cells.table(["task", "recipe"], {"accuracy": ".1%", "ece": ".3f", "f1": ".3f"}))


def _score(labels: LabelSet, settings: TrainSettings, ingredients: Ingredients) -> list[dict[str, object]]:
    model = Model(train_run(read_dataset(labels.train), settings, ingredients)[0], Gallery(), None, settings.device)
    issues = model.label_issues()
    scores = model.evaluate(labels.test) | labels.flag_scores(issues.path[issues.flagged])
    return [scores | {"mixed_precision": settings.mixed_precision}]


if __name__ == "__main__":
    cyclopts.run(main)
