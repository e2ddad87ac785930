"""Time and peak memory of the commands as the images grow in number and in classes. Run nothing beside it."""

import tempfile
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
from cells import Cells
from PIL import Image
from processes import DUBIO, timed

from dubio._noise.synthetic import symmetric_noise

_MODEL = ("--model", "resnet18.a1_in1k", "--image-size", "32")
# Images, classes and the side of each file.
_SIZES = ((10_000, 10, 32), (10_000, 200, 32), (20_000, 2000, 32))


def main(*, measure: bool = False) -> None:
    """Measure the missing cells if asked, then print all results."""
    cells = Cells("scale")
    for images, classes, side in _SIZES if measure else ():
        name = f"{images:,} images of {side} px, {classes} classes"
        cells.fill({"data": name}, partial(_measure, images, classes, side))
    print(cells.table(["data", "command"], {"seconds": ".0f", "peak_gb": ".2f", "accuracy": ".1%"}))


def _measure(images: int, classes: int, side: int) -> list[dict[str, object]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = _write_images(folder, images, classes, side)
        table.assign(label=symmetric_noise(table.label.to_numpy(), classes, 0.2, seed=0)).to_csv(
            folder / "labels.csv", index=False
        )
        trained = _run(folder, "train", "labels.csv", "--out", "run", *_MODEL)
        predicted = _run(folder, "predict", "run", "labels.csv", "--out", "predictions.csv")
        accuracy = (pd.read_csv(folder / "predictions.csv").label == table.label).mean()
    return [trained, predicted | {"accuracy": accuracy}]


def _write_images(folder: Path, images: int, classes: int, side: int) -> pd.DataFrame:
    """Each class is a pattern of 4 × 4 colours, and each image that pattern with noise. Gives their true labels."""
    random = np.random.default_rng(0)
    patterns, labels = random.uniform(0, 255, (classes, 4, 4, 3)), np.arange(images) % classes
    for index, label in enumerate(labels):
        pixels = random.normal(patterns[label], 30).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR).save(folder / f"{index}.jpg")
    return pd.DataFrame({"path": [f"{index}.jpg" for index in range(images)], "label": labels})


def _run(folder: Path, *arguments: str) -> dict[str, object]:
    """In a new process, with an empty feature cache."""
    with tempfile.TemporaryDirectory() as cache:
        return {"command": arguments[0]} | timed([*DUBIO, *arguments], {"DUBIO_CACHE": cache}, folder)


if __name__ == "__main__":
    cyclopts.run(main)
