"""The linear probe: one head on frozen features for each fold, trained side by side."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dubio._arrays import Array
from dubio._console import progress
from dubio._inference.devices import Runtime
from dubio._models.heads import MAX_LANDMARKS, Head
from dubio._noise.fit import fit_labels
from dubio._noise.model import LabelNoise, Observations
from dubio._settings import TrainSettings
from dubio._training.loop import Schedule, run_epochs
from dubio._training.methods import method_for
from dubio._training.methods.base import Batch, Method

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
    noise: LabelNoise
    likelihood: float  # of the held-out labels


def train_probe(
    features: Array, labels: Array, checked: Array, folds: Array, classes: int, settings: TrainSettings
) -> Head:
    """Ridge regression gives a first noise model, and the head is trained through it.

    Every choice is made by the likelihood of held-out labels under their own noise model.
    """
    fitter = _Fitter(features, labels, checked, folds, classes, settings)
    ridge = max(fitter.ridge_candidates(), key=_likelihood) if settings.needs_transition else None
    transition = None if ridge is None else torch.from_numpy(ridge.noise.transition()).float()
    best = max(fitter.trained_candidates(transition), key=_likelihood)
    if ridge is not None and settings.corrected:
        # Ridge regression is the steadier where mistakes are spread widely, and the worse where they pair classes.
        best = max(best, fitter.judge(_blend(best, ridge, classes)), key=_likelihood)
    return best.head


class _Fitter:
    """Works on the CPU: the matrices are small, and MPS has no float64."""

    def __init__(
        self, features: Array, labels: Array, checked: Array, folds: Array, classes: int, settings: TrainSettings
    ) -> None:
        self._settings, self._classes = settings, classes
        self._method = method_for(settings, classes)
        self._labels, self._checked, self._folds = map(torch.from_numpy, (labels, checked, folds))
        self._members = int(folds.max()) + 1
        members, landmarks = self._method.networks * self._members, min(len(features), MAX_LANDMARKS)
        self._blank = self._method.new_head(features.shape[1], members, landmarks)
        self._coordinates = self._blank.fit_kernel(torch.from_numpy(features))
        self._learns = self._folds != torch.arange(members)[:, None] % self._members  # [members, images]
        self._judged = torch.randperm(len(labels))[:_MOST_JUDGED]

    def judge(self, head: Head) -> _Candidate:
        observations = self._held_out(head)
        noise = fit_labels(observations, allow_mistakes=self._settings.noise_model, by_hardness=False)
        return _Candidate(head, noise, noise.log_likelihood(observations))

    def ridge_candidates(self) -> Iterator[_Candidate]:
        targets = functional.one_hot(self._labels, self._classes).float()
        targets -= targets.mean(0)
        held_out = ((self._coordinates[~learns], targets[~learns]) for learns in self._learns[: self._members])
        products = [(inputs.T @ inputs, inputs.T @ wanted) for inputs, wanted in held_out]
        grams, moments = map(torch.stack, zip(*products, strict=True))
        grams, moments = grams.sum(0) - grams, moments.sum(0) - moments
        with progress("Estimating label noise", len(_RIDGE_PENALTIES)) as advance:
            for penalty in _RIDGE_PENALTIES:
                factors = torch.linalg.cholesky(grams + penalty * torch.eye(grams.shape[1]))
                weights = _RIDGE_GAIN * torch.cholesky_solve(moments, factors)
                head = copy.deepcopy(self._blank)
                head.keep_first(self._members)
                head.weight.data[..., : self._classes] = weights.transpose(0, 1)
                yield self.judge(head)
                advance(1)

    def trained_candidates(self, transition: Tensor | None) -> Iterator[_Candidate]:
        method, settings = self._method, self._settings
        method.transition = transition
        images, batch_size = len(self._labels), settings.batch_size or _BATCH_SIZE
        epochs = max(_FEWEST_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(images / batch_size)))
        schedule = Schedule(images, settings.epochs or epochs, batch_size)
        with progress("Training", (method.trials + len(_PENALTIES)) * schedule.steps) as advance:

            def accuracy(hyperparameters: Array) -> float:
                method.hyperparameters = hyperparameters
                observations = self._held_out(self._train(method, schedule, _PENALTIES[1], advance))
                return float((observations.logits.argmax(1) == observations.labels).mean())

            method.hyperparameters = method.search(accuracy)
            for penalty in _PENALTIES:
                yield self.judge(self._train(method, schedule, penalty, advance))

    def _train(self, method: Method, schedule: Schedule, penalty: float, advance: Callable[[int], None]) -> Head:
        head, rate = copy.deepcopy(self._blank), self._settings.learning_rate or _LEARNING_RATE
        if method.networks > 1:
            head.jitter()
        method.begin(self._labels, len(self._learns), schedule.epochs)
        weights: dict[str, Any] = {"params": [head.weight], "lr": rate, "weight_decay": penalty / schedule.images}
        optimiser = torch.optim.Adam([weights, {"params": [head.bias]}], _BIAS_RATE_SHARE * rate, (0.9, 0.99))
        losses = functools.partial(self._losses, head)
        list(run_epochs(losses, method, optimiser, schedule, Runtime(torch.device("cpu")), advance))
        head.keep_first(self._members)
        return head

    def _losses(self, head: Head, batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
        for ids in batches:
            outputs, learns = head.linear(self._coordinates[ids]), self._learns[:, ids]
            losses = self._method.losses(Batch(outputs, self._labels[ids], self._checked[ids], ids, learns))
            yield (losses * learns).sum() / len(ids)

    @torch.no_grad()
    def _held_out(self, head: Head) -> Observations:
        images = self._judged
        outputs = head.linear(self._coordinates[images])[self._folds[images], torch.arange(len(images))]
        logits = torch.cat([self._method.readout(part) for part in outputs.split(_BATCH_SIZE)])
        return Observations.of(logits[:, : self._classes].numpy(), self._labels[images].numpy())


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
