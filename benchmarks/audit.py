"""Planted copies and junk, found by the audit and by imagededup, cleanlab's Datalab and CleanVision."""

import contextlib
import io
import itertools
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cyclopts
import numpy as np
import pandas as pd
import planted
from cells import SEEDS, Cells

import dubio

_COPIES_OF_EACH_KIND, _JUNK_OF_EACH_KIND, _LOOK_ALIKES = 25, 6, 300
_BURSTS, _FRAMES, _BURST_SEEDS = 60, 6, range(5)
_JUNK = ("blank", "blurry", "dark", "static", "stray", "clump of photos", "clump of pages")
_CLEANVISION_JUNK = ("dark", "light", "blurry", "low_information")
_Found = tuple[Iterable[Iterable[str]], Iterable[str] | None]  # sets of copies, and junk if the tool looks for any


def main(*, data: Path | None = None) -> None:
    """Measure the missing cells if the folder with clothing and labelme is given, then print all results."""
    cells, of_bursts = Cells("audit"), Cells("audit_bursts")
    for name, seed in itertools.product(("clothing", "labelme", "products", "scans") if data else (), SEEDS):
        cells.fill({"images": name, "seed": seed}, partial(_planted, data, name, seed))
    for seed in _BURST_SEEDS if data else ():
        of_bursts.fill({"seed": seed}, partial(_bursts, data / "clothing", seed))
    copies = {"recall": ".3f", "precision": ".3f", "natural pairs": ".0f", "largest set": ".0f"}
    junk = dict.fromkeys(["junk found", "ordinary flagged", *_JUNK], ".1%")
    for columns in (copies, junk):
        print(cells.table(["images", "tool"], columns), end="\n\n")
    print(of_bursts.table(["groups"], dict.fromkeys(["estimate", "low", "high", "test accuracy", "holds"], ".1%")))


def _planted(data: Path, name: str, seed: int) -> list[dict[str, object]]:
    random = np.random.default_rng(seed)
    photos = {each: planted.photos(data / each / "test") for each in ("clothing", "labelme")}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if name in photos:
            table = planted.with_copies(photos.pop(name), _COPIES_OF_EACH_KIND, folder, random)
            table = planted.with_junk(table, *photos.values(), _JUNK_OF_EACH_KIND, folder, random)
        else:
            table = planted.look_alikes(name, _LOOK_ALIKES, photos["labelme"], folder, random)
            table = planted.with_copies(table, 4, folder, random)
        found = {"dubio": _dubio(table[["path", "label"]]), "dubio, no labels": _dubio(list(table.path))}
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            datalab, cleanvision = _datalab(table), _cleanvision(table)
            found |= {"imagededup PHash": _imagededup(table), "Datalab": datalab, "CleanVision": cleanvision}
        found["Datalab + CleanVision"] = [], {*datalab[1], *cleanvision[1]}
    return [{"tool": tool, **_scores(table, *each)} for tool, each in found.items()]


def _scores(table: pd.DataFrame, sets: Iterable[Iterable[str]], junk: Iterable[str] | None) -> dict[str, float]:
    """A natural pair is of two photos that the data set already had. It counts as wrong, whatever they show."""
    kind, origin, scores = *(dict(zip(table.path, table[column], strict=True)) for column in ("kind", "origin")), {}
    if sets := list(map(sorted, sets)):
        true, found = _pairs(table.groupby("origin").path.agg(sorted)), _pairs(sets)
        natural = {(origin[a], origin[b]) for a, b in found - true if not kind[a] and not kind[b]}
        scores = {"recall": len(found & true) / len(true), "precision": len(found & true) / len(found)}
        scores |= {"natural pairs": len(natural), "largest set": max(map(len, sets))}
    if junk is not None and table.kind.isin(_JUNK).any():
        flagged = table.path.isin(set(junk))
        scores |= {
            "junk found": flagged[table.kind.isin(_JUNK)].mean(),
            "ordinary flagged": flagged[table.kind == ""].mean(),
        }
        scores |= {each: flagged[table.kind == each].mean() for each in _JUNK}
    return scores


def _pairs(sets: Iterable[list[str]]) -> set[tuple[str, str]]:
    return {pair for each in sets for pair in itertools.combinations(each, 2)}


def _dubio(data: object) -> _Found:
    issues = dubio.audit(data)
    copies = issues[issues.related != ""]
    return [[kept, *rows.path] for kept, rows in copies.groupby("related")], issues.path[issues.related == ""]


def _imagededup(table: pd.DataFrame) -> _Found:
    """It gives pairs, which are scored as they are."""
    from imagededup.methods import PHash

    hasher = PHash(verbose=False)
    hashes = {path: hasher.encode_image(path) for path in table.path}
    near = hasher.find_duplicates(encoding_map=hashes, search_method="brute_force", num_dist_workers=1)
    return [(path, other) for path, others in near.items() for other in others], None


def _datalab(table: pd.DataFrame) -> _Found:
    """On the features that dubio uses."""
    from cleanlab import Datalab

    features = dubio.train(table[["path", "label"]], tune=False, flip=False).embed(list(table.path))
    lab, paths = Datalab({"label": pd.factorize(table.label)[0]}, label_name="label"), table.path.to_numpy()
    lab.find_issues(features=features, issue_types={"near_duplicate": {}, "outlier": {}})
    near = lab.get_issues("near_duplicate").near_duplicate_sets
    pairs = [(path, paths[other]) for path, others in zip(paths, near, strict=True) for other in others]
    return pairs, paths[lab.get_issues("outlier").is_outlier_issue]


def _cleanvision(table: pd.DataFrame) -> _Found:
    from cleanvision import Imagelab

    lab, copies = Imagelab(filepaths=list(table.path)), ("near_duplicates", "exact_duplicates")
    lab.find_issues({kind: {} for kind in (*copies, *_CLEANVISION_JUNK)}, n_jobs=1, verbose=False)
    junk = lab.issues[[f"is_{kind}_issue" for kind in _CLEANVISION_JUNK]].any(axis=1)
    return [each for kind in copies for each in lab.info[kind]["sets"]], lab.issues.index[junk]


def _bursts(clothing: Path, seed: int) -> list[dict[str, object]]:
    random, test = np.random.default_rng(seed), planted.photos(clothing / "test")[["path", "label"]]
    photos = planted.photos(clothing / "train").groupby("label").sample(_BURSTS // 10, random_state=random)
    ways = {
        "the audit's": contextlib.nullcontext(),
        "none": patch("dubio._run.fitting.audit_for_training", lambda dataset, _: (dataset, [])),
    }
    records = []
    with tempfile.TemporaryDirectory() as scratch:
        table = planted.bursts(photos, _FRAMES, Path(scratch), random)[["path", "label"]]
        for name, way in ways.items():
            with way:
                model = dubio.train(table, seed=seed, tune=False)
            interval, true = model.figures()["accuracy"], model.evaluate(test)["accuracy"]
            holds = float(interval["low"] <= true <= interval["high"])
            records.append({"groups": name, **interval, "test accuracy": true, "holds": holds})
    return records


if __name__ == "__main__":
    cyclopts.run(main)
