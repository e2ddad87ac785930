"""Three backbones and the class names, on the whole image alone."""

import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import cyclopts
import label_sets
import numpy as np
import peers
from cells import SEEDS, Cells
from label_sets import LabelSet

import dubio
from dubio._settings import CAPTIONED_MODEL, TrainSettings

# The larger two run in fewer bits, so that a CPU can afford the benchmark.
_PRECISIONS = {
    TrainSettings.model: {},
    "facebook/dinov2-base": {"mixed_precision": True},
    "facebook/dinov2-base in int8": {"model": "facebook/dinov2-base", "device": "cpu-int8"},
    CAPTIONED_MODEL: {"mixed_precision": True},
}
_LABELS = [*product(["clothing"], ["clean", "uniform20", "similar40"]), *product(["labelme"], ["clean", "one-vote"])]
# LabelMe's folders run their words together.
_DESCRIPTIONS = {
    "insidecity": "a photo of buildings inside a city.",
    "opencountry": "a photo of open country.",
    "tallbuilding": "a photo of a tall building.",
}
_WHOLE_IMAGE = {"tune": False, "flip": False, "tiles": 1}
_TIMED_IMAGES = 32
Record = dict[str, object]


def main(
    *,
    data: Path | None = None,
    models: tuple[str, ...] = tuple(_PRECISIONS),
    speed: bool = False,
) -> None:
    """Measure the missing cells for the data given, then print all results.

    Args:
        data: The folder that holds clothing/ and labelme/.
        models: Measure only these.
        speed: Time the backbones too, which needs an idle machine.
    """
    cells = Cells("backbones")
    for (name, labels), model in product(_LABELS if data else (), models):
        label_set = label_sets.class_folders(data / name, labels)
        label_set = replace(label_set, options={"model": model} | _PRECISIONS[model])
        for seed in SEEDS:
            cells.fill({"labels": f"{name} {labels}", "model": model, "seed": seed}, partial(_score, label_set, seed))
    for model in dict.fromkeys(each.split()[0] for each in models) if speed else ():
        cells.fill({"labels": "none", "model": model}, partial(_time, model))
    print(cells.table(["labels", "model", "way"], {"accuracy": ".1%", "f1": ".3f", "flagged": ".1%", "weight": ".2f"}))
    print(cells.table(["model"], {"images_a_second": ".1f"}))


def _score(labels: LabelSet, seed: int) -> list[Record]:
    train = partial(dubio.train, seed=seed, **_WHOLE_IMAGE, **labels.options)
    with patch("dubio._run.fitting.load_names", return_value=None):  # No option turns the names off.
        plain = train(labels.train)
    records = [_judged("no names", plain, labels), _cleanlab(plain, labels, seed)]
    if labels.options["model"] != CAPTIONED_MODEL:
        return records
    order = np.random.default_rng(seed).permutation(plain.classes).tolist()
    others = dict(zip(order, order[1:] + order[:1], strict=True))
    records.append(_judged("shuffled names", train(labels.train, label_map=others), labels, others))
    ways = {"names": dict.fromkeys(plain.classes, "")}
    if _DESCRIPTIONS.keys() & plain.classes:
        ways["descriptions"] = ways["names"] | _DESCRIPTIONS
    for way, classes in ways.items():
        records.append(_judged(way, train(labels.train, classes=classes), labels))
        if seed == SEEDS[0] and records[0]["wrong"] == 0:  # Nothing in it is random, or depends on the labels.
            scores = train(list(labels.train.path), classes=classes).evaluate(labels.test)
            records.append({"way": f"{way}, no labels", "accuracy": scores["accuracy"]})
    return records


def _judged(way: str, model: dubio.Model, labels: LabelSet, label_map: dict[str, str] | None = None) -> Record:
    issues, scores = model.label_issues(), model.evaluate(labels.test, label_map=label_map)
    weight = {"weight": names.weight} if (names := model._run.names) else {}
    return {"way": way, "accuracy": scores["accuracy"]} | labels.flag_scores(issues.path[issues.flagged]) | weight


def _cleanlab(model: dubio.Model, labels: LabelSet, seed: int) -> Record:
    features, test = (model.embed(list(table.path)) for table in (labels.train, labels.test))
    classes, given = np.unique(labels.train.label, return_inverse=True)
    flagged, _, cleaned = peers.regression_and_cleanlab(features, given, test, seed)
    accuracy = np.mean(classes[cleaned.argmax(1)] == labels.test.label)
    return {"way": "cleanlab", "accuracy": accuracy} | labels.flag_scores(labels.train.path[flagged])


def _time(name: str) -> list[Record]:
    """In float32, on images that are not in the cache."""
    images = np.random.default_rng().integers(256, size=(8 + _TIMED_IMAGES, 224, 224, 3), dtype=np.uint8)
    model = dubio.train(images[:7], np.arange(7) % 2, model=name, device="cpu", **_WHOLE_IMAGE)
    model.embed(images[7:8])
    start = time.perf_counter()
    model.embed(images[8:])
    return [{"images_a_second": _TIMED_IMAGES / (time.perf_counter() - start)}]


if __name__ == "__main__":
    cyclopts.run(main)
