"""The time that dubio takes, side by side with what people write today. Run nothing beside it."""

import multiprocessing
import os
import shutil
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
from cells import Cells
from PIL import Image
from processes import DUBIO, timed

import dubio

_CORRECTED, _PHOTOS, _REPEATS = 100, 64, 3
_COLUMNS = {"seconds": ".2f", "ratio": ".3f", "accuracy": ".1%", "peak_gb": ".2f"}
_WORKS = ("train", "train again", "check", "first answer", "predict", "large photos", "demo")
Record = dict[str, Any]


def main(
    *,
    clothing: Path | None = None,
    works: tuple[str, ...] = _WORKS,
    earlier: Path | None = None,
    image_size: int = 224,
    runs: Path = Path("runs/speed"),
) -> None:
    """Measure the missing groups if the data are given, then print all results. Each ratio is to its group's first row.

    Args:
        clothing: The data.
        works: Measure only these groups.
        earlier: The src folder of release 0.2.0, to compare training with.
        image_size: The side of the network's input, in the groups that train.
        runs: Where the runs and the cache are kept.
    """
    cells = Cells("speed")
    if clothing:
        runs, noisy = runs.absolute(), label_sets.class_folders(clothing, "uniform20")
        runs.mkdir(parents=True, exist_ok=True)
        noisy.train.to_csv(table := runs / "labels.csv", index=False)
        os.environ["DUBIO_CACHE"] = str(runs / "cache")
        groups = {
            "train": partial(_training, table, runs, earlier, image_size),
            "train again": partial(_training_again, table, runs, earlier, image_size),
            "check": partial(_checks, runs),
            "first answer": partial(_first_answers, runs / "run", noisy.test.path[0]),
            "predict": partial(_predicting, clothing / "train", runs, noisy.test),
            "large photos": partial(_large_photos, runs / "run", noisy.test),
            "demo": partial(_demo, runs / "demo"),
        }
        for work in works:
            cells.fill({"work": work, "image_size": image_size}, partial(_with_ratios, groups[work]))
    print(cells.table(["work", "image_size", "way"], _COLUMNS))


def _with_ratios(measure: Callable[[], Iterator[Record]]) -> list[Record]:
    records = list(measure())
    first = np.mean([record["seconds"] for record in records if record["way"] == records[0]["way"]])
    return [record | {"ratio": record["seconds"] / first} for record in records]


def _releases(runs: Path, earlier: Path | None) -> dict[str, dict[str, str]]:
    """The environment of each. Their caches are apart, as a release deletes the files of the one before."""
    before = {"PYTHONPATH": str(earlier), "DUBIO_CACHE": str(runs / "earlier cache")}
    return ({"dubio 0.2.0": before} if earlier else {}) | {"dubio": {"DUBIO_CACHE": str(runs / "cache")}}


def _run_of(way: str, runs: Path) -> Path:
    return runs / ("run" if way == "dubio" else way)


def _training(table: Path, runs: Path, earlier: Path | None, size: int) -> Iterator[Record]:
    """The photos are too small for the trial of tiles at the default size, so it is left out at any other too."""
    peer = [sys.executable, Path(__file__).with_name("plain_loops.py"), table, size]
    yield {"way": "features, logistic regression and cleanlab"} | timed(peer)
    for way, environment in _releases(runs, earlier).items():
        for folder in (environment["DUBIO_CACHE"], _run_of(way, runs)):
            shutil.rmtree(folder, ignore_errors=True)
        train = [*DUBIO, "train", table, "--out", _run_of(way, runs), "--image-size", size, "--tiles", 1]
        yield {"way": way} | timed(train, environment)


def _training_again(table: Path, runs: Path, earlier: Path | None, size: int) -> Iterator[Record]:
    issues = dubio.load(runs / "run").label_issues()[:_CORRECTED]
    pd.DataFrame({"path": issues.path, "label": issues.suggested}).to_csv(runs / "corrections.csv", index=False)
    again = ["--image-size", size, "--tiles", 1, "--overwrite", "--corrections", runs / "corrections.csv"]
    for way, environment in _releases(runs, earlier).items():
        for _ in range(_REPEATS):
            yield {"way": way} | timed([*DUBIO, "train", table, "--out", _run_of(way, runs), *again], environment)
    for _ in range(_REPEATS):
        yield {"way": "dubio update"} | timed([*DUBIO, "update", runs / "run"])


def _checks(runs: Path) -> Iterator[Record]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        first, *later = process.submit(_checking, runs / "run").result()
    yield {"way": "model.check, the first after loading", "seconds": first}
    yield from ({"way": "model.check", "seconds": seconds} for seconds in later)


def _checking(run: Path) -> list[float]:
    model, seconds = dubio.load(run), []
    for _ in range(1 + _REPEATS):
        cards, start = model.next_checks(10), time.perf_counter()
        model.check(cards.path, cards.suggested)
        seconds.append(time.perf_counter() - start)
    return seconds


def _first_answers(run: Path, image: str) -> Iterator[Record]:
    ways = {
        "importing torch and the model's class": [sys.executable, "-c", "from transformers import Dinov2Model"],
        "dubio predict": [*DUBIO, "predict", run, image],
        "dubio predict --device cpu": [*DUBIO, "predict", run, image, "--device", "cpu"],
    }
    for way, command in ways.items():
        timed(command)  # This brings the files into memory.
        yield from ({"way": way} | timed(command) for _ in range(_REPEATS))


def _predicting(photos: Path, runs: Path, test: pd.DataFrame) -> Iterator[Record]:
    """Both use one run, which is trained on clean labels."""
    dubio.train(photos, out=runs / "clean", overwrite=True)
    for way, work in {"a plain float32 loop": _plain_loop, "dubio": _dubio}.items():
        seconds, labels = _in_new_process(work, runs / "clean", test.path.tolist())
        yield {"way": way, "seconds": seconds, "accuracy": np.mean(labels == test.label.to_numpy())}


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
            yield {"way": way, "seconds": _in_new_process(_dubio, run, paths)[0]}


def _demo(out: Path) -> Iterator[Record]:
    shutil.rmtree(out, ignore_errors=True)
    yield {"way": "idle"} | timed([*DUBIO, "demo", "--out", out])
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield {"way": "beside one busy process"} | timed([*DUBIO, "demo", "--out", out])
        finally:
            busy.kill()


def _dubio(run: Path) -> Callable[[list[str]], np.ndarray]:
    model = dubio.load(run)
    return lambda paths: model.predict(paths).label.to_numpy()


def _plain_loop(run: Path) -> Callable[[list[str]], np.ndarray]:
    import plain_loops

    model = dubio.load(run)
    return lambda paths: np.array(model.classes)[plain_loops.one_view(model._run, paths).argmax(1)]


def _in_new_process(set_up: Callable[[Path], Any], run: Path, paths: list[str]) -> tuple[float, np.ndarray]:
    """The clock starts once the run has been loaded. None of these images is in the cache."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, set_up, run, paths).result()


def _measure(set_up: Callable[[Path], Any], run: Path, paths: list[str]) -> tuple[float, np.ndarray]:
    predict, start = set_up(run), time.perf_counter()
    labels = predict(paths)
    return time.perf_counter() - start, labels


if __name__ == "__main__":
    cyclopts.run(main)
