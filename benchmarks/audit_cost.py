"""What the audit adds to a first `train`. Times are of the CPU."""

import multiprocessing
import os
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
from cells import Cells

import dubio

# All that runs only for the audit. An image's statistics are taken in the threads that check the images.
_PARTS = {
    "dubio._data.images.stats_of": time.thread_time,
    "dubio._data.images.camera_of": time.thread_time,
    "dubio._run.auditing.audit_images": time.process_time,
    "dubio._run.auditing.unrelated_pictures": time.process_time,
    "dubio._run.fitting.with_weak_slices": time.process_time,
    "dubio._commands.train.with_findings": time.process_time,
    "dubio._audit.training_index.TrainingIndex.tensors": time.process_time,
}


def main(*, clothing: Path | None = None) -> None:
    """Measure it if the data is given and no result is kept, then print the result."""
    cells = Cells("audit_cost")
    if clothing:
        cells.fill({"command": "train, 2,021 photos"}, partial(_apart, clothing))
    print(
        cells.table(
            ["command"], dict.fromkeys(["seconds", "image stats", "rest of the audit"], ".1f") | {"added": ".1%"}
        )
    )


def _apart(clothing: Path) -> list[dict[str, float]]:
    """In a new process, with an empty cache."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, DUBIO_CACHE=f"{folder}/cache"):  # noqa: SIM117
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return [pool.submit(_train, Path(folder), clothing).result()]


def _train(folder: Path, clothing: Path) -> dict[str, float]:
    with _timed() as record:
        dubio.train(clothing / "uniform20.csv", out=folder / "run")
    return record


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
    seconds = time.process_time() - start
    record |= dict(spent) | {"seconds": seconds, "added": spent.total() / (seconds - spent.total())}


if __name__ == "__main__":
    cyclopts.run(main)
