"""Whether UANLL's variance tells the noise model how hard an image is, over stored features.

The noise model makes a mistake likelier on a hard image, and measures hardness by the logit margin. This puts the
probe's out-of-fold log-variance in its place, and beside it.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import cyclopts
import label_sets
import numpy as np
from cells import SEEDS, Cells
from scipy.stats import spearmanr, zscore
from sklearn.metrics import roc_auc_score
from stored_features import Problem, Verdict

from dubio._arrays import Array, margins
from dubio._noise.constants import MOST_HARDNESS
from dubio._noise.likelihood import Observations
from dubio._settings import TrainSettings

_FEATURES = {"model": "facebook/dinov2-base", "device": "cpu-int8"}
_SETS = (("labelme", "one-vote"), ("clothing", "similar40"))
_WEIGHTS = {"none": (0, 0), "margin": (1, 0), "variance": (0, 1), "both": (0.5, 0.5)}  # of the margin and the variance


def main(*, data: Path | None = None, features: Path = Path("runs/features")) -> None:
    """Measure the missing cells for the data given, then print all results."""
    cells = Cells("hardness")
    for folder, name in _SETS if data else ():
        labels = replace(label_sets.class_folders(data / folder, name), options=_FEATURES)
        for seed in SEEDS:
            cells.fill({"labels": f"{folder} {name}", "seed": seed}, partial(_score, labels, features / folder, seed))
    print(cells.table(["labels", "hardness"], {"f1": ".3f", "auroc": ".3f", "correlation": ".2f"}))


def _score(labels: label_sets.LabelSet, store: Path, seed: int) -> list[dict[str, object]]:
    problem = Problem.of(labels, store)
    outputs = problem.outputs(TrainSettings(seed=seed))[0]
    logits, variance, records = outputs[:, :-1], zscore(outputs[:, -1]).clip(-MOST_HARDNESS, MOST_HARDNESS), []
    for name, weights in _WEIGHTS.items():
        with mock.patch.object(Observations, "hardness", _mixed_hardness(*weights, variance)):
            verdict = Verdict(problem, logits)
        auroc = roc_auc_score(problem.wrong, -verdict.posterior[problem.labels.image, problem.labels.label])
        records.append({"hardness": name, "f1": verdict.f1, "auroc": auroc})
    return [record | {"correlation": spearmanr(variance, -margins(logits)).statistic} for record in records]


def _mixed_hardness(of_margin: float, of_variance: float, variance: Array) -> property:
    """The fit looks at all the images, or at the checked ones, of which there are none here."""
    usual = Observations.hardness.func
    return property(lambda self: of_margin * usual(self) + of_variance * variance[: len(self.logits), np.newaxis])


if __name__ == "__main__":
    cyclopts.run(main)
