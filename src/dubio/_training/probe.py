"""The linear probe: one head on frozen features for each fold, trained side by side."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dubio._arrays import Array, normalised
from dubio._console import progress
from dubio._inference.devices import Runtime
from dubio._models.fitted_head import FittedHead
from dubio._models.heads import Head
from dubio._noise.calibration import Calibration
from dubio._noise.constants import MOST_CELLS_TO_COMPARE
from dubio._noise.fit import fit_noise, held_out_fit
from dubio._noise.labels import Labels
from dubio._noise.model import LabelNoise
from dubio._settings import TrainSettings
from dubio._training.kernel import coordinates_of, fit_kernel
from dubio._training.loop import Schedule, run_epochs
from dubio._training.methods import method_for
from dubio._training.methods.base import Batch
from dubio._training.recipe import Targets

FOLDS = 5
# Each search for a weight penalty starts here, and goes on in steps of this factor while they gain this many nats.
_FIRST_RIDGE_PENALTY, _FIRST_PENALTY, _PENALTY_FACTOR, _LEAST_GAIN = 1.0, 0.1, 3.0, 1.0
_EM_ROUNDS = 4
_RIDGE_GAIN = 8.0  # brings least-squares outputs near the scale of logits
_BATCH_SIZE = 512
_FEWEST_STEPS, _FEWEST_EPOCHS = 150, 8
_LEARNING_RATE, _BIAS_RATE_SHARE = 0.4, 0.25


@dataclass(frozen=True)
class _Candidate:
    head: Head
    logits: Array  # out of fold
    calibration: Calibration
    score: float  # the log-likelihood of the labels under those logits
    noise: LabelNoise | None


def train_probe(features: Array, labels: Labels, folds: Array, classes: int, settings: TrainSettings) -> FittedHead:
    """Ridge regression gives a first noise model, and the head is trained through it.

    Every choice is made by the likelihood of held-out labels under their own noise model.
    """
    fitter, targets = _Fitter(features, labels, folds, classes, settings), Targets.trusting(labels, classes)
    if not settings.needs_transition:
        return fitter.fitted(fitter.trained(targets).head)
    ridge, refined = fitter.ridge()
    # The fit that ranked it may have seen too few images of each class to tell which are mixed up.
    noise = refined.noise if refined.logits.size <= MOST_CELLS_TO_COMPARE else None
    noise = noise or fit_noise(refined.logits, labels, with_range=False)
    trained = fitter.trained(Targets.allowing_for(noise, refined.logits, labels))
    # Ridge regression is the steadier where mistakes are spread widely, and the mean of the two beats either.
    # The refined one is not used here: through the other images' posteriors it has seen a little of each label.
    return fitter.fitted(_blend(trained, ridge, classes) if settings.corrected else trained.head)


def best_penalty(first: float, candidate: Callable[[float], _Candidate]) -> _Candidate:
    """Walk from the first penalty, either way, until a step gains too little. The search has no edge to stop at."""
    best = candidate(penalty := first)
    for factor in (_PENALTY_FACTOR, 1 / _PENALTY_FACTOR):
        while (tried := candidate(penalty * factor)).score > best.score + _LEAST_GAIN:
            best, penalty = tried, penalty * factor
        if penalty != first:
            break
    return best


class _Fitter:
    """It works on the CPU: the matrices are small, and MPS has no float64."""

    def __init__(self, features: Array, labels: Labels, folds: Array, classes: int, settings: TrainSettings) -> None:
        self._labels, self._classes, self._settings = labels, classes, settings
        self._method = method_for(settings, classes)
        self._folds, self._members = torch.from_numpy(folds), int(folds.max()) + 1
        members, self._kernel = self._method.networks * self._members, fit_kernel(features)
        self._blank = self._method.new_head(len(self._kernel.offset), members)
        self._coordinates = torch.from_numpy(coordinates_of(features, self._kernel))
        self._learns = self._folds != torch.arange(members)[:, None] % self._members  # [members, images]

    def fitted(self, head: Head) -> FittedHead:
        return replace(head.fitted(self._method.readout), kernel=self._kernel)

    def ridge(self) -> tuple[_Candidate, _Candidate]:
        """Ridge regression on the labels, and then on their posterior, by expectation-maximisation."""
        held_out = [self._coordinates[~learns] for learns in self._learns[: self._members]]
        grams = torch.stack([inputs.T @ inputs for inputs in held_out]).double()

        @functools.lru_cache(maxsize=1)
        def factors(penalty: float) -> Any:
            return torch.linalg.lu_factor(grams.sum(0) - grams + penalty * torch.eye(grams.shape[1]))

        def candidate(shares: Array, penalty: float) -> _Candidate:
            targets = torch.from_numpy(shares - shares.mean(0)).float()
            moments = torch.stack([inputs.T @ targets[self._folds == fold] for fold, inputs in enumerate(held_out)])
            weights = torch.linalg.lu_solve(*factors(penalty), (moments.sum(0) - moments).double())
            head = copy.deepcopy(self._blank)
            head.keep_first(self._members)
            head.weight.data[..., : self._classes] = _RIDGE_GAIN * weights.transpose(0, 1)
            return self._judge(head)

        votes = normalised(self._labels.counts(self._classes))
        with progress("Looking for wrong labels", 2 * _EM_ROUNDS) as advance:
            first = last = best_penalty(_FIRST_RIDGE_PENALTY, functools.partial(candidate, votes))
            advance(_EM_ROUNDS)  # The search takes about as many fits as the rounds do.
            for _ in range(_EM_ROUNDS):
                assert last.noise is not None
                last = candidate(last.noise.posterior(last.logits, self._labels), _FIRST_RIDGE_PENALTY)
                advance(1)
        return first, last

    def trained(self, targets: Targets) -> _Candidate:
        def accuracy(hyperparameters: Array) -> float:
            self._method.hyperparameters = hyperparameters
            return float(np.mean(self._out_of_fold(self._train(targets, _FIRST_PENALTY)).argmax(1) == targets.labels))

        self._method.transition = None if targets.transition is None else torch.from_numpy(targets.transition).float()
        self._method.hyperparameters = self._method.search(accuracy)
        return best_penalty(_FIRST_PENALTY, lambda penalty: self._judge(self._train(targets, penalty)))

    def _judge(self, head: Head) -> _Candidate:
        logits = self._out_of_fold(head)
        score, calibration, noise = held_out_fit(logits, self._labels, allow_mistakes=self._settings.noise_model)
        return _Candidate(head, logits, calibration, score, noise)

    def _train(self, targets: Targets, penalty: float) -> Head:
        method, settings, images = self._method, self._settings, len(self._labels)
        batch_size, rate = settings.batch_size or _BATCH_SIZE, settings.learning_rate or _LEARNING_RATE
        epochs = settings.epochs or max(_FEWEST_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(images / batch_size)))
        head, schedule = copy.deepcopy(self._blank), Schedule(images, epochs, batch_size)
        if method.networks > 1:
            head.jitter()
        method.begin(labels := torch.from_numpy(targets.labels), len(self._learns), epochs)
        weights: dict[str, Any] = {"params": [head.weight], "lr": rate, "weight_decay": penalty / images}
        optimiser = torch.optim.Adam(
            [weights, {"params": [head.bias]}], _BIAS_RATE_SHARE * rate, (0.9, 0.99), fused=True
        )
        losses = functools.partial(self._losses, head, labels, torch.from_numpy(targets.trusted))
        with progress(f"Training with the penalty {penalty:.2g}", schedule.steps) as advance:
            list(run_epochs(losses, method, optimiser, schedule, Runtime(torch.device("cpu")), advance))
        head.keep_first(self._members)
        return head

    def _losses(self, head: Head, labels: Tensor, trusted: Tensor, batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
        for ids in batches:
            batch = Batch(head(self._coordinates[ids]), labels[ids], trusted[ids], ids, self._learns[:, ids])
            yield (self._method.training_losses(batch) * batch.learns).sum() / len(ids)

    @torch.no_grad()
    def _out_of_fold(self, head: Head) -> Array:
        logits = []
        for ids in torch.arange(len(self._folds)).split(_BATCH_SIZE):
            outputs = head(self._coordinates[ids])[self._folds[ids], torch.arange(len(ids))]
            logits.append(self._method.readout(outputs)[:, : self._classes])
        return torch.cat(logits).numpy()


@torch.no_grad()
def _blend(trained: _Candidate, ridge: _Candidate, classes: int) -> Head:
    """The mean of their calibrated logits, with the trained head's variance."""
    head = copy.deepcopy(trained.head)
    pairs = [(candidate.head, candidate.calibration) for candidate in (trained, ridge)]
    head.weight[..., :classes] = sum(each.weight[..., :classes] / fit.temperature for each, fit in pairs) / 2
    head.bias[:, :classes] = (
        sum(each.bias[:, :classes] / fit.temperature + torch.from_numpy(fit.offsets) for each, fit in pairs) / 2
    )
    return head
