"""Training the whole network on pixels: fine-tuning, and from scratch."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from dubio._console import progress
from dubio._data.dataset import LabelledImages
from dubio._engine import processes
from dubio._engine.classifier import Classifier
from dubio._engine.devices import Runtime
from dubio._engine.features import FeatureExtractor
from dubio._engine.loop import optimiser_state, restore_optimiser, run_epochs
from dubio._engine.memory import PredictionMemory
from dubio._engine.methods import METHODS, Batch
from dubio._engine.pixels import TrainingPixels
from dubio._engine.recipe import Ingredients, choose_optimiser, choose_schedule
from dubio._launch import process_count, process_index
from dubio._nn.backbones import Backbone
from dubio._nn.crops import crop, training_boxes
from dubio._nn.heads import Head
from dubio._outputs import Array
from dubio._settings import TrainSettings
from dubio._stats.noise import Observations
from dubio._stats.noise_fit import fit_labels
from dubio._stats.witnesses import Witnesses

_TRUSTING_SHARE = 0.2  # of all epochs: until then the network knows too little to doubt a label
_AVERAGED_SHARE = 0.1  # of all steps: the horizon of the weight average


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
        self._schedule = choose_schedule(len(training), settings)
        self._method = METHODS[settings.method](classes, settings.smoothing)
        head = Head(backbone.width(), len(self._method.initial_bias()))
        head.bias.data[:] = self._method.initial_bias()
        self._network = Classifier(backbone, head, classes).to(runtime.device)
        backbone.to(memory_format=torch.channels_last)
        self._parallel = processes.data_parallel(self._network)
        self._optimiser = choose_optimiser(self._network, settings)
        self._best = copy.deepcopy(self._network)
        self._average: AveragedModel | None = None
        if ingredients.weight_average:
            decay = max(0.0, 1 - 1 / (_AVERAGED_SHARE * self._schedule.steps))
            self._average = AveragedModel(self._network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
        self._memory = PredictionMemory(len(training), classes).to(runtime.device)
        self._validation_memory = PredictionMemory(len(self._held_out), classes)
        self._history: list[tuple[float, float]] = []  # each epoch's training and validation loss
        self._pixels = TrainingPixels(training, backbone.architecture.image_size)
        self._labels = torch.from_numpy(training.labels).to(runtime.device)
        self._reviewed = torch.from_numpy(training.reviewed).to(runtime.device)

    def epochs(self, witnesses: Witnesses) -> Iterator[None]:
        """Train the epochs that are left, and pause after each, when `state` can be saved."""
        schedule, done = self._schedule, len(self._history)
        with progress("Training", schedule.steps, done=done * schedule.steps_per_epoch) as advance:
            losses = run_epochs(self._losses, self._optimiser, schedule, self._runtime, advance, first_epoch=done)
            for epoch in range(done, schedule.epochs):
                self._prepare(epoch, witnesses)
                self._conclude(next(losses))
                yield

    def result(self) -> Trained:
        """With the epoch under which the validation labels are likeliest, allowing for wrong ones."""
        history = [{"training_loss": trained, "validation_loss": validated} for trained, validated in self._history]
        return Trained(self._best, self._remembered_logits(), history)

    def state(self) -> dict[str, Tensor]:
        history = torch.tensor(self._history, dtype=torch.float64)
        return {**self._modules().state_dict(), **optimiser_state(self._optimiser), "history": history}

    def restore(self, state: dict[str, Tensor]) -> None:
        modules = self._modules()
        modules.load_state_dict({name: state[name] for name in modules.state_dict()})
        restore_optimiser(self._optimiser, state)
        self._history = [(trained, validated) for trained, validated in state["history"].tolist()]

    def _modules(self) -> nn.Module:
        networks = {"network": self._network, "best": self._best, "average": self._average or nn.Identity()}
        return nn.ModuleDict(networks | {"memory": self._memory, "validation_memory": self._validation_memory})

    def _prepare(self, epoch: int, witnesses: Witnesses) -> None:
        def transition() -> Array:
            if epoch < _TRUSTING_SHARE * self._schedule.epochs:
                return witnesses.first_transition(self._network.classes)
            return witnesses.combine(self._remembered_logits())[0].transition()

        if self._settings.noise_model:
            self._method.transition = torch.from_numpy(processes.from_main(transition)).float().to(self._runtime.device)
        # So an epoch's order and crops depend neither on where training resumed nor on the number of processes.
        _seed(self._settings.seed, epoch, 0)

    def _losses(self, batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
        views = 2 if self._ingredients.agreement else 1
        boxes = training_boxes(views * self._schedule.images, self._settings.crop_scale, self._settings.flip)
        boxes = boxes.unflatten(0, (views, -1))
        _seed(self._settings.seed, len(self._history), 1 + process_index())  # For dropout.
        parts = [processes.own_part(batch) for batch in batches]
        self._network.train()
        for batch, ids, pixels in zip(batches, parts, self._pixels.batches(parts), strict=True):
            loss = self._loss(self._runtime.images(pixels), boxes[:, ids], ids.to(self._runtime.device))
            yield loss * (process_count() * len(ids) / len(batch))  # Parts may differ in size by one.
            if self._average:
                self._average.update_parameters(self._network)
        self._memory.merge(torch.cat(parts))

    def _loss(self, images: Tensor, boxes: Tensor, ids: Tensor) -> Tensor:
        crops = crop(images.repeat(len(boxes), 1, 1, 1), boxes.flatten(0, 1))
        with self._runtime.autocast():
            outputs = self._parallel(crops.contiguous(memory_format=torch.channels_last))
        outputs = outputs.reshape(len(boxes), len(ids), -1)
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

    def _conclude(self, own_loss: float) -> None:
        loss = processes.summed(torch.tensor(own_loss, device=self._runtime.device)).item() / process_count()
        processes.agree_on_buffers(self._network)
        if self._average:
            processes.agree_on_buffers(self._average)
        network = self._average.module if self._average else self._network
        assert isinstance(network, Classifier)
        validation_loss = processes.agreed(self._validate(network))
        if all(validation_loss < earlier for _, earlier in self._history):
            self._best.load_state_dict(network.state_dict())
        self._history.append((loss, validation_loss))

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


def _seed(*numbers: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
