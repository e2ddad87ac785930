"""What the audit adds to `train`, and how `dubio audit` grows with the number of images. Times are of the CPU."""

import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import cyclopts
import numpy as np
import pandas as pd
import planted
from cells import Cells
from PIL import Image, ImageOps

import dubio

# All that runs only for the audit. An image's statistics are taken in the threads that check the images.
_PARTS = {
    "dubio._data.images.stats_of": time.thread_time,
    "dubio._data.images.format_of": time.thread_time,
    "dubio._data.images.camera_of": time.thread_time,
    "dubio._run.auditing.audit_images": time.process_time,
    "dubio._run.auditing.unrelated_pictures": time.process_time,
    "dubio._run.fitting.with_weak_slices": time.process_time,
    "dubio._commands.train.with_findings": time.process_time,
    "dubio._audit.training_index.TrainingIndex.tensors": time.process_time,
}
_SIZES, _COPIES = (10_000, 100_000), 0.01


def main(*, clothing: Path | None = None, cifar: Path | None = None) -> None:
    """Measure the missing cells whose data is given, then print all results."""
    cells = Cells("audit_cost")
    if clothing:
        cells.fill({"command": "train, 2,021 photos"}, partial(_apart, _train, clothing))
    for count in _SIZES if cifar else ():
        cells.fill({"command": f"audit, {count:,} images"}, partial(_apart, _audit, cifar, count))
    columns = {
        "seconds": ".1f",
        "image stats": ".1f",
        "rest of the audit": ".1f",
        "peak_gb": ".2f",
        "copies found": ".1%",
    }
    print(cells.table(["command"], columns))


def _apart(measure: Callable[..., dict[str, float]], *arguments: object) -> list[dict[str, float]]:
    """In a new process, with an empty feature cache."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, DUBIO_CACHE=f"{folder}/cache"):  # noqa: SIM117
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return [pool.submit(measure, Path(folder), *arguments).result()]


def _train(folder: Path, clothing: Path) -> dict[str, float]:
    with _timed() as record:
        dubio.train(clothing / "uniform20.csv", out=folder / "run")
    return record


def _audit(folder: Path, cifar: Path, count: int) -> dict[str, float]:
    """CIFAR-10's training images and then their negatives, at the thumbnails' size, with some resized copies."""
    random, paths = np.random.default_rng(0), [cifar / path for path in pd.read_csv(cifar / "clean.csv").path]
    originals, images = round((1 - _COPIES) * count), []
    for number in range(count):
        source = number % originals
        image = Image.open(paths[source % len(paths)]).resize((96, 96), Image.Resampling.BICUBIC)
        image = ImageOps.invert(image) if source >= len(paths) else image
        (planted.resized(image, random) if number >= originals else image).save(
            file := io.BytesIO(), "JPEG", quality=90
        )
        images.append(file.getvalue())
    with _timed() as record:
        found = dubio.audit(images, out=folder / "audit", model="resnet18.a1_in1k", image_size=64)
    copies = found.path[found.issue == "near_duplicate"].astype(int)
    return record | {"copies found": (copies >= originals).sum() / (count - originals)}


@contextmanager
def _timed() -> Iterator[dict[str, float]]:
    spent, record, start = Counter(), {}, time.process_time()

    def timing(name: str, function: Callable[..., object]) -> Callable[..., object]:
        def timed(*arguments: object, **options: object) -> object:
            before, result = _PARTS[name](), function(*arguments, **options)
            taken = _PARTS[name]() - before
            spent["image stats" if "_data.images" in name else "rest of the audit"] += taken
            return result

        return timed

    with ExitStack() as stack:
        for name in _PARTS:
            stack.enter_context(patch(name, timing(name, resolve_name(name))))
        yield record
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    record |= spent | {"seconds": time.process_time() - start, "peak_gb": peak_bytes / 1e9}


if __name__ == "__main__":
    cyclopts.run(main)
