"""Scikit-learn's handwritten digits as image files, with some training labels made wrong."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits

from dubio._commands.train import destination
from dubio._data.tables import write_csv
from dubio._files import replacing_text, writing
from dubio._inference.hardware import check_device
from dubio._noise.synthetic import symmetric_noise
from dubio._processes import from_main

DEMO_OPTIONS: dict[str, Any] = {"image_size": 112, "flip": False, "tune": False}
_WRONG_SHARE = 0.2
_TEST_IMAGES = 300
_SIDE = 32
ROUNDS, CARDS_PER_ROUND = 5, 20


def prepare_demo(out: Path) -> tuple[Path, dict[str, str]]:
    """The folder of `train.csv`, `test.csv` and their images, and each training image's true class."""
    check_device()
    folder = out / "demo-digits"
    with destination(out, overwrite=folder.is_dir()):
        return folder, from_main(lambda: _write_digits(folder))


def _write_digits(folder: Path) -> dict[str, str]:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    paths = [f"{'test' if index < _TEST_IMAGES else 'train'}/{index:04d}.png" for index in range(len(order))]
    with writing(folder):
        for path, pixels in zip(paths, digits.images[order], strict=True):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            image = Image.fromarray((255 - pixels * 255 / 16).astype(np.uint8))
            image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC).save(folder / path)

    true = pd.DataFrame({"path": paths, "label": digits.target[order]})
    test, train = true[:_TEST_IMAGES], true[_TEST_IMAGES:]
    noisy = train.assign(label=symmetric_noise(train.label.to_numpy(), 10, _WRONG_SHARE, seed=1))
    for name, table in {"train.csv": noisy, "test.csv": test}.items():
        with replacing_text(folder / name) as file:
            write_csv(table, file)
    return dict(zip(train.path, map(str, train.label), strict=True))


def describe_flags(issues: pd.DataFrame, truth: dict[str, str]) -> str:
    wrong = set(issues.path[issues.given != issues.path.map(truth)])
    flagged = set(issues.path[issues.flagged])
    return (
        f"The demo made {len(wrong)} of {len(issues):,} labels wrong. dubio flagged {len(flagged & wrong)} of them, "
        f"and {len(flagged - wrong)} that were right."
    )


def describe_checks(issues: pd.DataFrame, truth: dict[str, str], estimate: float | None) -> str:
    fixed, left = (issues.given != issues.original).sum(), (issues.given != issues.path.map(truth)).mean()
    return (
        f"The demo then answered dubio's next {issues.checked.sum()} cards with the true classes, as a person would, "
        f"and fixed {fixed} labels.\ndubio estimates that {estimate or 0:.1%} are still wrong, and {left:.1%} are."
    )
