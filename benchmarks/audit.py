"""Copies, junk and shortcuts, found by the audit and by imagededup, cleanlab's Datalab and CleanVision."""

import contextlib
import io
import itertools
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cyclopts
import label_sets
import numpy as np
import pandas as pd
import planted
from cells import SEEDS, Cells
from scipy.cluster.hierarchy import DisjointSet

import dubio

_COPIES_OF_EACH_KIND, _JUNK_OF_EACH_KIND, _LOOK_ALIKES = 25, 6, 150
_BURSTS, _FRAMES = 50, 3
_IN_EACH_CLASS, _SETS_WITHOUT = 25, 20
_OWN = ("dubio", "dubio's groups")
_COPIES = ["leak", "duplicate", "near_duplicate"]
_JUNK = ("blank", "blurry", "dark", "static", "stray", "clump of photos", "clump of pages")
_CLEANVISION_JUNK = ("dark", "light", "blurry", "low_information")
_Found = tuple[Iterable[Iterable[str]], Iterable[str] | None]  # sets of copies, and junk if the tool looks for any


def main(*, data: Path | None = None, peers: bool = True) -> None:
    """Measure the missing cells if the folder of the data sets is given, then print all results."""
    cells, real, shortcuts, bursts = map(Cells, ("audit", "audit_real", "audit_shortcuts", "audit_bursts"))
    if data:
        shortcuts.fill({}, partial(_shortcuts, data / "labelme"))
        for of_peers in (False, True)[: 1 + peers]:
            for name in ("solar", "tiles", "clothing"):
                real.fill({"images": name, "peers": of_peers}, partial(_real, data / name, of_peers))
            for names in (("clothing", "labelme"), ("products", "scans")):
                for seed, name in itertools.product(SEEDS, names):
                    key = {"images": name, "seed": seed, "peers": of_peers}
                    cells.fill(key, partial(_planted, data, name, seed, of_peers))
        for seed in SEEDS:
            bursts.fill({"seed": seed}, partial(_bursts, data / "clothing", seed))
    copies = {"recall": ".3f", "precision": ".3f", "padded": ".2f", "turned": ".2f", "natural pairs": ".0f"}
    junk = dict.fromkeys(["junk found", "ordinary flagged", *_JUNK], ".1%")
    for columns in (copies, junk):
        print(cells.table(["images", "tool"], columns), end="\n\n")
    shares = ["repeats", "repeats in test", "with a sibling", "with a sibling in test", "with a stranger", "junk"]
    print(real.table(["images", "tool"], dict.fromkeys(shares, ".1%")), end="\n\n")
    print(shortcuts.table(["planted"], dict.fromkeys(["reported", "recall", "precision"], ".0%")), end="\n\n")
    print(bursts.table(["groups"], dict.fromkeys(["estimate", "test accuracy"], ".1%")))


def _real(folder: Path, peers: bool) -> list[dict[str, object]]:
    """Nothing is planted. Each solar cell is another one, and most tiles were shot six times."""
    if folder.name == "clothing":
        clean, noisy = (label_sets.class_folders(folder, labels).train for labels in ("clean", "uniform20"))
        ways = {"dubio": clean, "dubio, 20% wrong labels": noisy, "dubio, no labels": list(clean.path)}
        found = _peers(clean) if peers else {tool: _dubio(data)[0] for tool, data in ways.items()}
        return [
            {"tool": tool, "junk": len({*junk}) / len(clean)} for tool, (_, junk) in found.items() if junk is not None
        ]
    table = pd.read_csv(folder / "labels.csv")
    table = table.assign(path=[str(folder / path) for path in table.path])
    found = _peers(table) if peers else dict(zip(_OWN, _dubio(table[["path", "label"]]), strict=True))
    records, subject = [], table.get("tile", table.path)
    has_sibling, in_test = subject.duplicated(keep=False), table.split == "test"
    for tool, (sets, junk) in found.items():
        group = _components(table.path, sets)
        repeats = group.duplicated()
        record = {"tool": tool, "repeats": repeats.mean(), "repeats in test": repeats[in_test].mean()}
        if has_sibling.any():
            together = pd.concat([subject, group], axis=1).duplicated(keep=False)
            record["with a sibling"] = together[has_sibling].mean()
            record["with a sibling in test"] = together[has_sibling & in_test].mean()
        record["with a stranger"] = (subject.groupby(group).transform("nunique") > 1).mean()
        records.append(record | ({} if junk is None else {"junk": len({*junk}) / len(table)}))
    return records


def _components(paths: pd.Series, sets: Iterable[Iterable[str]]) -> pd.Series:
    joined = DisjointSet(paths)
    for first, *others in sets:
        for other in others:
            joined.merge(first, other)
    return paths.map(joined.__getitem__)


