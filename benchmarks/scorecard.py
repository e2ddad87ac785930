"""The noise model and the head on real images, over stored features, so that a change is judged in minutes.

It uses the whole image alone, and is otherwise what `dubio train` does with default options.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cyclopts
import label_sets
import numpy as np
import pandas as pd
import peers
import torch
from cells import SEEDS, Cells
from label_sets import LabelSet
from scipy.stats import entropy

from dubio._arrays import Array
from dubio._data.dataset import read_dataset
from dubio._data.splits import assign_folds
from dubio._inference.devices import choose_runtime
from dubio._inference.features import FeatureExtractor
from dubio._models.pretrained import fetch_backbone
from dubio._noise.fit import fit_noise
from dubio._noise.issues import find_label_issues
from dubio._noise.labels import UNCHECKED, Labels
from dubio._selective.estimation import estimate_errors
from dubio._selective.metrics import expected_calibration_error
from dubio._settings import DEFAULT_BINS, DEFAULT_MAX_ERROR, TrainSettings
from dubio._training.probe import FOLDS, train_probe
from dubio._tta.voting import Answers

_CHECKS, _CORRECTED = 100, 250
_TABLES = {
    "Flags": {
        "wrong": ".1%",
        "flagged": ".1%",
        "f1": ".3f",
        "cleanlab_flagged": ".1%",
        "cleanlab_f1": ".3f",
        "half_reviewed_f1": ".3f",
    },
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
        "ce_out_of_fold": ".1%",
        "estimated_accuracy": ".1%",
        "accuracy": ".1%",
        "ce_accuracy": ".1%",
        "regression_accuracy": ".1%",
        "cleanlab_accuracy": ".1%",
    },
    "Answers": {"ece": ".3f", "cleanlab_ece": ".3f", "answered": ".1%", "error_when_answered": ".1%"},
    "Votes and corrections": {"consensus": ".1%", "majority": ".1%", "dawid_skene": ".1%", "corrected_f1": ".3f"},
}
Record = dict[str, object]


def main(
    *,
    data: Path | None = None,
    cifar: Path | None = None,
    features: Path = Path("runs/features"),
    rows: tuple[str, ...] = (),
    whole_cifar: bool = False,
) -> None:
    """Measure the missing cells for the data given, then print all results.

    Args:
        data: The folder that holds clothing/, labelme/ and cifar100/.
        cifar: The CIFAR-10 folder.
        features: Where features are stored. They are extracted on first use.
        rows: Measure only the rows whose names hold one of these words.
        whole_cifar: Also one run on all of CIFAR-10N's worst labels at 224 pixels, with the backbone in int8.
    """
    cells = Cells("scorecard")
    for seed in SEEDS:
        for name, labels in _rows(data, cifar, whole_cifar, seed):
            if not rows or any(word in name for word in rows):
                problem = partial(_Problem.of, labels, features / name.split()[0])
                for part, measure in {"dubio": _score, "ce": _score_cross_entropy, "peers": _score_peers}.items():
                    cells.fill({"labels": name, "seed": seed, "part": part}, lambda: [measure(problem(), seed, name)])  # noqa: B023
    for title, columns in _TABLES.items():
        print(title, cells.table(["labels"], columns), sep="\n\n", end="\n\n")


def _rows(data: Path | None, cifar: Path | None, whole_cifar: bool, seed: int) -> Iterator[tuple[str, LabelSet]]:
    if data:
        for name in ("clean", "uniform20", "similar40", "longtail5"):
            yield f"clothing {name}", label_sets.class_folders(data / "clothing", name)
        longtail = label_sets.class_folders(data / "clothing", "longtail5")
        yield "clothing longtail5 at 112 px", replace(longtail, options={"image_size": 112})
        yield "cifar100 uniform8", label_sets.class_folders(data / "cifar100", "uniform8")
        for name in ("clean", "one-vote", "votes"):
            yield f"LabelMe {name}", label_sets.class_folders(data / "labelme", name)
    for name in ("clean", "aggregate", "random2", "worst", "asymmetric40") if cifar else ():
        yield f"CIFAR {name}", label_sets.cifar(cifar, name, 5_000 if name == "clean" else 10_000, 4_000, 112, seed)
    if whole_cifar and seed == 0:
        whole = label_sets.cifar(cifar, "worst", 50_000, 10_000, 224, seed)
        yield "CIFAR worst, all at 224 px", replace(whole, options=whole.options | {"device": "cpu-int8"})


@dataclass(frozen=True)
class _Problem:
    features: Array
    labels: Labels
    true: Array  # for scoring, and for the scripted person who checks
    test_features: Array
    test_labels: Array

    @classmethod
    def of(cls, labels: LabelSet, store: Path) -> "_Problem":
        image, paths = pd.factorize(labels.train.path)
        classes = pd.Index(np.unique(labels.truth[paths]))
        test, single = labels.test[labels.test.label.isin(classes)], Labels.single(np.zeros(len(paths), int))
        annotator = pd.factorize(labels.train.get("annotator", pd.Series(0, labels.train.index)))[0]
        votes = replace(single, image=image, label=classes.get_indexer(labels.train.label), annotator=annotator)
        features = _stored_features([*paths, *test.path], TrainSettings(**labels.options), store)
        true, test_labels = classes.get_indexer(labels.truth[paths]), classes.get_indexer(test.label)
        return cls(features[: len(paths)], votes, true, features[len(paths) :], test_labels)

    @property
    def wrong(self) -> Array:
        return self.labels.label != self.true[self.labels.image]

    def logits(self, settings: TrainSettings) -> tuple[Array, Array]:
        """Out of fold, and for the test images."""
        classes = int(self.true.max()) + 1
        folds = assign_folds(self.labels.counts(classes).argmax(1), self.labels.groups, FOLDS, settings.seed)
        torch.manual_seed(settings.seed)
        head = train_probe(self.features, self.labels, folds, classes, settings).requires_grad_(False)
        own, test = (
            head(torch.from_numpy(each))[..., :classes].numpy() for each in (self.features, self.test_features)
        )
        return own[folds, np.arange(len(folds))], test.mean(0)

    def with_checks(self, images: Array) -> "_Problem":
        checked = np.where(np.isin(np.arange(len(self.true)), images), self.true, UNCHECKED)
        return replace(self, labels=replace(self.labels, checked=checked))


class _Verdict:
    def __init__(self, problem: _Problem, logits: Array) -> None:
        labels, noise = problem.labels, fit_noise(logits, problem.labels)
        self.evidence = noise.evidence(logits, labels)
        self.posterior = noise.posterior(logits, labels)
        open_ = labels.checked[labels.image] == UNCHECKED
        self.issues = find_label_issues(
            self.posterior, labels, labels.image, np.where(open_, labels.label, problem.true[labels.image])
        )
        self.share, left = noise.wrong_share(logits, labels), problem.wrong & open_
        self.f1, self.holds = _f1(self.issues.flagged, left), self.share.low <= left.mean() <= self.share.high
        self.with_those_found = self.share.estimate + (problem.wrong & ~open_).mean()


def _score(problem: _Problem, seed: int, name: str) -> Record:
    logits, test_logits = problem.logits(TrainSettings(seed=seed))
    verdict = _Verdict(problem, logits)
    calibration, issues, image = verdict.evidence.calibration(logits), verdict.issues, problem.labels.image
    probabilities, test = calibration.probabilities(logits), calibration.probabilities(test_logits)
    risk, _, accuracy = estimate_errors(logits, verdict.evidence, Answers(probabilities.argmax(1), probabilities))
    right, answered = test.argmax(1) == problem.test_labels, test.max(1) >= risk.threshold(DEFAULT_MAX_ERROR)
    # The checks are drawn in proportion to the entropy of each image's posterior.
    doubt = entropy(verdict.posterior, axis=1) + 1e-9
    drawn = np.random.default_rng(seed).choice(len(doubt), _CHECKS, replace=False, p=doubt / doubt.sum())
    checked = _Verdict(problem.with_checks(drawn), logits)
    worst_first = image[issues.worst_first()]
    record = {
        "wrong": problem.wrong.mean(),
        "flagged": issues.flagged.mean(),
        "f1": verdict.f1,
        **vars(verdict.share),
        "holds": float(verdict.holds),
        "checked_estimate": checked.with_those_found,
        "checked_holds": float(checked.holds),
        "checked_f1": _f1(np.where(np.isin(image, drawn), problem.wrong, checked.issues.flagged), problem.wrong),
        "out_of_fold": np.mean(probabilities.argmax(1) == problem.true),
        "estimated_accuracy": accuracy.estimate,
        "accuracy": right.mean(),
        "ece": expected_calibration_error(test.max(1), right, DEFAULT_BINS),
        "answered": answered.mean(),
        "error_when_answered": 1 - right[answered].mean() if answered.any() else None,
    }
    if len(image) > len(problem.true):
        record["consensus"] = np.mean(issues.suggested[np.unique(image, return_index=True)[1]] == problem.true)
    elif problem.wrong.any():
        record["half_reviewed_f1"] = _Verdict(problem.with_checks(worst_first[: problem.wrong.sum() // 2]), logits).f1
    if "uniform20" in name:
        corrected = problem.with_checks(worst_first[:_CORRECTED])
        record["corrected_f1"] = _Verdict(corrected, corrected.logits(TrainSettings(seed=seed))[0]).f1
    return record


def _score_cross_entropy(problem: _Problem, seed: int, _: str) -> Record:
    logits, test = problem.logits(TrainSettings(seed=seed, method="ce"))
    calibration = fit_noise(logits, problem.labels, with_range=False).calibration
    return {
        "ce_out_of_fold": np.mean(calibration.logits(logits).argmax(1) == problem.true),
        "ce_accuracy": np.mean(calibration.logits(test).argmax(1) == problem.test_labels),
    }


def _score_peers(problem: _Problem, seed: int, _: str) -> Record:
    labels, record = problem.labels, {}
    # Random amounts under one vote break ties.
    counts = labels.counts(problem.true.max() + 1)
    majority = (counts + np.random.default_rng(seed).random(counts.shape) / 2).argmax(1)
    flagged, plain, cleaned = peers.regression_and_cleanlab(problem.features, majority, problem.test_features, seed)
    if len(labels.image) > len(majority):
        record = {
            "majority": np.mean(majority == problem.true),
            "dawid_skene": np.mean(peers.dawid_skene(labels) == problem.true),
        }
    else:
        record = {"cleanlab_flagged": flagged.mean(), "cleanlab_f1": _f1(flagged, problem.wrong)}
    right = cleaned.argmax(1) == problem.test_labels
    return record | {
        "regression_accuracy": np.mean(plain.argmax(1) == problem.test_labels),
        "cleanlab_accuracy": right.mean(),
        "cleanlab_ece": expected_calibration_error(cleaned.max(1), right, DEFAULT_BINS),
    }


def _stored_features(paths: list[str], settings: TrainSettings, store: Path) -> Array:
    file = store.with_name(f"{store.name}-{settings.image_size or 224}-{settings.device}.npz")
    stored = dict(zip(*np.load(file).values(), strict=True)) if file.exists() else {}
    if missing := [path for path in paths if path not in stored]:
        extractor = FeatureExtractor(
            fetch_backbone(settings.model, settings.image_size), choose_runtime(settings.device), cached=True
        )
        images = read_dataset(missing, ["any"] * len(missing), classes=["any"]).images
        stored |= zip(missing, extractor.of(images)[:, 0], strict=True)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, list(stored), list(stored.values()))
    return np.array([stored[path] for path in paths])


def _f1(flagged: Array, wrong: Array) -> float | None:
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()) if wrong.any() else None


if __name__ == "__main__":
    cyclopts.run(main)
