"""What `model.predict` costs for one image, as a service calls it, against the network's forward pass alone.

python benchmarks/one_image.py PHOTOS

PHOTOS holds class folders of JPEGs. The two are timed in turn, in the process's CPU time, so that load matters less.
"""

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from cells import SEEDS, Cells

import dubio
from dubio._data.images import load_image

_MODEL = "facebook/dinov2-small"
_TRAINED_ON, _TIMED, _WARM_UP = 1200, 60, 5


def measure(model: dubio.Model, files: list[Path]) -> list[dict[str, object]]:
    network, seconds = model._run.network("cpu"), []
    for file in files:
        content = file.read_bytes()
        pixels = (load_image(content, network.image_size).transpose(2, 0, 1)[None] / 255).astype(np.float32, "C")
        start = time.process_time()
        network(pixels, np.zeros(1), lambda prepared, _: prepared)
        middle = time.process_time()
        model.predict(content, views=1)
        seconds.append((middle - start, time.process_time() - middle))
    forward, predict = np.median(seconds[_WARM_UP:], axis=0)
    return [{"forward ms": 1000 * forward, "predict ms": 1000 * predict, "ratio": predict / forward}]


def main(photos: Path) -> None:
    logging.getLogger("dubio").setLevel(logging.WARNING)
    torch.set_num_threads(1)  # ONNX Runtime follows it. Threads that wait would count as CPU time.
    files, cells = sorted(photos.glob("*/*.jpg")), Cells("one_image")
    chosen = [files[index] for index in np.random.default_rng(0).permutation(len(files))[:_TRAINED_ON]]
    model = dubio.train(chosen, [file.parent.name for file in chosen], model=_MODEL, device="cpu", tune=False)
    os.environ["DUBIO_CACHE"] = os.devnull  # Otherwise these photos would be answered from the cache.
    for seed in SEEDS:
        timed = [files[index] for index in np.random.default_rng(seed).integers(len(files), size=_WARM_UP + _TIMED)]
        cells.fill({"model": _MODEL, "seed": seed}, lambda timed=timed: measure(model, timed))
    print(cells.table(["model"], {"forward ms": ".1f", "predict ms": ".1f", "ratio": ".2f"}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
