"""Limits on misses, examples of "no class", and the monitor, on real images. See docs/benchmarks/promises.md."""

import contextlib
import copy
import json
import logging
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import cyclopts
import label_sets
import numpy as np
import pandas as pd
from cells import SEEDS, Cells
from PIL import Image, ImageEnhance, ImageFilter
from scipy.special import ndtri

import dubio

Part = Literal["misses", "no-class", "monitor"]
Records = list[dict[str, object]]
_MAX_MISS, _MAX_ERROR, _SCORED, _CHECKS = 0.05, 0.05, 500, 500
_PAIRS = (("Shirt", "Skirt"), ("Outwear", "Shorts"))
_NEW_CLASSES = (("Shirt", "Shorts"), ("Outwear", "Skirt"), ("Dress", "Longsleeve"))  # one at a time, two for each seed
_EXAMPLES, _BATCH, _TRIES = 5, 300, 3
_UNSHIFTED = {100: 10, 300: 3, 1000: 1}  # batches of each size
_EDITED = 360  # photos
_EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(3)),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.05),
    "mirrored, a fifth darker": lambda image: ImageEnhance.Brightness(image.transpose(0)).enhance(0.8),
}


def main(data: Path | None = None, *, only: Part | None = None, seeds: int = len(SEEDS)) -> None:
    """Measure the missing cells if DATA is given, then print all results.

    Args:
        data: The folder that holds solar/, clothing/, tiles/ and fashion/.
        only: Measure only this part.
        seeds: How many seeds to measure.
    """
    logging.getLogger("dubio").setLevel(logging.ERROR)
    cells = Cells("promises")
    for seed in SEEDS[:seeds] if data else ():
        for key, measure in _cases(data, seed):
            if only in (None, key["part"]):
                cells.fill(key | {"seed": seed}, measure)
    columns = dict.fromkeys(("answered", "missed", "wrong", "one_threshold"), ".1%") | {"checks": ".0f"}
    print(cells.table(["case", "promise"], columns, {"part": "misses"}))
    columns = dict.fromkeys(("caught", "false_alarms", "caught_new_source", "false_alarms_new_source"), ".1%")
    print(cells.table(["case", "way"], columns, {"part": "no-class"}))
    columns = dict.fromkeys(("alarms", "mean_confidence_alarms", "error_before", "error"), ".0%") | {"batches": ".0f"}
    print(cells.table(["case", "batch"], columns, {"part": "monitor"}))


def _cases(data: Path, seed: int) -> Iterator[tuple[dict[str, object], Callable[[], Records]]]:
    for rate in (0, 0.1):
        yield {"part": "misses", "case": f"{rate:.0%} of labels wrong"}, partial(_misses, data / "solar", rate, seed)
    for pair in _PAIRS:
        yield {"part": "no-class", "case": " and ".join(pair)}, partial(_no_class, data / "clothing", pair, seed)
    for name, measure in {"clothing": _clothing, "solar": _solar, "tiles": _tiles, "fashion": _fashion}.items():
        yield {"part": "monitor", "case": name}, partial(measure, data / name, seed)


def _misses(folder: Path, rate: float, seed: int) -> Records:
    """Some training cells are held back, as the test cells are too few both to certify on and to score."""
    labels = label_sets.inspection(folder, rate, seed)
    every = labels.train.sample(frac=1, random_state=seed)
    held_back = every[:_SCORED].assign(label=every.path.map(labels.truth))
    model = dubio.train(every[_SCORED:], seed=seed, tune=False, max_error=_MAX_ERROR, max_miss={"defective": _MAX_MISS})

    def scores(promise: str, cells: pd.DataFrame) -> dict[str, object]:
        return {"promise": promise, **_miss_scores(model.predict(cells.path), cells)}

    records = [scores("estimated", labels.test)]
    if rate:
        for _ in range(3):
            cards = model.next_checks(50)
            model.check(cards.path, cards.path.map(labels.truth))
        records.append(scores("estimated after 150 checks", labels.test))
    sample = _drawn(model, labels.test, folder / "test")
    checks = sample.label.ne("").cumsum()
    for count in sorted({min(_CHECKS, checks.max()), checks.max()}):
        with contextlib.suppress(dubio.DubioError):
            model.calibrate(sample[checks <= count])
            return [*records, scores("certified", held_back) | {"checks": int(count)}]
    return [*records, {"promise": "not certified", "checks": int(checks.max())}]


