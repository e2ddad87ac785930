"""The noise model and the head on real images, over stored features, so that a change is judged in minutes.

It uses the whole image alone, and is otherwise what `dubio train` does with default options.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cyclopts
import label_sets
import numpy as np
import peers
from cells import SEEDS, Cells
from label_sets import LabelSet
from problems import Problem, Verdict, f1
from scipy.stats import entropy

from dubio._noise.fit import fit_noise
from dubio._selective.estimation import estimate_errors
from dubio._selective.metrics import expected_calibration_error
from dubio._settings import DEFAULT_BINS, DEFAULT_MAX_ERROR, TrainSettings
from dubio._tta.voting import Answers

_CHECKS, _CORRECTED = 100, 250
_WEAK = "resnet18.a1_in1k"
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
                problem = partial(Problem.of, labels, features / name.split()[0])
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
        whole = label_sets.cifar(cifar, "worst", 50_000, 10_000, 224, seed)
        yield "CIFAR worst, all at 224 px", replace(whole, options=whole.options | {"device": "cpu-int8"})


def _score(problem: Problem, seed: int, name: str) -> Record:
    logits, test_logits = problem.logits(TrainSettings(seed=seed))
    verdict = Verdict(problem, logits)
    calibration, issues, image = verdict.evidence.calibration(logits), verdict.issues, problem.labels.image
    probabilities, test = calibration.probabilities(logits), calibration.probabilities(test_logits)
    risk, _, accuracy = estimate_errors(logits, verdict.evidence, Answers(probabilities.argmax(1), probabilities))
    right, answered = test.argmax(1) == problem.test_labels, test.max(1) >= risk.threshold(DEFAULT_MAX_ERROR)
    # The checks are drawn in proportion to the entropy of each image's posterior.
    doubt = entropy(verdict.posterior, axis=1) + 1e-9
    drawn = np.random.default_rng(seed).choice(len(doubt), _CHECKS, replace=False, p=doubt / doubt.sum())
    checked = Verdict(problem.with_checks(drawn), logits)
    worst_first = image[issues.worst_first()]
    record = {
        "wrong": problem.wrong.mean(),
        "flagged": issues.flagged.mean(),
        "f1": verdict.f1,
        **vars(verdict.share),
        "holds": float(verdict.holds),
        "checked_estimate": checked.with_those_found,
        "checked_holds": float(checked.holds),
        "checked_f1": f1(np.where(np.isin(image, drawn), problem.wrong, checked.issues.flagged), problem.wrong),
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
        record["half_reviewed_f1"] = Verdict(problem.with_checks(worst_first[: problem.wrong.sum() // 2]), logits).f1
    if "uniform20" in name:
        corrected = problem.with_checks(worst_first[:_CORRECTED])
        record["corrected_f1"] = Verdict(corrected, corrected.logits(TrainSettings(seed=seed))[0]).f1
    return record


def _score_cross_entropy(problem: Problem, seed: int, _: str) -> Record:
    logits, test = problem.logits(TrainSettings(seed=seed, method="ce"))
    calibration = fit_noise(logits, problem.labels, with_range=False).calibration
    return {
        "ce_out_of_fold": np.mean(calibration.logits(logits).argmax(1) == problem.true),
        "ce_accuracy": np.mean(calibration.logits(test).argmax(1) == problem.test_labels),
    }


def _score_peers(problem: Problem, seed: int, _: str) -> Record:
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
        record = {"cleanlab_flagged": flagged.mean(), "cleanlab_f1": f1(flagged, problem.wrong)}
    right = cleaned.argmax(1) == problem.test_labels
    return record | {
        "regression_accuracy": np.mean(plain.argmax(1) == problem.test_labels),
        "cleanlab_accuracy": right.mean(),
        "cleanlab_ece": expected_calibration_error(cleaned.max(1), right, DEFAULT_BINS),
    }


if __name__ == "__main__":
    cyclopts.run(main)
