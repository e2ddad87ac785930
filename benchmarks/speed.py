"""The time that dubio takes, side by side with what people write today. Run nothing beside it."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cyclopts
import label_sets
import numpy as np
import pandas as pd
import plain_loops
from cells import Cells
from PIL import Image

import dubio
from dubio._settings import TrainSettings

# Many views of every image would take an hour. So: the least sure images by one view, and some of the rest at random.
_SAMPLES = {"50 crops": (plain_loops.fifty_crops, 84, 16), "ttach": (plain_loops.flips_and_five_crops, 168, 32)}
_CORRECTED, _PHOTOS = 100, 64
_COLUMNS = {"seconds": ".1f", "ratio": ".2f", "accuracy": ".1%", "views": ".2f", "peak_gb": ".2f"}
_COLUMNS |= {"mended": ".0f", "spoilt": ".0f"}  # answers in the sample, against those from one view
Record = dict[str, Any]


def main(*, clothing: Path | None = None, runs: Path = Path("runs/speed"), model: str = TrainSettings.model) -> None:
    """Measure the missing groups if the data are given, then print all results. The runs are left in `runs`."""
    cells = Cells("speed")
    if clothing:
        runs, noisy = runs.absolute(), label_sets.class_folders(clothing, "uniform20")
        os.environ["DUBIO_CACHE"] = str(runs / "cache")
        cells.fill({"work": "train"}, lambda: _with_ratios(_training(noisy.train, runs, model)))
        run, test = runs / "clean", noisy.test
        dubio.train(clothing / "train", out=run, model=model, resume=True)
        cells.fill({"work": "first answer"}, lambda: _with_ratios(_first_answers(run, test.path[0])))
        cells.fill({"work": "large photos"}, lambda: _with_ratios(_large_photos(run, test)))
        cells.fill({"work": "predict"}, lambda: _with_ratios(_predicting(run, test)))
    print(cells.table(["work", "way"], _COLUMNS))


def _with_ratios(records: Iterator[Record]) -> list[Record]:
    """Of each time to the first."""
    measured = list(records)
    return [record | {"ratio": record["seconds"] / measured[0]["seconds"]} for record in measured]


def _training(table: pd.DataFrame, runs: Path, model: str) -> Iterator[Record]:
    _command("cache", "--clear")
    peer = partial(plain_loops.train_with_cleanlab, model, table.path.tolist(), pd.factorize(table.label)[0])
    yield _timed("features, logistic regression and cleanlab", peer)[0]
    yield _timed("dubio, empty cache", partial(_train, table, runs / "noisy", model, None))[0]
    issues = dubio.load(runs / "noisy").label_issues()[:_CORRECTED]
    corrections = pd.DataFrame({"path": issues.path, "label": issues.suggested})
    yield _timed("dubio, with corrections", partial(_train, table, runs / "corrected", model, corrections))[0]


def _train(table: pd.DataFrame, out: Path, model: str, corrections: pd.DataFrame | None) -> None:
    dubio.train(table, out=out, model=model, corrections=corrections, overwrite=True)


def _first_answers(run: Path, image: str) -> Iterator[Record]:
    """From the start of the process to its end."""
    for file in Path(os.environ["DUBIO_CACHE"]).glob("int8-*"):
        file.unlink()
    for way, device in {"cpu": "cpu", "cpu-int8, the first time": "cpu-int8", "cpu-int8": "cpu-int8"}.items():
        start = time.perf_counter()
        _command("predict", run, image, "--device", device)
        yield {"way": way, "seconds": time.perf_counter() - start}


def _large_photos(run: Path, test: pd.DataFrame) -> Iterator[Record]:
    """Enlarged and given a camera's grain, so that a file is as hard to decode as a real one."""
    small, random = test.path.sample(_PHOTOS, random_state=0).tolist(), np.random.default_rng(0)
    grain = random.normal(0, 5, (4000, 3000, 1)).astype(np.int16)
    with tempfile.TemporaryDirectory() as folder:
        large = [f"{folder}/{index}.jpg" for index in range(_PHOTOS)]
        for source, target in zip(small, large, strict=True):
            pixels = np.asarray(Image.open(source).convert("RGB").resize((3000, 4000))) + grain
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(target, quality=92)
        megabytes = np.mean([Path(file).stat().st_size for file in large]) / 1e6
        for way, paths in {"256 px": small, f"12 megapixels, {megabytes:.1f} MB": large}.items():
            yield _timed(way, partial(_dubio, paths), run)[0]


def _predicting(run: Path, test: pd.DataFrame) -> Iterator[Record]:
    for way, device in {"dubio": "cpu", "dubio --device cpu-int8": "cpu-int8"}.items():
        record, rows = _timed(way, partial(_dubio, test.path.tolist()), run, device)
        yield record | {"accuracy": (rows.label == test.label).mean(), "views": rows.views.mean()}
    classes = np.array(dubio.load(run).classes)
    record, chances = _timed("one view", partial(_loop, plain_loops.one_view, test.path.tolist()), run)
    right, order = classes[chances.argmax(1)] == test.label.to_numpy(), chances.max(1).argsort()
    yield record | {"accuracy": right.mean(), "views": 1}
    for way, (loop, unsure, others) in _SAMPLES.items():
        sample = np.append(order[:unsure], np.random.default_rng(0).permutation(order[unsure:])[:others])
        record, chances = _timed(way, partial(_loop, loop, test.path[sample].tolist()), run)
        gains = (classes[chances.argmax(1)] == test.label.to_numpy()[sample]).astype(int) - right[sample]
        counts = {"mended": int(np.sum(gains > 0)), "spoilt": int(np.sum(gains < 0))}
        counts["changed_among_others"] = int(np.count_nonzero(gains[unsure:]))
        yield record | counts | {"seconds": record["seconds"] * len(test) / len(sample)}


def _dubio(paths: list[str], model: dubio.Model) -> pd.DataFrame:
    return model.predict(paths)


def _loop(loop: Callable[..., np.ndarray], paths: list[str], model: dubio.Model) -> np.ndarray:
    return loop(plain_loops.Probabilities(model._run), paths)


def _timed(way: str, work: Callable[..., Any], run: Path | None = None, device: str = "cpu") -> tuple[Record, Any]:
    """In a new process. The clock starts once torch, and the run if there is one, have been loaded."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        record, result = process.submit(_measure, work, run, device).result()
    print(way, record, file=sys.stderr)
    return {"way": way} | record, result


def _measure(work: Callable[..., Any], run: Path | None, device: str) -> tuple[Record, Any]:
    models = [] if run is None else [dubio.load(run, device=device)]
    start = time.perf_counter()
    result = work(*models)
    seconds = time.perf_counter() - start
    # Linux only. `getrusage` would count the parent's memory too.
    kibibytes = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return {"seconds": seconds, "peak_gb": 1024 * kibibytes / 1e9}, result


def _command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "dubio", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    cyclopts.run(main)
