"""The benchmarks' images and labels. docs/benchmarks/data.md describes the folders."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from dubio._noise.synthetic import asymmetric_noise, symmetric_noise

_PAIRS = {"truck": "automobile", "bird": "airplane", "deer": "horse", "cat": "dog"}
_TWO_WAY = _PAIRS | {b: a for a, b in _PAIRS.items()}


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


def inspection(folder: Path, rate: float, seed: int, group: str | None = None) -> LabelSet:
    """One table gives the true classes and the splits. That share of the training labels is made wrong at random."""
    table = pd.read_csv(folder / "labels.csv")
    table = table.assign(path=[str(folder / path) for path in table.path])
    clean, test = (table[table.split == split].filter(["path", "label", group]) for split in ("train", "test"))
    numbers, classes = pd.factorize(clean.label, sort=True)
    train = clean.assign(label=classes[symmetric_noise(numbers, len(classes), rate, seed)])
    return LabelSet(train, clean.set_index("path").label, test[["path", "label"]], {"group": group})


def cifar(folder: Path, labels: str, images: int, test_images: int, image_size: int, seed: int) -> LabelSet:
    """`labels` names a table, or the paper's noise and its rate, such as `two-way20`."""
    clean = _table(folder / "clean.csv")[:images]
    if labels.startswith("two-way"):
        train = _between_pairs(clean, _TWO_WAY, int(labels[-2:]) / 100, seed)
    else:
        train = _table(folder / f"{labels}.csv")[:images]
    test = _table(folder / "test.csv")[:test_images]
    return LabelSet(train, clean.set_index("path").label, test, {"image_size": image_size})


def _between_pairs(clean: pd.DataFrame, pairs: dict[str, str], rate: float, seed: int) -> pd.DataFrame:
    classes, numbers = np.unique(clean.label, return_inverse=True)
    number_of = {name: number for number, name in enumerate(classes)}
    mistakes = {number_of[true]: number_of[given] for true, given in pairs.items()}
    return clean.assign(label=classes[asymmetric_noise(numbers, mistakes, rate, seed)])


def _class_folders(folder: Path) -> pd.DataFrame:
    files = sorted(folder.glob("*/*.*"))
    return pd.DataFrame({"path": map(str, files), "label": [file.parent.name for file in files]})


def _table(file: Path) -> pd.DataFrame:
    table = pd.read_csv(file)
    return table.filter(["path", "label", "annotator"]).assign(path=[str(file.parent / path) for path in table.path])
