"""Forward passes and accuracy of adaptive views and of tuning from a bank, for a CNN trained from scratch."""

from functools import partial
from pathlib import Path

import algorithm_1
import cyclopts
import label_sets
import numpy as np
import pandas as pd
import torch
from cells import Cells

import dubio
from dubio._data.images import load_image

_TRAINING, _TUNING, _TEST = 15_000, 250, 3_000
_TUNED_VIEWS = 17  # the most that dubio draws; the paper's 50 would triple the swarm's passes


def main(*, cifar: Path | None = None, run: Path = Path("runs/fewer-views"), mixed_precision: bool = False) -> None:
    """Measure the missing cells if the data are given, then print all results. Training resumes from `run`."""
    cells = Cells("fewer_views")
    if cifar:
        labels = label_sets.cifar(cifar, "clean", _TRAINING + _TUNING, _TEST, 32, 0)
        train, tuning = labels.train[:_TRAINING], labels.train[_TRAINING:]
        model = dubio.train(train, out=run, resume=True, model="cnn9-small", epochs=12, mixed_precision=mixed_precision)
        for way, views in {"dubio": None, "--views 1": 1, "--views 50": 50}.items():
            cells.fill({"work": "predict", "way": way}, partial(_predicting, model, labels.test, views))
        cells.fill({"work": "tune", "way": "dubio"}, partial(_tuning, run, tuning, labels.test))
        cells.fill({"work": "tune", "way": "Algorithm 1"}, partial(_literal_tuning, model, tuning, labels.test))
    print(cells.table(["work", "way"], {"tuning_passes": ",.0f", "views": ".2f", "accuracy": ".1%"}))


def _predicting(model: dubio.Model, test: pd.DataFrame, views: int | None) -> list[dict[str, object]]:
    scores = model.evaluate(test, views=views)
    return [{"views": scores["mean_views"], "accuracy": scores["accuracy"]}]


def _tuning(run: Path, tuning: pd.DataFrame, test: pd.DataFrame) -> list[dict[str, object]]:
    model = dubio.load(run, device="cpu")
    model._saved = None  # Tuning would change its folder.
    passes = _counter(model)
    model.tune(tuning, views=_TUNED_VIEWS)
    return [{"tuning_passes": sum(passes)} | _predicting(model, test, None)[0]]


def _literal_tuning(model: dubio.Model, tuning: pd.DataFrame, test: pd.DataFrame) -> list[dict[str, object]]:
    classifier, passes = model._run.classifier.eval(), _counter(model)

    def network(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast("cpu", enabled=model._run.settings.mixed_precision):
            parts = [classifier(part.contiguous(memory_format=torch.channels_last))[0] for part in images.split(256)]
        return torch.cat(parts)[:, :-1], torch.cat(parts)[:, -1]

    def tensors(table: pd.DataFrame) -> tuple[torch.Tensor, torch.Tensor]:
        pixels = torch.from_numpy(np.stack([load_image(Path(path), 32) for path in table.path]))
        return pixels.permute(0, 3, 1, 2) / 255, torch.tensor([model.classes.index(label) for label in table.label])

    vote, (images, labels) = algorithm_1.tuned_vote(network, *tensors(tuning), _TUNED_VIEWS, seed=0), tensors(test)
    record = {"tuning_passes": sum(passes), "views": _TUNED_VIEWS}
    return [record | {"accuracy": (vote(images, _TUNED_VIEWS) == labels).double().mean().item()}]


def _counter(model: dubio.Model) -> list[int]:
    sizes: list[int] = []
    model._run.backbone.module().register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


if __name__ == "__main__":
    cyclopts.run(main)