def _drawn(model: dubio.Model, cells: pd.DataFrame, root: Path) -> pd.DataFrame:
    """The table that the review page would save, with a label wherever it asks for one."""
    with tempfile.TemporaryDirectory() as scratch:
        model.review(cells.path, out=(page := Path(scratch, "sample.html")), count=len(cells))
        data = re.findall(r'<script id="data"[^>]*>(.*?)</script>', page.read_text("utf-8"), re.DOTALL)[0]
    drawn = pd.DataFrame(json.loads(data)["sample"]["drawn"], columns=["name", "asked"])
    paths = drawn.name.map(lambda name: str(root / name))
    return pd.DataFrame({"path": paths, "label": paths.map(cells.set_index("path").label).where(drawn.asked, "")})


def _miss_scores(rows: pd.DataFrame, test: pd.DataFrame) -> dict[str, object]:
    """The single threshold is chosen with hindsight, as the lowest that misses no more of these very images."""
    ok, familiar = (rows.status == "ok").to_numpy(), (rows.status != "unfamiliar").to_numpy()
    wrong, defective = rows.label.to_numpy() != test.label.to_numpy(), (test.label == "defective").to_numpy()
    single = familiar & (rows.confidence.to_numpy() >= rows.confidence.to_numpy()[:, None])
    fair = (single @ (wrong & defective).astype(int) <= np.sum(ok & wrong & defective)) & (
        single @ wrong.astype(int) <= _MAX_ERROR * single.sum(1)
    )
    return {
        "answered": ok.mean(),
        "missed": (ok & wrong)[defective].mean(),
        "wrong": wrong[ok].mean() if ok.any() else None,
        "one_threshold": single.mean(1)[fair].max(initial=0) if ok.any() else None,
    }


def _no_class(folder: Path, pair: tuple[str, str], seed: int) -> Records:
    """The examples and batches are held-out training photos, and the test photos come from other contributors."""
    labels = label_sets.class_folders(folder, "clean")
    every, test = labels.train.sample(frac=1, random_state=seed), labels.test
    known, unknown, new = every[~every.label.isin(pair)], every[every.label.isin(pair)], _BATCH // 5
    usual, lacking = known.path[: _BATCH - new], test.label.isin(pair)
    tried = {
        "caught": unknown.path[_TRIES * new :][:120],
        "false_alarms": known.path[_BATCH - new : 2 * (_BATCH - new)],
        "caught_new_source": test.path[lacking],
        "false_alarms_new_source": test.path[~lacking].sample(240, random_state=seed),
    }
    trained, records = dubio.train(known[2 * (_BATCH - new) :], seed=seed, tune=False), []

    def unfamiliar(way: str, model: dubio.Model, examples: pd.Series) -> None:
        if len(examples):
            model.check(examples, [dubio.NO_CLASS] * len(examples))
        shares = {name: model.predict(paths).status.eq("unfamiliar").mean() for name, paths in tried.items()}
        records.append({"way": way, **shares})

    unfamiliar("no example", trained, unknown.path[:0])
    for attempt in range(_TRIES):
        own = unknown[attempt * new :][:new]
        unfamiliar(f"{_EXAMPLES} examples in all", copy.copy(trained), own.path[:_EXAMPLES])
        if not attempt:
            unfamiliar(f"{_EXAMPLES} of each", copy.copy(trained), own.groupby("label").head(_EXAMPLES).path)
        novel = (model := copy.copy(trained)).monitor([*own.path, *usual], add=not attempt).images.novel.to_numpy()
        records.append({"way": "monitor", "caught": novel[:new].mean(), "false_alarms": novel[new:].mean()})
        if not attempt:
            unfamiliar(f"{_EXAMPLES} in all after monitor --add", model, own.path[novel[:new]][:_EXAMPLES])
    return records


