"""What happens to images of classes that training never saw, and to blank ones."""

import itertools
from functools import partial
from pathlib import Path

import cyclopts
import label_sets
import numpy as np
from cells import SEEDS, Cells
from label_sets import LabelSet

import dubio
from dubio._settings import TrainSettings

_ALL_BUT_TWO = ("Dress", "Hat", "Longsleeve", "Outwear", "Pants", "Shirt", "Shorts", "Skirt")
# One pair unlike the other classes, one with close relatives among them, and a narrow model on a weak backbone.
_CASES = {
    "Hat and Shoes": (("Hat", "Shoes"), TrainSettings.model),
    "Shirt and Skirt": (("Shirt", "Skirt"), TrainSettings.model),
    "all but Shoes and T-Shirt, resnet18": (_ALL_BUT_TWO, "resnet18.a1_in1k"),
}
_STATUSES = ("unfamiliar", "unsure", "ok")
_BLANKS = [np.full((256, 256, 3), colour, np.uint8) for colour in itertools.product((0, 128, 255), repeat=3)]


def main(*, clothing: Path | None = None) -> None:
    """Measure the missing cells if the clothing folder is given, then print all results."""
    cells = Cells("unknown_classes")
    for name, seed in itertools.product(_CASES if clothing else (), SEEDS):
        measure = partial(_statuses, label_sets.class_folders(clothing, "clean"), *_CASES[name], seed)
        cells.fill({"left out": name, "seed": seed}, measure)
    print(cells.table(["left out", "test images"], dict.fromkeys(_STATUSES, ".1%")))


def _statuses(labels: LabelSet, left_out: tuple[str, ...], backbone: str, seed: int) -> list[dict[str, object]]:
    model = dubio.train(labels.train[~labels.train.label.isin(left_out)], model=backbone, seed=seed, tune=False)
    paths, unknown, records = labels.test.path, labels.test.label.isin(left_out), []
    tried = {"left-out classes": list(paths[unknown]), "known classes": list(paths[~unknown]), "blank": _BLANKS}
    for name, images in tried.items():
        # Unlike `predict`, `evaluate` adds features to the cache. A status does not depend on the label.
        scores = model.evaluate(images, [model.classes[0]] * len(images))
        unfamiliar, ok = scores["unfamiliar"], scores["answered"]
        records.append({"test images": name, "unfamiliar": unfamiliar, "unsure": 1 - unfamiliar - ok, "ok": ok})
    return records


if __name__ == "__main__":
    cyclopts.run(main)
