"""Whether UANLL's variance tells the noise model how hard an image is.

The noise model makes a mistake likelier on a hard image, and measures hardness by the logit margin. This puts the
probe's out-of-fold log-variance in its place, and beside it.
"""

from functools import partial
from pathlib import Path
from unittest import mock

import cyclopts
import label_sets
import numpy as np
from cells import SEEDS, Cells
from scipy.stats import spearmanr, zscore
from sklearn.metrics import roc_auc_score

import dubio
from dubio._arrays import Array, margins
from dubio._noise.constants import MOST_HARDNESS
from dubio._noise.fit import fit_noise
from dubio._noise.issues import find_label_issues
from dubio._noise.labels import Labels
from dubio._noise.likelihood import Observations

_FEATURES = {"model": "facebook/dinov2-base", "device": "cpu-int8"}
_SETS = (("labelme", "one-vote"), ("clothing", "similar40"))
_WEIGHTS = {"none": (0, 0), "margin": (1, 0), "variance": (0, 1), "both": (0.5, 0.5)}  # of the margin and the variance


def main(*, data: Path | None = None) -> None:
    """Measure the missing cells for the data given, then print all results."""
    cells = Cells("hardness")
    for folder, name in _SETS if data else ():
        labels = label_sets.class_folders(data / folder, name)
        for seed in SEEDS:
            cells.fill({"labels": f"{folder} {name}", "seed": seed}, partial(_score, labels, seed))
    print(cells.table(["labels", "hardness"], {"f1": ".3f", "auroc": ".3f", "correlation": ".2f"}))


def _score(labels: label_sets.LabelSet, seed: int) -> list[dict[str, object]]:
    model = dubio.train(labels.train, seed=seed, tune=False, flip=False, **_FEATURES)
    images, records = model._run.training_images, []
    paths, votes = np.array(images.names), Labels.single(images.issues.given)
    wrong = np.array(model.classes)[votes.label] != labels.truth[paths].to_numpy()
    outputs = model._run.head.rows(model.embed(images.names), images.folds)
    logits, variance = outputs[:, :-1], zscore(outputs[:, -1]).clip(-MOST_HARDNESS, MOST_HARDNESS)
    for name, weights in _WEIGHTS.items():
        with mock.patch.object(Observations, "hardness", _mixed_hardness(*weights, variance)):
            posterior = fit_noise(logits, votes).posterior(logits, votes)
        issues = find_label_issues(posterior, votes, votes.image, votes.label)
        f1 = labels.flag_scores(paths[issues.flagged])["f1"]
        records.append({"hardness": name, "f1": f1, "auroc": roc_auc_score(wrong, issues.score)})
    return [record | {"correlation": spearmanr(variance, -margins(logits)).statistic} for record in records]


def _mixed_hardness(of_margin: float, of_variance: float, variance: Array) -> property:
    """The fit looks at all the images, or at the checked ones, of which there are none here."""
    usual = Observations.hardness.func
    return property(lambda self: of_margin * usual(self) + of_variance * variance[: len(self.logits), np.newaxis])


if __name__ == "__main__":
    cyclopts.run(main)
