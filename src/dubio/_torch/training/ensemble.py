"""The trainings that make one model, in turn and resumably: the method's trials, then each member of an ensemble."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dubio._arrays import Array
from dubio._console import note
from dubio._errors import DivergedError, DubioError
from dubio._noise.targets import Targets
from dubio._torch.devices import is_out_of_memory
from dubio._torch.models.backbones import Backbone
from dubio._torch.models.heads import Head
from dubio._torch.training.methods import classifier_for, method_for
from dubio._torch.training.recipe import NetworkTask, Recipe
from dubio._torch.training.trainer import Trained, Trainer, mixed_seed, seed_torch
from dubio._training.checkpoint import Checkpoint


def train_networks(
    task: NetworkTask, recipe: Recipe, targets: Targets, checkpoint: Checkpoint | None, kind: type[Trainer] = Trainer
) -> Trained:
    settings, trainings = task.settings, _Trainings(task, recipe, targets, checkpoint, kind)
    hyperparameters = method_for(settings, task.classes).search(trainings.trial)
    members = [trainings.member(index, hyperparameters) for index in range(settings.ensemble)]
    return members[0] if len(members) == 1 else _joined(members, task)


class _Trainings:
    """In the stored state, a name with a slash belongs to a finished training, and the rest to the one after those."""

    def __init__(
        self, task: NetworkTask, recipe: Recipe, targets: Targets, checkpoint: Checkpoint | None, kind: type[Trainer]
    ) -> None:
        self._task, self._recipe, self._targets, self._checkpoint = task, recipe, targets, checkpoint
        state = (checkpoint and checkpoint.load()) or {}
        self._finished = {name: tensor for name, tensor in state.items() if "/" in name}
        self._unfinished = {name: tensor for name, tensor in state.items() if "/" not in name}
        self._kind, self._trials = kind, 0

    def trial(self, hyperparameters: Array) -> float:
        """Train with these hyperparameters, and return the best accuracy on the validation labels."""
        self._trials += 1
        key = f"trial {self._trials}/score"
        if key not in self._finished:
            schedule = replace(self._recipe.schedule, epochs=self._recipe.trial_epochs or self._recipe.schedule.epochs)
            trainer = self._trainer(0, hyperparameters, replace(self._recipe, schedule=schedule))
            self._train(trainer, f"Trying schedule {self._trials}")
            self._finished[key] = torch.tensor(max(epoch["validation_accuracy"] for epoch in trainer.result().history))
        return self._finished[key].item()

    def member(self, index: int, hyperparameters: Array | None) -> Trained:
        trainer, prefix = self._trainer(index, hyperparameters, self._recipe), f"member {index}/"
        if state := {name.removeprefix(prefix): each for name, each in self._finished.items() if prefix in name}:
            _restore(trainer, state)
        else:
            self._train(trainer, "Training" if self._task.settings.ensemble == 1 else f"Training network {index + 1}")
            self._finished |= {prefix + name: tensor for name, tensor in trainer.state().items()}
        return trainer.result()

    def _trainer(self, member: int, hyperparameters: Array | None, recipe: Recipe) -> Trainer:
        settings, backbone = self._task.settings, self._task.backbone
        if member:
            settings = replace(settings, seed=mixed_seed(settings.seed, member))
        seed_torch(settings.seed)
        method = method_for(settings, self._task.classes)
        method.hyperparameters = hyperparameters
        backbone = backbone.sibling() if member else copy.deepcopy(backbone)
        return self._kind(replace(self._task, backbone=backbone, settings=settings), self._targets, method, recipe)

    def _train(self, trainer: Trainer, description: str) -> None:
        if self._unfinished:
            _restore(trainer, self._unfinished)
            note(f"Resuming after epoch {len(self._unfinished['history'])}.")
            self._unfinished = {}
        try:
            for _ in trainer.epochs(description):
                if self._checkpoint:
                    self._checkpoint.save(self._finished | trainer.state())
        except DivergedError:
            if self._checkpoint:  # Resuming would diverge again, and the checkpoint would block a try at another rate.
                self._checkpoint.remove()
            raise


def _restore(trainer: Trainer, state: dict[str, Tensor]) -> None:
    try:
        trainer.restore(state)
    except (KeyError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise DubioError(
            "The unfinished training does not fit the network that --model names now. "
            "Start again: leave out --resume, and pass --overwrite."
        ) from error


def _joined(members: list[Trained], task: NetworkTask) -> Trained:
    """One backbone that joins their features, and a head in which each member reads only its own."""
    backbone = Backbone.joined([member.classifier.backbone for member in members])
    head = Head.joined([member.classifier.head for member in members])
    classifier = classifier_for(backbone, head, task.classes, task.settings).to(task.runtime.device)
    history = [
        {name: float(np.mean([each[name] for each in epoch])) for name in epoch[0]}
        for epoch in zip(*(member.history for member in members), strict=True)
    ]
    return Trained(classifier, history)
