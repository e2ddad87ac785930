"""Several tags for an image: aerial photos beside cleanlab, simulated certificates, and the cost of 500 tags."""

import tempfile
import time
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
from cells import SEEDS, Cells
from PIL import Image
from processes import DUBIO, timed
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize

import dubio
from dubio._selective.tags import COMMON, RARE, TagOutcome, estimate_tag_risk, rare_tags, rules_to_certify

Record = dict[str, object]
_ROUNDS, _CARDS = 5, 20
_STRENGTHS = (3, 10, 30)
_SHARES = np.geomspace(0.5, 0.04, 12)
# How clearly the tags show in new images, where the pilot's have 4, and the share of images whose tags all fade.
_WORLDS = {"as held out": (4.0, 0.0), "harder images": (3.0, 0.0), "5% of images fade": (4.0, 0.05)}
_TRIALS, _LOOKS = 200, (300, 600, 1200)
_IMAGES, _TAGS = 10_000, 500


def main(*, data: Path | None = None, simulate: bool = False, scale: bool = False) -> None:
    """Measure the missing cells that are asked for, then print all results. `data` holds the folder aerial."""
    cells = Cells("tags")
    for seed in SEEDS if data else ():
        for labels in ("noisy", "true"):
            cells.fill({"labels": labels, "seed": seed}, partial(_aerial, data / "aerial", labels, seed))
    for world in _WORLDS if simulate else ():
        cells.fill({"world": world}, partial(_simulate, *_WORLDS[world]))
    if scale:
        cells.fill({"size": f"{_IMAGES:,} images, {_TAGS} tags"}, _scale)
    flags = {"flagged": ".2%", "flag_f1": ".3f", "precision": ".3f", "wrong_after": ".2%", "estimate": ".2%"}
    answers = dict.fromkeys(("found", "error_when_answered", "rare_miss_rate", "common_miss_rate"), ".1%")
    for columns in (flags | {"micro_f1": ".3f"}, answers | {"mean_unsure": ".2f", "certifies": ".2f"}):
        print(cells.table(["labels", "method"], columns), end="\n\n")
    print(cells.table(["world"], {"certified": ".1%", "false": ".1%"}), end="\n\n")
    print(cells.table(["size", "step"], {"seconds": ".0f", "peak_gb": ".2f"}))


def _aerial(folder: Path, labels: str, seed: int) -> list[Record]:
    true, noisy = (pd.read_csv(folder / f"{name}.csv", keep_default_na=False) for name in ("true", "noisy"))
    true, noisy = (each.assign(path=[str(folder / path) for path in each.path]) for each in (true, noisy))
    test, true = true[true.split == "test"][["path", "tags"]], true.set_index("path").loc[noisy.path].reset_index()
    train = (noisy if labels == "noisy" else true)[["path", "tags"]]
    model = dubio.train(train, multi_label=True, label_map={"": "none"}, seed=seed)
    given, truth, test_truth = (_marks(each, model.classes) for each in (train, true, test))

    def judged(method: str, model: dubio.Model) -> Record:
        issues, scores = model.label_issues(), model.evaluate(test)
        suggested = issues.pivot(index="path", columns="tag", values="suggested").reindex_like(given).eq(True)
        record = _flag_scores(suggested != given, given != truth) | {
            "estimate": model.figures()["wrong_share"]["estimate"]
        }
        names = "micro_f1", "found", "error_when_answered", "rare_miss_rate", "common_miss_rate", "mean_unsure"
        return {"method": method} | record | {name: scores[name] for name in names}

    records = [judged("dubio", model)]
    records += _cleanlab(model.embed(train), given, truth, model.embed(test), test_truth.to_numpy(), seed)
    if labels == "noisy":
        records.append(judged("dubio, empty cells as unlabelled", dubio.train(train, multi_label=True, seed=seed)))
        for _ in range(_ROUNDS):
            cards = model.next_checks(_CARDS)
            model.check(
                cards.path, [truth.at[cell] for cell in zip(cards.path, cards.tag, strict=True)], tags=cards.tag
            )
        records.append(
            judged(f"dubio, {_ROUNDS * _CARDS} checks", model) | {"certifies": _lowest_certified(model, test)}
        )
    return records


def _marks(table: pd.DataFrame, tags: list[str]) -> pd.DataFrame:
    return table.set_index("path").tags.str.get_dummies(";").reindex(columns=tags, fill_value=0).astype(bool)


def _flag_scores(flagged: pd.DataFrame, wrong: pd.DataFrame) -> Record:
    flagged, wrong = flagged.to_numpy(), wrong.to_numpy()
    found = {"flagged": flagged.mean(), "wrong_after": (flagged != wrong).mean()}
    if wrong.any():
        found |= {
            "flag_f1": 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()),
            "precision": wrong[flagged].mean(),
        }
    return found


def _lowest_certified(model: dubio.Model, sample: pd.DataFrame) -> float | None:
    for rate in (0.05, 0.07, 0.1, 0.15):
        try:
            model.calibrate(sample, max_error=rate)
        except dubio.DubioError:
            continue
        return rate
    return None


