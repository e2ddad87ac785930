"""A head on frozen features: one member for each fold, trained side by side, so every image has an honest score."""

import copy
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dubio._console import progress
from dubio._engine.devices import Runtime
from dubio._engine.loop import Schedule, run_epochs
from dubio._engine.methods import METHODS, Batch
from dubio._nn.heads import MAX_LANDMARKS, Head
from dubio._outputs import Array
from dubio._settings import TrainSettings
from dubio._stats.noise import Noise, Observations
from dubio._stats.noise_fit import fit_labels

FOLDS = 5
_RIDGE_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)
_RIDGE_GAIN = 8.0  # brings least-squares outputs near the scale of logits
_PENALTIES = (0.1, 0.3, 0.9)
_BATCH_SIZE = 512
_FEWEST_STEPS, _FEWEST_EPOCHS = 150, 8
_LEARNING_RATE, _BIAS_RATE_SHARE = 0.4, 0.25
_MOST_JUDGED = 10_000


@dataclass(frozen=True)
class _Candidate:
    head: Head
    noise: Noise
    likelihood: float  # of the held-out labels


def train_head(
    features: Array, labels: Array, reviewed: Array, folds: Array, classes: int, settings: TrainSettings
) -> Head:
    """Ridge regression gives a first noise model, and the head is trained through it.

    Every choice is made by the likelihood of held-out labels under their own noise model.
    """
    fitter = _Fitter(features, labels, reviewed, folds, classes, settings)
    ridge = max(map(fitter.judge, fitter.ridge_heads()), key=_likelihood) if settings.noise_model else None
    transition = None if ridge is None else torch.from_numpy(ridge.noise.transition()).float()
    best = max(map(fitter.judge, fitter.trained_heads(transition)), key=_likelihood)
    if ridge is not None:
        # Ridge regression is the steadier where mistakes are spread widely, and the worse where they pair classes.
        best = max(best, fitter.judge(_blend(best, ridge, classes)), key=_likelihood)
    return best.head


class _Fitter:
    """Works on the CPU: the matrices are small, and MPS has no float64."""

    def __init__(
        self, features: Array, labels: Array, reviewed: Array, folds: Array, classes: int, settings: TrainSettings
    ) -> None:
        self._settings, self._classes = settings, classes
        self._method = METHODS[settings.method](classes, settings.smoothing)
        self._labels, self._reviewed, self._folds = map(torch.from_numpy, (labels, reviewed, folds))
        outputs, landmarks = len(self._method.initial_bias()), min(len(features), MAX_LANDMARKS)
        self._blank = Head(features.shape[1], outputs, int(folds.max()) + 1, landmarks)
        self._blank.bias.data[:] = self._method.initial_bias()
        self._coordinates = self._blank.fit_kernel(torch.from_numpy(features))
        self._learns = self._folds != torch.arange(len(self._blank.bias))[:, None]  # [members, images]
        self._judged = torch.randperm(len(labels))[:_MOST_JUDGED]

    @torch.no_grad()
    def judge(self, head: Head) -> _Candidate:
        images = self._judged
        logits = head.linear(self._coordinates[images])[self._folds[images], torch.arange(len(images))]
        seen = Observations.of(logits[:, : self._classes].numpy(), self._labels[images].numpy())
        noise = fit_labels(seen, allow_mistakes=self._settings.noise_model, by_hardness=False)
        return _Candidate(head, noise, noise.log_likelihood(seen))

    def ridge_heads(self) -> Iterator[Head]:
        targets = functional.one_hot(self._labels, self._classes).float()
        targets -= targets.mean(0)
        held_out = ((self._coordinates[~learns], targets[~learns]) for learns in self._learns)
        products = [(inputs.T @ inputs, inputs.T @ wanted) for inputs, wanted in held_out]
        grams, moments = map(torch.stack, zip(*products, strict=True))
        grams, moments = grams.sum(0) - grams, moments.sum(0) - moments
        with progress("Estimating label noise", len(_RIDGE_PENALTIES)) as advance:
            for penalty in _RIDGE_PENALTIES:
                factors = torch.linalg.cholesky(grams + penalty * torch.eye(grams.shape[1]))
                head = copy.deepcopy(self._blank)
                head.weight.data[..., : self._classes] = _RIDGE_GAIN * torch.cholesky_solve(moments, factors).transpose(
                    0, 1
                )
                yield head
                advance(1)

    def trained_heads(self, transition: Tensor | None) -> Iterator[Head]:
        self._method.transition = transition
        images, batch_size = len(self._labels), self._settings.batch_size or _BATCH_SIZE
        epochs = max(_FEWEST_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(images / batch_size)))
        schedule = Schedule(images, self._settings.epochs or epochs, batch_size)
        with progress("Training", len(_PENALTIES) * schedule.steps) as advance:
            for penalty in _PENALTIES:
                head = copy.deepcopy(self._blank)
                rate = self._settings.learning_rate or _LEARNING_RATE
                weights: dict[str, Any] = {"params": [head.weight], "lr": rate, "weight_decay": penalty / images}
                optimiser = torch.optim.Adam([weights, {"params": [head.bias]}], _BIAS_RATE_SHARE * rate, (0.9, 0.99))
                losses = functools.partial(self._losses, head)
                list(run_epochs(losses, optimiser, schedule, Runtime(torch.device("cpu")), advance))
                yield head

    def _losses(self, head: Head, batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
        for ids in batches:
            batch = Batch(head.linear(self._coordinates[ids]), self._labels[ids], self._reviewed[ids], ids)
            yield (self._method.losses(batch) * self._learns[:, ids]).sum() / len(ids)


@torch.no_grad()
def _blend(trained: _Candidate, ridge: _Candidate, classes: int) -> Head:
    """The mean of their calibrated logits, with the trained head's variance."""
    head = copy.deepcopy(trained.head)
    calibrations = [(candidate.head, candidate.noise.calibration) for candidate in (trained, ridge)]
    head.weight[..., :classes] = sum(each.weight[..., :classes] / fit.temperature for each, fit in calibrations) / 2
    head.bias[:, :classes] = (
        sum(each.bias[:, :classes] / fit.temperature + torch.from_numpy(fit.offsets) for each, fit in calibrations) / 2
    )
    return head


def _likelihood(candidate: _Candidate) -> float:
    return candidate.likelihood