def _shortcuts(labelme: Path) -> list[dict[str, object]]:
    """The photos have one size and format. A planted trait is in 70% of one class, and in 5% of the others.

    In a set without a shortcut, each photo has one of the traits or none, at random. Features play no part in these
    tests, so they are taken at a small size.
    """
    photos = planted.photos(labelme / "test").groupby("label").head(_IN_EACH_CLASS).reset_index()
    kinds, records = [*planted.TRAITS, "column"], []
    with tempfile.TemporaryDirectory() as scratch:
        files = planted.with_traits(photos.path, Path(scratch)).assign(column=photos.path, none=photos.path)
        for kind, seed in [*itertools.product(kinds, SEEDS), *itertools.product(["none"], range(_SETS_WITHOUT))]:
            random = np.random.default_rng(seed)
            target = photos.label == random.choice(photos.label)
            traits = np.where(random.random(len(photos)) < np.where(target, 0.7, 0.05), kind, "none")
            traits = random.choice([*kinds, "none"], len(photos)) if kind == "none" else traits
            table = pd.DataFrame({"path": [files.loc[each] for each in enumerate(traits)], "label": photos.label})
            table["site"] = np.where(traits == "column", "north", random.choice(["east", "west"], len(table)))
            table["age"] = random.normal(50, 10, len(table))
            found = table.path.isin(dubio.audit(table, image_size=56).query("issue == 'shortcut'").path)
            true, record = target & (traits == kind), {"planted": kind, "seed": seed, "reported": float(found.any())}
            if kind != "none":
                record |= {"recall": found[true].mean(), "precision": true[found].sum() / max(1, found.sum())}
            records.append(record)
    return records


def _planted(data: Path, name: str, seed: int, peers: bool) -> list[dict[str, object]]:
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
        found = _peers(table) if peers else dict(zip(_OWN, _dubio(table[["path", "label"]]), strict=True))
        if not peers and table.kind.isin(_JUNK).any():
            found["dubio, no labels"] = [], _dubio(list(table.path))[0][1]
    return [{"tool": tool, **_scores(table, *each)} for tool, each in found.items()]


def _scores(table: pd.DataFrame, sets: Iterable[Iterable[str]], junk: Iterable[str] | None) -> dict[str, float]:
    """A natural pair is of two photos that the data set already had. It counts as wrong, whatever they show."""
    kind, origin, scores = *(dict(zip(table.path, table[column], strict=True)) for column in ("kind", "origin")), {}
    if sets := list(map(sorted, sets)):
        true, found = _pairs(table.groupby("origin").path.agg(sorted)), _pairs(sets)
        natural = {(origin[a], origin[b]) for a, b in found - true if not kind[a] and not kind[b]}
        scores = {"recall": len(found & true) / len(true), "precision": len(found & true) / len(found)}
        scores |= {"natural pairs": len(natural), "largest set": max(map(len, sets))}
        for change in ("padded", "turned"):
            scores[change] = np.mean([pair in found for pair in true if change in map(kind.get, pair)])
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


def _dubio(data: object) -> tuple[_Found, _Found]:
    """Its sets of copies, which it offers to drop, and its groups, which also hold other shots of one thing."""
    issues = dubio.audit(data)
    copies, groups = (issues[issues.issue.isin(kinds)] for kinds in (_COPIES, [*_COPIES, "same_subject"]))
    paths = pd.concat([groups.path, groups.related]).drop_duplicates()
    joined = _components(paths, zip(groups.path, groups.related, strict=True))
    junk = issues.path[issues.issue.isin(["blank", "dark", "blurry", "outlier"])]
    sets = [[kept, *rows.path] for kept, rows in copies.groupby("related")]
    return (sets, junk), ([list(each) for _, each in paths.groupby(joined.to_numpy())], None)


def _peers(table: pd.DataFrame) -> dict[str, _Found]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return {"imagededup PHash": _imagededup(table), "Datalab": _datalab(table), "CleanVision": _cleanvision(table)}


def _imagededup(table: pd.DataFrame) -> _Found:
    """It gives pairs, which are scored as they are."""
    from imagededup.methods import PHash

    hasher = PHash(verbose=False)
    hashes = {path: hasher.encode_image(path) for path in table.path}
    near = hasher.find_duplicates(encoding_map=hashes, search_method="brute_force_cython", num_dist_workers=1)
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
        "none": patch("dubio._run.auditing.joined_groups", lambda given, _: given),
    }
    records = []
    with tempfile.TemporaryDirectory() as scratch:
        table = planted.bursts(photos, _FRAMES, Path(scratch), random)[["path", "label"]]
        for name, way in ways.items():
            with way:
                model = dubio.train(table, seed=seed, tune=False)
            estimate, true = model.figures()["accuracy"]["estimate"], model.evaluate(test)["accuracy"]
            records.append({"groups": name, "estimate": estimate, "test accuracy": true})
    return records


if __name__ == "__main__":
    cyclopts.run(main)
