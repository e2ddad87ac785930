"""How soon `dubio review` shows its first card, and the next one after a key, in Chromium.

PYTHONPATH=tests python benchmarks/live_review.py FOLDER

FOLDER keeps the generated images and their runs, which take some minutes to make the first time. A fifth of the labels
is wrong. The backbone is a cheap one, which changes neither the size of a run nor the work of a refit.
"""

import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cells import SEEDS, Cells
from generated import cheap_backbone, labelled_images
from processes import DUBIO

import dubio
from browsers import Reader, chromium

_SIZES, _CLASSES, _SIDE = (2_000, 20_000), 10, 256
_KEYS, _SECONDS_BETWEEN_KEYS = 50, 0.3
# A card has appeared when its photo is decoded and the browser draws its next frame.
_SHOWN = """const shown = async () => {
  await document.querySelector("#queue .photo img").decode();
  await new Promise(requestAnimationFrame);
};"""
_WATCH = """window.delays = [];
let pressed;
addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
new MutationObserver(async () => {
  const start = pressed;
  await shown();
  delays.push(performance.now() - start);
}).observe(document.querySelector("#queue .enlarged"), { childList: true });"""


def trained(folder: Path, images: int) -> Path:
    try:
        dubio.load(run := folder / f"run-{images}")
    except dubio.DubioError:
        rows = labelled_images(folder / "images", 0, images, _CLASSES, _SIDE)[["path", "label"]]
        dubio.train(rows, out=run, overwrite=True, model=cheap_backbone(folder / "backbone"), tiles=1)
    return run


def measure(reader: Reader, run: Path, seed: int) -> list[dict[str, object]]:
    """Each key is a check, so the model is loading or refitting for as long as they are pressed."""
    with tempfile.TemporaryDirectory(dir=run.parent) as scratch:
        copy = shutil.copytree(run, Path(scratch, "run"))
        os.sync()
        start, command = time.perf_counter(), [*DUBIO, "review", copy, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as server:
            try:
                reader.open(server.stdout.readline().split()[-1])
                reader.run(f"{_SHOWN} return shown()")
                first_card = time.perf_counter() - start
                reader.run(_SHOWN + _WATCH)
                for key in np.random.default_rng(seed).choice(["a", "k"], _KEYS):
                    reader.press(key)
                    time.sleep(_SECONDS_BETWEEN_KEYS)
                delays = reader.run("return delays")
                reader.browser.get("about:blank")
            finally:
                os.killpg(server.pid, signal.SIGKILL)
    assert len(delays) == _KEYS
    median, most = np.percentile(delays, [50, 95]).tolist()
    return [{"first card s": first_card, "median ms": median, "95% ms": most, "slowest ms": max(delays)}]


def main(folder: Path) -> None:
    logging.getLogger("dubio").setLevel(logging.WARNING)
    runs, cells = {images: trained(folder, images) for images in _SIZES}, Cells("live_review")
    reader = Reader(chromium(folder), folder)
    try:
        for images, run in runs.items():
            for seed in SEEDS:
                cells.fill({"images": f"{images:,}", "seed": seed}, lambda r=run, s=seed: measure(reader, r, s))
    finally:
        reader.browser.quit()
    print(cells.table(["images"], {"first card s": ".1f", "median ms": ".0f", "95% ms": ".0f", "slowest ms": ".0f"}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
