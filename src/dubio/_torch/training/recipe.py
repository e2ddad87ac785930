"""How a whole network is trained where the user has not said."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn

from dubio._arrays import Array
from dubio._data.dataset import LabelledImages
from dubio._errors import DubioError
from dubio._noise.labels import Labels
from dubio._processes import process_count
from dubio._settings import TrainSettings
from dubio._torch.devices import Runtime
from dubio._torch.models.backbones import Backbone
from dubio._torch.models.classifier import Classifier
from dubio._torch.training.loop import Schedule
from dubio._training.task import Task

_WEIGHT_DECAY = 0.05
_SCRATCH_BATCH, _SCRATCH_RATE = 64, 2e-3
_FEWEST_STEPS, _MOST_DEFAULT_EPOCHS = 200, 100
_DEFAULT_FEWEST_PER_PROCESS = 16
_FEWEST_PER_PROCESS = 2  # BatchNorm refuses a single image


@dataclass(frozen=True)
class NetworkTask:
    """A `Task` for torch: its backbone as a module, and the device to train that on."""

    backbone: Backbone
    images: LabelledImages
    labels: Labels
    validation: Array
    classes: int
    settings: TrainSettings
    runtime: Runtime

    @classmethod
    def of(cls, task: Task, runtime: Runtime) -> Self:
        module = task.backbone.module()
        return cls(module, task.images, task.labels, task.validation, task.classes, task.settings, runtime)


@dataclass(frozen=True)
class Regularisers:
    """Guards against memorising wrong labels."""

    early_learning: float = 0.0
    weight_average: bool = False

    @classmethod
    def default(cls, settings: TrainSettings) -> Self:
        return cls(early_learning=1.0, weight_average=True) if settings.finetune and settings.corrected else cls()


@dataclass(frozen=True)
class Recipe:
    schedule: Schedule
    optimiser: Callable[[Sequence[Classifier]], torch.optim.Optimizer]
    regularisers: Regularisers
    trial_epochs: int | None = None  # of each training in a method's search; by default as many as in the last
    start: Array | None = None  # [width + 1, outputs]: the head's first weights and bias

    @classmethod
    def default(cls, images: int, settings: TrainSettings) -> Self:
        schedule = _schedule(images, settings)
        optimiser = functools.partial(_optimiser, settings=settings, batch_size=schedule.batch_size)
        return cls(schedule, optimiser, Regularisers.default(settings))


def _schedule(images: int, settings: TrainSettings) -> Schedule:
    epochs, batch_size = (30, _SCRATCH_BATCH) if settings.from_scratch else (3, 32) if settings.blocks else (10, 32)
    batch_size = settings.batch_size or max(batch_size, _DEFAULT_FEWEST_PER_PROCESS * process_count())
    smallest_batch = _FEWEST_PER_PROCESS * process_count()
    if min(images, batch_size) < smallest_batch:
        raise DubioError(
            f"{process_count()} processes need at least {smallest_batch} training images in a batch. "
            "Start fewer processes, or raise --batch-size."
        )
    for_few_images = min(_MOST_DEFAULT_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(images / batch_size)))
    return Schedule(images, settings.epochs or max(epochs, for_few_images), batch_size, smallest_batch)


def _optimiser(networks: Sequence[Classifier], settings: TrainSettings, batch_size: int) -> torch.optim.Optimizer:
    # Without BatchNorm, as in transformers, a pretrained network forgets what it knew at all but a low rate.
    batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in networks[0].modules())
    without_batch_norm = 1e-4 if settings.blocks else 2e-5
    # A smaller batch has a noisier gradient, so it takes a smaller step (Goyal et al., 2017).
    scratch = _SCRATCH_RATE * min(1, batch_size / _SCRATCH_BATCH)
    rate = settings.learning_rate or (scratch if settings.from_scratch else 5e-4 if batch_norm else without_batch_norm)
    parameters = [each for network in networks for each in network.backbone.parameters() if each.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [parameter for parameter in parameters if parameter.ndim > 1], "weight_decay": _WEIGHT_DECAY},
        {"params": [parameter for parameter in parameters if parameter.ndim <= 1]},
        {"params": [parameter for network in networks for parameter in network.head.parameters()], "lr": 10 * rate},
    ]
    return torch.optim.AdamW(groups, rate, weight_decay=0, fused=True)
