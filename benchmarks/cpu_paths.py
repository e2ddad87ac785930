"""The default backbone on a CPU: how fast `predict` is, how exact int8 is, and what reading an image costs."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cyclopts
import label_sets
import numpy as np
from cells import SEEDS, Cells
from PIL import Image
from processes import DUBIO, timed

from dubio._cache import FeatureCache
from dubio._data.checking import examine_all
from dubio._data.images import has_image_suffix, load_image, load_images
from dubio._inference.precision import network_on, relative_error
from dubio._models.loading import load_backbone
from dubio._settings import INT8_DEVICE, TrainSettings
from dubio._tta.crops import view_of
from dubio._tta.views import NO_CROPS

_TRAINED_ON, _COMPARED, _READ, _LARGE = 300, 16, 512, 8
_SETS = ("clothing", "fashion", "solar", "tiles")
_TABLES = {
    "predict": {"images_per_second": ".1f", "accuracy": ".1%"},
    "errors": {"feature_error": ".1%"},
    "parts": {"cpu_ms": ".2f"},
}
# It runs in a process of either release. The first images load the network, and are not timed.
_PREDICT = """
import json, sys, time, dubio
model, paths = dubio.load(sys.argv[1]), json.load(sys.stdin)
model.predict(paths[:8])
start, labels = time.perf_counter(), model.predict(paths).label.tolist()
print(json.dumps([time.perf_counter() - start, labels]))
"""
Record = dict[str, object]


def main(
    *,
    data: Path | None = None,
    works: tuple[str, ...] = tuple(_TABLES),
    earlier: Path | None = None,
    runs: Path = Path("runs/cpu_paths"),
) -> None:
    """Measure the missing groups if the data are given, then print all results. Run nothing beside it.

    Args:
        data: The folder of data sets.
        works: Measure only these groups.
        earlier: The src folder of release 0.2.0, to compare `predict` with.
        runs: Where the runs and their caches are kept. Runs that are there are used again.
    """
    cells = Cells("cpu_paths")
    if data:
        groups = {"predict": partial(_rates, runs.absolute(), earlier), "errors": _errors, "parts": _parts}
        for work in works:
            cells.fill({"work": work}, lambda work=work: list(groups[work](data)))
    for work, columns in _TABLES.items():
        print(cells.table(["of"], columns, {"work": work}), end="\n\n")


def _rates(runs: Path, earlier: Path | None, data: Path) -> Iterator[Record]:
    """The releases take turns, on a third of the test photos at a time. Each looks at one view, in int8."""
    photos = label_sets.class_folders(data / "clothing", "clean")
    # They are copied, as 0.2.0 would also embed the photos that lie beside those of a table.
    for photo in photos.train.sample(_TRAINED_ON, random_state=0).itertuples():
        (folder := runs / "photos" / photo.label).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo.path, folder / Path(photo.path).name)
    releases = ({"dubio 0.2.0": {"PYTHONPATH": str(earlier)}} if earlier else {}) | {"dubio": {}}
    for name, variables in releases.items():
        variables["DUBIO_CACHE"] = str(runs / f"cache of {name}")
        if not (runs / name / "model.json").exists():
            options = ["--out", runs / name, "--no-tune", "--device", INT8_DEVICE]
            timed([*DUBIO, "train", runs / "photos", *options], variables)
    for third in range(3):
        test = photos.test[third::3]
        for name, variables in releases.items():
            command, paths = [sys.executable, "-c", _PREDICT, runs / name], json.dumps(test.path.tolist())
            seconds, labels = json.loads(
                subprocess.check_output(command, input=paths, env=os.environ | variables, text=True)
            )
            yield {"of": name, "images_per_second": len(test) / seconds, "accuracy": np.mean(test.label == labels)}


def _errors(data: Path) -> Iterator[Record]:
    """The test of `--device auto`, on other samples of each set."""
    backbone = load_backbone(TrainSettings.model, None)
    networks = [network_on(backbone, device) for device in (INT8_DEVICE, "cpu")]
    for name in _SETS:
        for seed in SEEDS:
            pixels = np.stack([load_image(each, backbone.image_size) for each in _sample(data / name, _COMPARED, seed)])
            found = (each(pixels, np.zeros(_COMPARED), partial(view_of, crops=NO_CROPS)) for each in networks)
            yield {"of": name, "seed": seed, "feature_error": relative_error(*found)}


def _parts(data: Path) -> Iterator[Record]:
    """The CPU time of each step of embedding but the backbone, for one image, with an empty cache."""
    for seed in SEEDS:
        small, random = _sample(data / "clothing", _READ, seed), np.random.default_rng(seed)
        with tempfile.TemporaryDirectory() as folder:
            os.environ["DUBIO_CACHE"] = folder
            large = [Path(folder, f"{index}.jpg") for index in range(_LARGE)]
            grain = random.normal(0, 5, (4000, 3000, 1)).astype(np.int16)  # It is then as hard to decode as a real one.
            for source, target in zip(small, large, strict=False):
                pixels = np.asarray(Image.open(source).convert("RGB").resize((3000, 4000))) + grain
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(target, quality=92)
            for size, files in {"256 px": small, "12 megapixels": large}.items():
                for step, results in {"scan": examine_all(files), "decode": load_images(files, 224, 64)}.items():
                    yield {"of": f"{step}, {size}", "seed": seed, "cpu_ms": _cpu_ms(partial(list, results), len(files))}
            keys, features = [random.bytes(32).hex() for _ in small], random.random((_READ, 768), np.float32)
            write = partial(FeatureCache("any").write, keys, features)
            yield {"of": "write to the cache", "seed": seed, "cpu_ms": _cpu_ms(write, _READ)}


def _sample(folder: Path, count: int, seed: int) -> list[Path]:
    files = sorted(each for each in folder.rglob("*") if has_image_suffix(each.name) and "test" not in each.parts)
    return [files[index] for index in np.random.default_rng(seed).permutation(len(files))[:count]]


def _cpu_ms(work: Callable[[], object], images: int) -> float:
    start = time.process_time()
    work()
    return 1000 * (time.process_time() - start) / images


if __name__ == "__main__":
    cyclopts.run(main)
