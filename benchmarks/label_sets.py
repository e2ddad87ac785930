"""The benchmarks' images and labels. docs/benchmarks.md describes the folders."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from dubio._noise.synthetic import asymmetric_noise

_CIFAR_MISTAKES = {"truck": "automobile", "bird": "airplane", "deer": "horse", "cat": "dog", "dog": "cat"}


@dataclass(frozen=True)
class LabelSet:
    train: pd.DataFrame  # path, label and any annotator, and nothing that gives the truth away
    truth: pd.Series  # the true label of each training path; for scoring only
    test: pd.DataFrame
    options: dict[str, object] = field(default_factory=dict)

    def flag_scores(self, flagged_paths: pd.Series) -> dict[str, float | None]:
        flagged, wrong = self.train.path.isin(flagged_paths), self.train.label != self.train.path.map(self.truth)
        f1 = 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()) if wrong.any() else None
        return {"wrong": wrong.mean(), "flagged": flagged.mean(), "f1": f1}


def class_folders(folder: Path, labels: str) -> LabelSet:
    """The folders give the true classes, and a table beside them any other labels. `rare/` holds further classes."""
    clean, rare = _class_folders(folder / "train"), _class_folders(folder / "rare/train")
    train = clean if labels == "clean" else _table(folder / f"{labels}.csv")
    test = pd.concat([_class_folders(folder / "test"), _class_folders(folder / "rare/test")], ignore_index=True)
    return LabelSet(train, pd.concat([clean, rare]).set_index("path").label, test[test.label.isin(train.label)])


def cifar(folder: Path, labels: str, images: int, test_images: int, image_size: int, seed: int) -> LabelSet:
    clean = _table(folder / "clean.csv")[:images]
    train = _asymmetric(clean, seed) if labels == "asymmetric40" else _table(folder / f"{labels}.csv")[:images]
    test = _table(folder / "test.csv")[:test_images]
    return LabelSet(train, clean.set_index("path").label, test, {"image_size": image_size})


def _asymmetric(clean: pd.DataFrame, seed: int) -> pd.DataFrame:
    classes, numbers = np.unique(clean.label, return_inverse=True)
    number_of = {name: number for number, name in enumerate(classes)}
    mistakes = {number_of[true]: number_of[given] for true, given in _CIFAR_MISTAKES.items()}
    return clean.assign(label=classes[asymmetric_noise(numbers, mistakes, 0.4, seed)])


def _class_folders(folder: Path) -> pd.DataFrame:
    files = sorted(folder.glob("*/*.*"))
    return pd.DataFrame({"path": map(str, files), "label": [file.parent.name for file in files]})


def _table(file: Path) -> pd.DataFrame:
    table = pd.read_csv(file)
    return table.filter(["path", "label", "annotator"]).assign(path=[str(file.parent / path) for path in table.path])