class _Watch:
    """A model, and the baseline: a test at 5% that the mean confidence is below that of the `usual` images."""

    def __init__(self, train: pd.DataFrame, usual: pd.DataFrame, seed: int, **options: object) -> None:
        self._model, self._usual, self._seed = dubio.train(train, seed=seed, tune=False, **options), usual, seed
        rows = self._model.predict(usual.path)
        self._confidence, self._error = rows.confidence, np.mean(rows.label.to_numpy() != usual.label.to_numpy())

    def unshifted(self) -> Records:
        return [
            self.record(f"unshifted, {size}", [self._usual[size * each :][:size] for each in range(count)])
            for size, count in _UNSHIFTED.items()
            if size * count <= len(self._usual)
        ]

    def shifted(self, name: str, images: pd.DataFrame, batches: int, share: float = 1) -> dict[str, object]:
        count, seeds = round(share * _BATCH), range(batches * self._seed, batches * (self._seed + 1))
        parts = (
            (images.sample(count, random_state=s), self._usual.sample(_BATCH - count, random_state=s)) for s in seeds
        )
        return self.record(name, list(map(pd.concat, parts)))

    def record(self, name: str, batches: list[pd.DataFrame]) -> dict[str, object]:
        found = [self._model.monitor(batch.path.tolist()) for batch in batches]
        rows, size = pd.concat(each.images for each in found), len(batches[0])
        bar = self._confidence.mean() + ndtri(0.05) * self._confidence.std() / np.sqrt(size)
        return {
            "batch": name,
            "batches": len(batches),
            "alarms": np.mean([each.verdict == "shifted" for each in found]),
            "mean_confidence_alarms": np.mean([each.images.confidence.mean() < bar for each in found]),
            "error_before": self._error,
            "error": np.mean(rows.label.to_numpy() != pd.concat(batches).label.to_numpy()),
            "causes": sorted({change.kind for each in found for change in each.changes if change.harmful}),
        }


def _clothing(folder: Path, seed: int) -> Records:
    labels = label_sets.class_folders(folder, "clean")
    every = labels.train.sample(frac=1, random_state=seed)
    train, usual = every[1000:], every[:1000]
    watch = _Watch(train, usual, seed)
    records = [*watch.unshifted(), watch.shifted("other contributors", labels.test, 4)]
    # The same photos serve every seed, so that they are embedded once. No model has trained on them.
    photos = labels.test.sample(_EDITED, random_state=0)
    with tempfile.TemporaryDirectory() as scratch:
        for name, edit in _EDITS.items():
            paths = [f"{scratch}/{name}-{number}.jpg" for number in range(len(photos))]
            for original, path in zip(photos.path, paths, strict=True):
                edit(Image.open(original).convert("RGB")).save(path, quality=90)
            records.append(watch.shifted(f"other contributors, {name}", photos.assign(path=paths), 2))
    for name in _NEW_CLASSES[seed]:
        watch = _Watch(train[train.label != name], usual[usual.label != name][:600], seed)
        records.append(watch.shifted(f"a tenth is {name}", every[every.label == name], 5, 0.1))
    return records


def _solar(folder: Path, seed: int) -> Records:
    table = pd.read_csv(folder / "labels.csv").sample(frac=1, random_state=seed)
    table = table.assign(path=[str(folder / path) for path in table.path])
    cells = table[["path", "label"]]
    records = _Watch(cells[1000:], cells[:1000], seed).unshifted()
    for own, other in (("mono", "poly"), ("poly", "mono")):
        watch = _Watch(cells[table.type == own][_BATCH:], cells[table.type == own][:_BATCH], seed)
        records.append(watch.shifted(f"{other} after {own}", cells[table.type == other], 2))
    return records


def _tiles(folder: Path, seed: int) -> Records:
    """A tile's six exposures stay together, and the monitor is not told which they are."""
    table = pd.read_csv(folder / "labels.csv")
    order = pd.Series(np.random.default_rng(seed).permutation(table.tile.nunique()), table.tile.unique())
    table = table.assign(path=[str(folder / path) for path in table.path]).sort_values(
        "tile", key=lambda x: x.map(order)
    )
    usual = table.tile.isin(table.tile[:500])
    watch = _Watch(table[~usual][["path", "label", "tile"]], table[usual], seed, group="tile")
    return [watch.record("unshifted, 100", [table[start:][:100] for start in range(0, 500, 100)])]


def _fashion(folder: Path, seed: int) -> Records:
    """The model learns from labels of which a third are wrong."""
    labels = label_sets.class_folders(folder, "one-vote")
    every = labels.train.sample(frac=1, random_state=seed)
    return _Watch(every[1000:], every[:1000].assign(label=every.path.map(labels.truth)), seed).unshifted()


if __name__ == "__main__":
    cyclopts.run(main)
