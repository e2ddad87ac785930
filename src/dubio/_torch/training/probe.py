"""The paper's comparison methods on a frozen backbone: one head for each fold, trained side by side with Adam."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubio._arrays import Array
from dubio._console import progress
from dubio._head.members import Members
from dubio._noise.targets import Targets
from dubio._settings import TrainSettings
from dubio._torch.devices import Runtime
from dubio._torch.training.loop import Schedule, run_epochs
from dubio._torch.training.methods import method_for
from dubio._torch.training.methods.base import Batch

_BATCH_SIZE = 512
_FEWEST_STEPS, _FEWEST_EPOCHS = 150, 8
_LEARNING_RATE, _BIAS_RATE_SHARE = 0.4, 0.25


def comparison_trainer(
    members: Members, targets: Targets, classes: int, settings: TrainSettings, first_penalty: float
) -> Callable[[float], Array]:
    """A function from a weight penalty to the members' weights. The matrices are small, so it works on the CPU."""
    method, coordinates = method_for(settings, classes), torch.from_numpy(members.coordinates())
    labels, trusted = torch.from_numpy(targets.labels), torch.from_numpy(targets.trusted)
    learns = torch.from_numpy(members.folds) != torch.arange(method.networks * members.count)[:, None] % members.count
    batch_size, rate = settings.batch_size or _BATCH_SIZE, settings.learning_rate or _LEARNING_RATE
    epochs = settings.epochs or max(_FEWEST_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(len(labels) / batch_size)))
    schedule, runtime = Schedule(len(labels), epochs, batch_size), Runtime(torch.device("cpu"))

    def train(penalty: float) -> Array:
        head = method.new_head(coordinates.shape[1], len(learns))

        def losses(batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
            for ids in batches:
                batch = Batch(head(coordinates[ids]), labels[ids], trusted[ids], ids, learns[:, ids])
                yield (method.training_losses(batch) * batch.learns).sum() / len(ids)

        groups: list[dict[str, Any]] = [
            {"params": [head.weight], "lr": rate, "weight_decay": penalty / len(labels)},
            {"params": [head.bias], "lr": _BIAS_RATE_SHARE * rate},
        ]
        optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        with (
            runtime.seeded(settings.seed),
            progress(f"Training with the penalty {penalty:.2g}", schedule.steps) as advance,
        ):
            if method.networks > 1:
                head.jitter()
            method.begin(labels, len(learns), epochs)
            list(run_epochs(losses, method, optimiser, schedule, runtime, advance))
        return torch.cat([head.weight, head.bias[None]]).detach().permute(1, 2, 0)[: members.count].numpy()

    def accuracy(hyperparameters: Array) -> float:
        method.hyperparameters = hyperparameters
        answers = method.readout(members.out_of_fold(train(first_penalty)))[:, :classes].argmax(1)
        return float(np.mean(answers == targets.labels))

    method.transition = None if targets.transition is None else torch.from_numpy(targets.transition).float()
    method.hyperparameters = method.search(accuracy)
    return train
