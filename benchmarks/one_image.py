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

_TRAINED_ON, _TIMED, _WARM_UP = 1200, 60, 5


def measure(model: dubio.Model, files: list[Path]) -> list[dict[str, object]]:
    backbone, seconds = model._run.backbone.module().eval(), []
    for file in files:
        content = file.read_bytes()
        pixels = torch.from_numpy(load_image(content, backbone.architecture.image_size)).permute(2, 0, 1)[None] / 255
        start = time.process_time()
        with torch.no_grad():
            backbone(pixels)
        middle = time.process_time()
        model.predict(content, views=1)
        seconds.append((middle - start, time.process_time() - middle))
    forward, predict = np.median(seconds[_WARM_UP:], axis=0)
    return [{"forward ms": 1000 * forward, "predict ms": 1000 * predict, "ratio": predict / forward}]


def main(photos: Path) -> None:
    logging.getLogger("dubio").setLevel(logging.WARNING)
    torch.set_num_threads(1)  # Threads that wait would count as CPU time.
    files, cells = sorted(photos.glob("*/*.jpg")), Cells("one_image")
    chosen = [files[index] for index in np.random.default_rng(0).permutation(len(files))[:_TRAINED_ON]]
    model = dubio.train(chosen, [file.parent.name for file in chosen], device="cpu", tune=False)
    os.environ["DUBIO_CACHE"] = os.devnull  # Otherwise these photos would be answered from the cache.
    for seed in SEEDS:
        timed = [files[index] for index in np.random.default_rng(seed).integers(len(files), size=_WARM_UP + _TIMED)]
        cells.fill({"model": model._run.settings.model, "seed": seed}, lambda timed=timed: measure(model, timed))
    print(cells.table(["model"], {"forward ms": ".1f", "predict ms": ".1f", "ratio": ".2f"}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
