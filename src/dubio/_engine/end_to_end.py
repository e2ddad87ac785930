"""Training the whole network on pixels: fine-tuning, and from scratch."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from dubio._console import progress
from dubio._data.dataset import LabelledImages
from dubio._engine.classifier import Classifier
from dubio._engine.devices import Runtime
from dubio._engine.features import FeatureExtractor
from dubio._engine.loop import Schedule, run_epochs
from dubio._engine.memory import PredictionMemory
from dubio._engine.methods import METHODS, Batch
from dubio._engine.pixels import TrainingPixels
from dubio._nn.backbones import Backbone
from dubio._nn.crops import crop, training_boxes
from dubio._nn.heads import Head
from dubio._outputs import Array
from dubio._settings import TrainSettings
from dubio._stats.noise import Observations
from dubio._stats.noise_fit import fit_labels
from dubio._stats.witnesses import Witnesses

_WEIGHT_DECAY = 0.05
_FEWEST_STEPS, _MOST_DEFAULT_EPOCHS = 200, 100
_TRUSTING_SHARE = 0.2  # of all epochs: until then the network knows too little to doubt a label
_AVERAGED_SHARE = 0.1  # of all steps: the horizon of the weight average


@dataclass(frozen=True)
class Ingredients:
    """Guards against memorising wrong labels. The ingredients benchmark switches them one at a time."""

    early_learning: float = 0.0
    agreement: float = 0.0
    weight_average: bool = False


@dataclass(frozen=True)
class Trained:
    classifier: Classifier
    remembered_logits: Array  # [images, classes], also of the validation images: see `PredictionMemory`
    history: list[dict[str, float]]


class Trainer:
    """`validation` marks the images that are not learnt."""

    def __init__(
        self,
        backbone: Backbone,
        images: LabelledImages,
        validation: Array,
        classes: int,
        settings: TrainSettings,
        runtime: Runtime,
        ingredients: Ingredients,
    ) -> None:
        self._settings, self._runtime, self._ingredients = settings, runtime, ingredients
        self._validation, self._held_out, training = validation, images.take(validation), images.take(~validation)
        self._method = METHODS[settings.method](classes, settings.smoothing)
        head = Head(backbone.width(), len(self._method.initial_bias()))
        head.bias.data[:] = self._method.initial_bias()
        self._network = Classifier(backbone, head, classes).to(runtime.device)
        backbone.to(memory_format=torch.channels_last)
        self._schedule = _schedule(len(training), settings)
        decay = max(0.0, 1 - 1 / (_AVERAGED_SHARE * self._schedule.steps))
        self._average = AveragedModel(self._network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
        self._memory = PredictionMemory(len(training), classes, runtime.device)
        self._validation_memory = PredictionMemory(len(self._held_out), classes, torch.device("cpu"))
        self._pixels = TrainingPixels(training, backbone.architecture.image_size)
        self._labels = torch.from_numpy(training.labels).to(runtime.device)
        self._reviewed = torch.from_numpy(training.reviewed).to(runtime.device)

    def run(self, witnesses: Witnesses) -> Trained:
        """Keeps the epoch under which the validation labels are likeliest, allowing for wrong ones."""
        history: list[dict[str, float]] = []
        best, lowest = self._network, math.inf
        if self._settings.noise_model:
            self._train_through(witnesses.first_transition(self._network.classes))
        with progress("Training", self._schedule.steps) as advance:
            optimiser = _optimiser(self._network, self._settings)
            for loss in run_epochs(self._losses, optimiser, self._schedule, self._runtime, advance):
                network = self._average.module if self._ingredients.weight_average else self._network
                assert isinstance(network, Classifier)
                validation_loss = self._validate(network)
                history.append({"training_loss": loss, "validation_loss": validation_loss})
                if validation_loss < lowest:
                    best, lowest = copy.deepcopy(network), validation_loss
                if self._settings.noise_model and len(history) >= _TRUSTING_SHARE * self._schedule.epochs:
                    self._train_through(witnesses.combine(self._remembered_logits())[0].transition())
        return Trained(best, self._remembered_logits(), history)

    def _losses(self, batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
        self._network.train()
        for ids, pixels in zip(batches, self._pixels.batches(batches), strict=True):
            yield self._loss(self._runtime.images(pixels), ids.to(self._runtime.device))
            if self._ingredients.weight_average:
                self._average.update_parameters(self._network)

    def _loss(self, images: Tensor, ids: Tensor) -> Tensor:
        views = 2 if self._ingredients.agreement else 1
        boxes = training_boxes(views * len(ids), self._settings.crop_scale, self._settings.flip)
        crops = crop(images.repeat(views, 1, 1, 1), boxes).contiguous(memory_format=torch.channels_last)
        with self._runtime.autocast():
            features = self._network.backbone(crops)
        outputs = self._network.head(features.float()).reshape(views, len(ids), -1)
        batch = Batch(outputs, self._labels[ids], self._reviewed[ids], ids)
        probabilities = self._method.probabilities(batch)
        self._memory.add(ids, probabilities.detach().mean(0))
        loss = self._method.losses(batch).mean()
        if self._ingredients.early_learning:
            loss = loss + self._ingredients.early_learning * self._memory.early_learning_loss(ids, probabilities)
        if self._ingredients.agreement:
            log_probabilities = outputs[..., : self._network.classes].log_softmax(-1)
            other = log_probabilities.flip(0).detach()
            loss = loss + self._ingredients.agreement * (other.exp() * (other - log_probabilities)).sum(-1).mean()
        return loss

    def _validate(self, network: Classifier) -> float:
        features = FeatureExtractor(network.backbone, self._runtime, cached=False).of(self._held_out, quiet=True)
        logits = network.outputs(features).logits[:, 0]
        self._validation_memory.add(torch.arange(len(logits)), torch.from_numpy(logits).softmax(1))
        seen = Observations.of(logits, self._held_out.labels)
        noise = fit_labels(seen, allow_mistakes=self._settings.noise_model, by_hardness=False)
        return -noise.log_likelihood(seen) / len(logits)

    def _remembered_logits(self) -> Array:
        logits = np.empty((len(self._validation), self._network.classes))
        logits[~self._validation], logits[self._validation] = self._memory.logits(), self._validation_memory.logits()
        return logits

    def _train_through(self, transition: Array) -> None:
        self._method.transition = torch.from_numpy(transition).float().to(self._runtime.device)


def _schedule(images: int, settings: TrainSettings) -> Schedule:
    epochs, batch_size = (30, 64) if settings.from_scratch else (10, 32)
    batch_size = settings.batch_size or batch_size
    for_few_images = min(_MOST_DEFAULT_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(images / batch_size)))
    return Schedule(images, settings.epochs or max(epochs, for_few_images), batch_size)


def _optimiser(network: Classifier, settings: TrainSettings) -> torch.optim.Optimizer:
    # Without BatchNorm, as in transformers, a pretrained network forgets what it knew at all but a low rate.
    batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    rate = settings.learning_rate or (2e-3 if settings.from_scratch else 5e-4 if batch_norm else 2e-5)
    parameters = list(network.backbone.parameters())
    groups: list[dict[str, Any]] = [
        {"params": [parameter for parameter in parameters if parameter.ndim > 1], "weight_decay": _WEIGHT_DECAY},
        {"params": [parameter for parameter in parameters if parameter.ndim <= 1]},
        {"params": network.head.parameters(), "lr": 10 * rate},
    ]
    return torch.optim.AdamW(groups, rate, weight_decay=0, fused=True)
