"""Time, peak memory and accuracy with very many images or classes. Run nothing beside it.

    PYTHONPATH=tests python benchmarks/scale.py FOLDER

FOLDER keeps the generated images, the runs and their caches, and needs 50 GB.
"""

import logging
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import pandas as pd
from cells import Cells
from generated import cheap_backbone, labelled_images
from live_review import measure
from processes import DUBIO, timed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dubio
from browsers import Reader, chromium

_TESTED, _ADDED, _FIRST_NEW = 10_000, 1_000, 2_000_000
_TO_CHOOSE = 20_000  # the images on which logistic regression's penalty is chosen


class Case:
    def __init__(self, folder: Path, images: int, classes: int) -> None:
        self.name, self.count = f"{images:,} in {classes:,} classes", images
        self.folder, self.backbone = folder / f"{images}-{classes}", cheap_backbone(folder / "backbone")
        self.run, self.cache = self.folder / "run", {"DUBIO_CACHE": str(self.folder / "cache")}
        self.images = partial(labelled_images, folder / f"images-{classes}", classes=classes)

    def train(self) -> dict[str, object]:
        """In a new process, with an empty cache."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        rows, tested = self.images(0, self.count), self.images(_FIRST_NEW, _TESTED)
        command = [*DUBIO, "train", self._table(rows, "labels"), "--out", self.run, "--model", self.backbone]
        record = timed(command, self.cache)
        flagged = pd.read_csv(self.run / "label_issues.csv", index_col="path").flagged[rows.path]
        answers = dubio.load(self.run).predict(tested.path.tolist()).label.astype(int)
        return record | {"accuracy": (answers == tested.true).mean(), "f1": f1_score(rows.label != rows.true, flagged)}

    def train_untimed(self) -> dict[str, object]:
        """Other work may run beside this one."""
        return self.train() | {"seconds": None}

    def update(self) -> dict[str, object]:
        added = self._table(self.images(_FIRST_NEW + _TESTED, _ADDED), "added")
        return timed([*DUBIO, "update", self.run, added], self.cache)

    def review(self) -> dict[str, object]:
        reader = Reader(chromium(self.folder), self.folder)
        try:
            return measure(reader, self.run, seed=0)[0]
        finally:
            reader.browser.quit()

    def logistic_regression(self) -> dict[str, object]:
        """On the same features and noisy labels. Its penalty is the best on a held-out part of those."""
        rows, tested, model = self.images(0, self.count), self.images(_FIRST_NEW, _TESTED), dubio.load(self.run)
        features, new = (model.embed(each.path.tolist()) for each in (rows, tested))

        def fitted(strength: float, count: int) -> LogisticRegression:
            steps = StandardScaler(), LogisticRegression(C=strength, max_iter=50)
            return make_pipeline(*steps).fit(features[:count], rows.label[:count])

        held_out = features[-_TO_CHOOSE:], rows.label[-_TO_CHOOSE:]
        best = max((1e-4, 1e-3, 1e-2), key=lambda strength: fitted(strength, _TO_CHOOSE).score(*held_out))
        return {"accuracy": fitted(best, self.count).score(new, tested.true), "C": best}

    def _table(self, rows: pd.DataFrame, name: str) -> Path:
        rows[["path", "label"]].to_csv(file := self.folder / f"{name}.csv", index=False)
        return file


def main(folder: Path, *only: str) -> None:
    """With `only`, such as `0 1`, it takes just those steps."""
    logging.getLogger("dubio").setLevel(logging.WARNING)
    small, large, wide = Case(folder, 100_000, 100), Case(folder, 1_000_000, 100), Case(folder, 200_000, 1_000)
    steps = [small.train, small.update, large.train, large.update, large.review]
    steps += [wide.train_untimed, wide.logistic_regression]
    cells = Cells("scale")
    for step in [steps[int(number)] for number in only] or steps:
        os.environ |= step.__self__.cache
        cells.fill(
            {"images": step.__self__.name, "step": step.__name__.removesuffix("_untimed").replace("_", " ")},
            lambda s=step: [s()],
        )
    print(cells.table(["images", "step"], {"seconds": ",.0f", "peak_gb": ".1f", "accuracy": ".1%", "f1": ".3f"}))
    print(cells.table(["images"], {"first card s": ".0f", "median ms": ".0f", "95% ms": ".0f", "slowest ms": ".0f"}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
