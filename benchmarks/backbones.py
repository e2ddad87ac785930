"""Three backbones and the class names, over stored features. It uses the whole image alone."""

import time
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import cyclopts
import label_sets
import numpy as np
import peers
import torch
from cells import SEEDS, Cells
from problems import f1
from stored_features import Problem, Verdict

from dubio._arrays import Array
from dubio._head.names import Sample, weigh_names
from dubio._models.text_tower import NameVectors
from dubio._noise.labels import Labels
from dubio._settings import CAPTIONED_MODEL, TrainSettings
from dubio._torch.models.pretrained import fetch_backbone, fetch_names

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
_TIMED_BATCHES, _BATCH_SIZE = 8, 4
Record = dict[str, object]


def main(
    *,
    data: Path | None = None,
    models: tuple[str, ...] = tuple(_PRECISIONS),
    features: Path = Path("runs/features"),
    speed: bool = False,
) -> None:
    """Measure the missing cells for the data given, then print all results.

    Args:
        data: The folder that holds clothing/ and labelme/.
        models: Measure only these.
        features: Where features are stored. They are extracted on first use.
        speed: Time the backbones too, which needs an idle machine.
    """
    cells = Cells("backbones")
    for (name, labels), model in product(_LABELS if data else (), models):
        label_set = label_sets.class_folders(data / name, labels)
        label_set = replace(label_set, options={"model": model} | _PRECISIONS[model])
        problem, classes = (
            cache(partial(Problem.of, label_set, features / name)),
            tuple(np.unique(label_set.truth[label_set.train.path])),
        )
        for seed in SEEDS:
            key = {"labels": f"{name} {labels}", "model": model, "seed": seed}
            cells.fill(key, lambda: _score(problem(), model.split()[0], classes, seed))  # noqa: B023
    for model in dict.fromkeys(each.split()[0] for each in models) if speed else ():
        cells.fill({"labels": "none", "model": model}, partial(_time, model))
    print(cells.table(["labels", "model", "way"], {"accuracy": ".1%", "f1": ".3f", "flagged": ".1%", "weight": ".2f"}))
    print(cells.table(["model"], {"images_a_second": ".1f"}))


def _score(problem: Problem, model: str, classes: tuple[str, ...], seed: int) -> list[Record]:
    logits, test = problem.logits(TrainSettings(seed=seed))
    flagged, _, cleaned = peers.regression_and_cleanlab(
        problem.features, problem.labels.label, problem.test_features, seed
    )
    accuracy = np.mean(cleaned.argmax(1) == problem.test_labels)
    records = [
        {"way": "no names"} | _judged(problem, logits, test),
        {"way": "cleanlab", "accuracy": accuracy, "f1": f1(flagged, problem.wrong), "flagged": flagged.mean()},
    ]
    if (names := _names(model, classes, described=False)) is None:
        return records
    order = np.arange(names.vectors.shape[1])
    order[: len(classes)] = np.roll(cycle := np.random.default_rng(seed).permutation(len(classes)), 1)[
        np.argsort(cycle)
    ]
    ways = {"names": names, "shuffled names": replace(names, vectors=names.vectors[:, order])}
    if _DESCRIPTIONS.keys() & classes:
        ways["descriptions"] = _names(model, classes, described=True)
    labelled, nothing = Sample(problem.features, logits), Sample(problem.features[:0], logits[:0])
    for way, vectors in ways.items():
        module, findings = weigh_names(vectors, labelled, problem.labels, nothing, allow_mistakes=True)
        own, new = module(logits, problem.features), module(test, problem.test_features)
        records.append({"way": way, "weight": findings.weight} | _judged(problem, own, new))
        if way != "shuffled names" and not problem.wrong.any() and seed == SEEDS[0]:  # Nothing in it is random.
            module = weigh_names(vectors, nothing, Labels.single(np.zeros(0, int)), labelled, allow_mistakes=False)[0]
            right = module(test, problem.test_features).argmax(1) == problem.test_labels
            records.append({"way": f"{way}, no labels", "accuracy": right.mean()})
    return records


@cache
def _names(model: str, classes: tuple[str, ...], *, described: bool) -> NameVectors | None:
    return fetch_names(model, classes, _DESCRIPTIONS if described else {})


def _judged(problem: Problem, logits: Array, test: Array) -> Record:
    verdict = Verdict(problem, logits)
    right = verdict.evidence.calibration(logits).logits(test).argmax(1) == problem.test_labels
    return {"accuracy": right.mean(), "f1": verdict.f1, "flagged": verdict.issues.flagged.mean()}


@torch.no_grad()
def _time(model: str) -> list[Record]:
    backbone = fetch_backbone(model, None).eval()
    backbone(images := torch.rand(_BATCH_SIZE, 3, *[backbone.architecture.image_size] * 2))
    start = time.perf_counter()
    for _ in range(_TIMED_BATCHES):
        backbone(images)
    return [{"images_a_second": _TIMED_BATCHES * _BATCH_SIZE / (time.perf_counter() - start)}]


if __name__ == "__main__":
    cyclopts.run(main)
