"""What happens to images of classes that training never saw."""

from functools import partial
from pathlib import Path

import cyclopts
import label_sets
from cells import SEEDS, Cells
from label_sets import LabelSet

import dubio

# One pair unlike the other classes, and one with close relatives among them.
_LEFT_OUT = (("Hat", "Shoes"), ("Shirt", "Skirt"))
_STATUSES = ("unfamiliar", "unsure", "ok")


def main(*, clothing: Path | None = None) -> None:
    """Measure the missing cells if the clothing folder is given, then print all results."""
    cells = Cells("unknown_classes")
    for pair in _LEFT_OUT if clothing else ():
        for seed in SEEDS:
            measure = partial(_statuses, label_sets.class_folders(clothing, "clean"), pair, seed)
            cells.fill({"left out": " and ".join(pair), "seed": seed}, measure)
    print(cells.table(["left out", "test images"], dict.fromkeys(_STATUSES, ".1%")))


def _statuses(labels: LabelSet, left_out: tuple[str, str], seed: int) -> list[dict[str, object]]:
    model = dubio.train(labels.train[~labels.train.label.isin(left_out)], seed=seed)
    unknown, records = labels.test.label.isin(left_out), []
    for name, chosen in {"left-out classes": unknown, "known classes": ~unknown}.items():
        # Unlike `predict`, `evaluate` uses cached features. A status does not depend on the label.
        scores = model.evaluate(labels.test[chosen].assign(label=model.classes[0]))
        unfamiliar, ok = scores["unfamiliar"], scores["answered"]
        records.append({"test images": name, "unfamiliar": unfamiliar, "unsure": 1 - unfamiliar - ok, "ok": ok})
    return records


if __name__ == "__main__":
    cyclopts.run(main)
