"""Training from scratch on real images. One seed each, as it is slow on a CPU."""

from functools import partial
from pathlib import Path

import cyclopts
import label_sets
from cells import Cells
from label_sets import LabelSet

import dubio

_SMALL, _PLAIN = {"model": "cnn9-small", "epochs": 12}, {"method": "ce", "noise_model": False}
_CIFAR = {
    "cnn9-small, 12 epochs, 15,000 CIFAR worst": ("worst", 15_000, _SMALL),
    "cnn9-small, 12 epochs, 15,000 CIFAR worst, plain cross-entropy": ("worst", 15_000, _SMALL | _PLAIN),
    "cnn9, 10 epochs, 5,000 CIFAR clean": ("clean", 5_000, {"model": "cnn9", "epochs": 10}),
}
_CIFAR_TEST_IMAGES = 2_000
_SCORES = {"accuracy": ".1%", "ece": ".3f", "flagged": ".1%", "f1": ".3f", "answered": ".1%"}
_SCORES |= {"error_when_answered": ".1%", "mean_views": ".1f"}


def main(*, cifar: Path | None = None, runs: Path = Path("runs/whole-network")) -> None:
    """Measure the missing cells for the data given, then print all results. Training resumes from `runs`."""
    cells = Cells("whole_network")
    for task, (labels, images, options) in _CIFAR.items() if cifar else ():
        label_set = label_sets.cifar(cifar, labels, images, _CIFAR_TEST_IMAGES, 32, 0)
        cells.fill({"task": task}, partial(_score, label_set, runs / task, options))
    print(cells.table(["task"], _SCORES))


def _score(labels: LabelSet, out: Path, options: dict[str, object]) -> list[dict[str, object]]:
    model = dubio.train(labels.train, out=out, resume=True, mixed_precision=True, **options)
    issues = model.label_issues()
    return [model.evaluate(labels.test) | labels.flag_scores(issues.path[issues.flagged])]


if __name__ == "__main__":
    cyclopts.run(main)
