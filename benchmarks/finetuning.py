"""`--finetune` against leaving it out, on the whole image alone. One seed each, as it is slow on a CPU."""

import time
from functools import partial
from pathlib import Path

import cyclopts
import label_sets
from cells import Cells
from label_sets import LabelSet

import dubio

_SMALL = {"image_size": 112, "mixed_precision": True}
# The options of both runs, and those of fine-tuning.
_TASKS = {
    "DINOv2-small at 112 px, last 2 blocks": (_SMALL, {"blocks": 2}),
    "resnet18 at 112 px, whole": (_SMALL | {"model": "resnet18.a1_in1k"}, {}),
    "DINOv2-small, last 2 blocks": ({}, {"blocks": 2}),
    "DINOv2-small at 56 px, whole": (_SMALL | {"image_size": 56}, {"epochs": 4}),
}
_SCORES = {"accuracy": ".1%", "ece": ".3f", "f1": ".3f", "answered": ".1%", "error_when_answered": ".1%"}
_SCORES |= {"kept": ".0f", "cpu_minutes": ".0f"}


def main(
    *, clothing: Path | None = None, tasks: tuple[str, ...] = tuple(_TASKS), runs: Path = Path("runs/finetuning")
) -> None:
    """Measure the missing cells on clothing's uniform20, then print all results. Training resumes from `runs`."""
    cells = Cells("finetuning")
    for task in tasks if clothing else ():
        labels, (both, own) = label_sets.class_folders(clothing, "uniform20"), _TASKS[task]
        for way, options in {"frozen": both, "--finetune": both | own | {"finetune": True}}.items():
            cells.fill({"task": task, "way": way}, partial(_score, labels, runs / task / way.strip("-"), options))
    print(cells.table(["task", "way"], _SCORES))


def _score(labels: LabelSet, out: Path, options: dict[str, object]) -> list[dict[str, object]]:
    start = time.process_time()
    model = dubio.train(labels.train, out=out, resume=True, tune=False, **options)
    issues, cost = model.label_issues(), {"cpu_minutes": (time.process_time() - start) / 60}
    kept = {"kept": float(", fine-tuned on " in model.summary())}
    return [model.evaluate(labels.test) | labels.flag_scores(issues.path[issues.flagged]) | cost | kept]


if __name__ == "__main__":
    cyclopts.run(main)
