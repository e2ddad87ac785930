"""How many wrong labels a network learns as its training goes on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from dubio._arrays import Array
from dubio._noise.targets import Targets
from dubio._torch.models.classifier import Classifier
from dubio._torch.reproduce.protocol import PublishedTrainer
from dubio._torch.reproduce.views import Viewer
from dubio._torch.training.methods.base import Method
from dubio._torch.training.recipe import NetworkTask, Recipe
from dubio._torch.training.trainer import Trained

_RECORDED_EPOCHS = 15


@dataclass(frozen=True)
class Watched(Trained):
    last: Classifier
    answers: dict[int, Array]  # by the epochs done: the class given to each whole image, learnt or held out


class WatchedTrainer(PublishedTrainer):
    """It trains just as its parent does, and also keeps the last network and some epochs' answers."""

    def __init__(self, task: NetworkTask, targets: Targets, method: Method, recipe: Recipe) -> None:
        super().__init__(task, targets, method, recipe)
        self._recorded_epochs = np.unique(
            np.ceil(np.arange(1, _RECORDED_EPOCHS + 1) * recipe.schedule.epochs / _RECORDED_EPOCHS)
        ).astype(int)
        self._answers = nn.Module()
        self._answers.register_buffer(
            "classes", torch.zeros(len(self._recorded_epochs), len(task.images), dtype=torch.long)
        )

    def result(self) -> Watched:
        answers = dict(zip(self._recorded_epochs.tolist(), self._answers.get_buffer("classes").numpy(), strict=True))
        return Watched(self._best, self._history, self._network, answers)

    def _modules(self) -> nn.Module:
        return nn.ModuleDict(dict(super()._modules().named_children(), networks=self._networks, answers=self._answers))

    def _end_epoch(self, own_loss: float) -> None:
        super()._end_epoch(own_loss)
        for place in np.flatnonzero(self._recorded_epochs == len(self._history)):
            answers = Viewer.of(self._network, self._task.runtime).answers(np.array(self._task.images.sources))
            self._answers.get_buffer("classes")[place] = torch.from_numpy(answers)


def agreement(answers: Array, given: Array, true: Array, held_out: Array) -> dict[str, float]:
    """The share of each kind of label that the answers repeat.

    A network repeats some wrong labels without memorising, by its own errors. Held-out images show how many.
    """
    repeated, wrong = answers == given, given != true
    kinds = {
        "wrong labels": repeated[wrong & ~held_out],
        "right labels": repeated[~wrong & ~held_out],
        "held-out wrong labels": repeated[wrong & held_out],
        "held-out true classes": (answers == true)[held_out],
    }
    return {name: float(values.mean()) for name, values in kinds.items() if len(values)}
