"""The trainings that make one model, in turn and resumably: S2E's trials, then each member of an ensemble."""

import copy
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from scipy.special import log_softmax, logsumexp
from torch import Tensor

from dubio._console import note
from dubio._engine.classifier import Classifier
from dubio._engine.end_to_end import Trained, Trainer, mixed_seed, seed_torch
from dubio._engine.job import Job
from dubio._engine.methods import method_for
from dubio._engine.methods.s2e import SearchedCoTeaching
from dubio._engine.recipe import Recipe
from dubio._errors import DubioError
from dubio._nn.backbones import Backbone
from dubio._nn.heads import Head
from dubio._outputs import Array
from dubio._stats.forgetting import DEFAULT_TRIALS, search_forgetting
from dubio._stats.witnesses import Witnesses


class Store(Protocol):
    def load(self) -> dict[str, Tensor] | None: ...

    def save(self, state: dict[str, Tensor]) -> None: ...


def train_networks(job: Job, recipe: Recipe, witnesses: Witnesses, store: Store | None) -> Trained:
    settings, stages = job.settings, _Stages(job, recipe, witnesses, store)
    curve = None
    if settings.method == "s2e":
        curve = search_forgetting(stages.trial, settings.trials or DEFAULT_TRIALS, settings.seed)
    members = [stages.member(index, curve) for index in range(settings.ensemble)]
    return members[0] if len(members) == 1 else _together(members, job)


class _Stages:
    """In the stored state, a name with a slash belongs to a finished training, and the rest to the one after those."""

    def __init__(self, job: Job, recipe: Recipe, witnesses: Witnesses, store: Store | None) -> None:
        self._job, self._recipe, self._witnesses, self._store = job, recipe, witnesses, store
        state = (store and store.load()) or {}
        self._finished = {name: tensor for name, tensor in state.items() if "/" in name}
        self._unfinished = {name: tensor for name, tensor in state.items() if "/" not in name}
        self._trials = 0

    def trial(self, curve: Array) -> float:
        """The best accuracy on the validation labels."""
        self._trials += 1
        key = f"trial {self._trials}/score"
        if key not in self._finished:
            schedule = replace(self._recipe.schedule, epochs=self._recipe.trial_epochs or self._recipe.schedule.epochs)
            trainer = self._trainer(0, curve, replace(self._recipe, schedule=schedule))
            self._train(trainer, f"Trying schedule {self._trials}")
            self._finished[key] = torch.tensor(max(epoch["validation_accuracy"] for epoch in trainer.result().history))
        return self._finished[key].item()

    def member(self, index: int, curve: Array | None) -> Trained:
        trainer, prefix = self._trainer(index, curve, self._recipe), f"member {index}/"
        if state := {name.removeprefix(prefix): each for name, each in self._finished.items() if prefix in name}:
            _restore(trainer, state)
        else:
            self._train(trainer, "Training" if self._job.settings.ensemble == 1 else f"Training network {index + 1}")
            self._finished |= {prefix + name: tensor for name, tensor in trainer.state().items()}
        return trainer.result()

    def _trainer(self, member: int, curve: Array | None, recipe: Recipe) -> Trainer:
        settings, backbone = self._job.settings, self._job.backbone
        if member:
            settings = replace(settings, seed=mixed_seed(settings.seed, member))
        seed_torch(settings.seed)
        method = method_for(settings, self._job.classes)
        if isinstance(method, SearchedCoTeaching):
            assert curve is not None
            method.curve = curve
        backbone = backbone.sibling() if member else copy.deepcopy(backbone)
        return Trainer(replace(self._job, backbone=backbone, settings=settings), method, recipe)

    def _train(self, trainer: Trainer, description: str) -> None:
        if self._unfinished:
            _restore(trainer, self._unfinished)
            note(f"Resuming after epoch {len(self._unfinished['history'])}.")
            self._unfinished = {}
        for _ in trainer.epochs(self._witnesses, description):
            if self._store:
                self._store.save(self._finished | trainer.state())


def _restore(trainer: Trainer, state: dict[str, Tensor]) -> None:
    try:
        trainer.restore(state)
    except (KeyError, RuntimeError) as error:
        raise DubioError(
            "The unfinished training does not fit the network that --model names now. "
            "Start again: leave out --resume, and pass --overwrite."
        ) from error


def _together(members: list[Trained], job: Job) -> Trained:
    """One backbone that joins their features, and a head in which each member reads only its own."""
    backbone = Backbone.joined([member.classifier.backbone for member in members])
    head = Head.joined([member.classifier.head for member in members])
    classifier = Classifier(backbone, head, job.classes, job.settings).to(job.runtime.device)
    remembered = logsumexp([log_softmax(member.remembered_logits, axis=1) for member in members], axis=0)
    history = [
        {name: float(np.mean([each[name] for each in epoch])) for name in epoch[0]}
        for epoch in zip(*(member.history for member in members), strict=True)
    ]
    return Trained(classifier, remembered, history)