def _cleanlab(
    features: np.ndarray, given: pd.DataFrame, truth: pd.DataFrame, test: np.ndarray, test_truth: np.ndarray, seed: int
) -> list[Record]:
    """One regression for each tag. Its strength is the best for held-out labels."""
    from cleanlab.multilabel_classification.filter import find_multilabel_issues_per_class

    inputs, test = (normalize(each - features.mean(0)) for each in (features, test))
    marks, folds = given.to_numpy(), KFold(5, shuffle=True, random_state=seed)
    learnt, held = next(folds.split(inputs))

    def loss(model: OneVsRestClassifier) -> float:
        return log_loss(
            marks[held].ravel(), model.fit(inputs[learnt], marks[learnt]).predict_proba(inputs[held]).ravel()
        )

    model = min((OneVsRestClassifier(LogisticRegression(C=each, max_iter=300)) for each in _STRENGTHS), key=loss)
    held_out = cross_val_predict(model, inputs, marks, cv=folds, method="predict_proba")
    flags = find_multilabel_issues_per_class([np.flatnonzero(row).tolist() for row in marks], held_out, n_jobs=1)

    def f1(targets: np.ndarray) -> float:
        named = model.fit(inputs, targets).predict(test) > 0
        return 2 * (named & test_truth).sum() / (named.sum() + test_truth.sum())

    scores = _flag_scores(pd.DataFrame(flags), given != truth)
    return [
        {"method": "logistic regression and cleanlab", "micro_f1": f1(marks)} | scores,
        {"method": "the same, fitted again with the flags flipped", "micro_f1": f1(marks ^ flags)},
    ]


def _simulated(images: int, clarity: float, faded: float, random: np.random.Generator) -> TagOutcome:
    there, clear = random.random((images, len(_SHARES))) < _SHARES, random.random((images, 1)) >= faded
    logits = 4 * (clarity * (there * clear - 0.5) + random.normal(size=there.shape)) + logit(_SHARES)
    return TagOutcome(expit(logits), np.ones(images, bool), there, np.ones(images, bool), rare_tags(_SHARES))


def _simulate(clarity: float, faded: float) -> list[Record]:
    """Each trial tries to certify 5% three times on a growing sample, and is false if any of its certificates is."""
    random = np.random.default_rng(0)
    held_out, population = _simulated(2000, 4.0, 0.0, random), _simulated(200_000, clarity, faded, random)
    pilot = rules_to_certify(*estimate_tag_risk(held_out.probabilities, held_out.truth * 1.0, 1), {}, 0.05)
    trials = []
    for _ in range(_TRIALS):
        sample = vars(_simulated(max(_LOOKS), clarity, faded, random))
        looks = (
            TagOutcome(**{name: each[:size] for name, each in sample.items()} | {"rare": held_out.rare})
            for size in _LOOKS
        )
        trials.append({look.certify(pilot).level(0.05) for look in looks} - {None})
    tallies = {level: population.tallies(pilot.rule_at(level), [RARE, COMMON]) for level in set().union(*trials)}
    false = {level for level, (failures, images, _) in tallies.items() if (failures > 0.05 * images).any()}
    return [{"certified": np.mean(list(map(bool, trials))), "false": np.mean([bool(each & false) for each in trials])}]


def _scale() -> list[Record]:
    """Each tag is a direction in the colours of an image's quarters. They are on 0.1% to 30% of the images."""
    random = np.random.default_rng(0)
    colours = random.normal(size=(_IMAGES, 12))
    scores = colours @ random.normal(size=(12, _TAGS))
    there = scores.argsort(0).argsort(0) >= _IMAGES * (1 - 0.3 / np.arange(1, _TAGS + 1) ** 0.92)
    given = there ^ (random.random(there.shape) < np.where(there, 0.2, 0.05 * there.mean(0)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, own in enumerate(colours):
            quarters = own.reshape(2, 2, 3).repeat(4, 0).repeat(4, 1)
            # A texture of its own keeps the audit from comparing each image with many others as a copy.
            pixels = (128 + 40 * quarters + random.normal(0, 30, (8, 8, 1))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).resize((32, 32), Image.Resampling.NEAREST).save(folder / f"{number}.png")
        tags = [";".join(map(str, np.flatnonzero(row))) or "none" for row in given]
        pd.DataFrame({"path": [f"{number}.png" for number in range(_IMAGES)], "tags": tags}).to_csv(
            folder / "tags.csv", index=False
        )
        options = "--out", "run", "--multi-label", "--no-tune", "--model", "resnet18.a1_in1k", "--image-size", "32"
        trained = timed([*DUBIO, "train", "tags.csv", *options], {"DUBIO_CACHE": str(folder / "cache")}, folder)
        model = dubio.load(folder / "run")
        records = [{"step": "train"} | trained]
        for step in ("the first 20 checks", "the next 20"):
            cards, start = model.next_checks(_CARDS), time.perf_counter()
            answers = there[cards.path.str.removesuffix(".png").astype(int), cards.tag.astype(int)]
            model.check(cards.path, answers, tags=cards.tag)
            records.append({"step": step, "seconds": time.perf_counter() - start})
    return records


if __name__ == "__main__":
    cyclopts.run(main)
