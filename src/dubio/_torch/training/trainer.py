"""Training the whole network on pixels: fine-tuning, and from scratch."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from dubio._console import progress
from dubio._inference.features import require_finite
from dubio._noise.fit import held_out_fit
from dubio._noise.targets import Targets
from dubio._processes import agreed, from_main, process_count, process_index, shared
from dubio._torch import processes
from dubio._torch.models.backbones import Backbone
from dubio._torch.models.classifier import Classifier
from dubio._torch.models.heads import Head
from dubio._torch.training.finetuning import freeze_all_but
from dubio._torch.training.loader import BatchLoader
from dubio._torch.training.loop import optimiser_state, restore_optimiser, run_epochs
from dubio._torch.training.methods import classifier_for
from dubio._torch.training.methods.base import Batch, Method
from dubio._torch.training.methods.elr import early_learning_penalty, running_average
from dubio._torch.training.random_boxes import training_boxes
from dubio._torch.training.recipe import NetworkTask, Recipe
from dubio._torch.training.weight_average import WeightAverage
from dubio._tta.crops import crop

_AVERAGED_SHARE = 0.1  # of all steps: the horizon of the weight average
_HISTORY = ("training_loss", "validation_loss", "validation_accuracy")


@dataclass(frozen=True)
class Trained:
    classifier: Classifier
    history: list[dict[str, float]]  # The accuracy is that against the given labels.


class _SideBySide(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([network(images) for network in self])


class Trainer:
    """It trains the task's backbone in place."""

    _draw_boxes = staticmethod(training_boxes)

    def __init__(self, task: NetworkTask, targets: Targets, method: Method, recipe: Recipe) -> None:
        self._task, self._method, self._recipe, self._schedule = task, method, recipe, recipe.schedule
        self._device = device = task.runtime.device
        training, held_out = task.images.take(~task.validation), task.images.take(task.validation)
        backbones = [task.backbone, *(task.backbone.sibling() for _ in range(1, method.networks))]
        networks = [self._classifier(backbone) for backbone in backbones]
        self._network, self._networks = networks[0], _SideBySide(networks)
        self._best, blocks = copy.deepcopy(self._network), task.settings.blocks
        self._in_eval_mode = [layer for each in backbones for layer in freeze_all_but(each, blocks)] if blocks else []
        if recipe.start is not None:  # A batch's statistics would move the features that the head has been fitted to.
            self._in_eval_mode += [layer for layer in self._networks.modules() if isinstance(layer, nn.BatchNorm2d)]
        self._forward = processes.data_parallel(self._networks).__call__
        self._optimiser = recipe.optimiser(networks)
        self._average: WeightAverage | None = None
        if recipe.regularisers.weight_average:
            decay = max(0.0, 1 - 1 / (_AVERAGED_SHARE * self._schedule.steps))
            self._average = WeightAverage(self._network, decay)
        # The running average of each image's predictions, for early-learning regularisation.
        self._memory = nn.Module()
        self._memory.register_buffer("recent", torch.zeros(len(training), task.classes, device=device))
        self._history: list[dict[str, float]] = []
        size = task.backbone.architecture.image_size
        self._pixels, self._held_out_pixels = BatchLoader(training, size, device), BatchLoader(held_out, size, device)
        self._labels = torch.from_numpy(targets.labels[~task.validation]).to(device)
        self._trusted = torch.from_numpy(targets.trusted[~task.validation]).to(device)
        if targets.transition is not None:
            method.transition = torch.from_numpy(targets.transition).float().to(device)
        method.begin(self._labels, method.networks, self._schedule.epochs)

    @property
    def finished(self) -> bool:
        return len(self._history) == self._schedule.epochs

    def epochs(self, description: str) -> Iterator[None]:
        """Train the epochs that are left, and pause after each, when `state` can be saved."""
        schedule, done = self._schedule, len(self._history)
        with progress(description, schedule.steps, done=done * schedule.steps_per_epoch) as advance:
            losses = run_epochs(
                self._losses, self._method, self._optimiser, schedule, self._task.runtime, advance, done
            )
            for epoch in range(done, schedule.epochs):
                # So an epoch's order and crops depend neither on where training resumed nor on the number of processes.
                seed_torch(self._task.settings.seed, epoch, 0)
                self._end_epoch(next(losses))
                yield

    def result(self) -> Trained:
        """The network is that of the epoch with the lowest validation loss."""
        return Trained(self._best, self._history)

    def state(self) -> dict[str, Tensor]:
        history = torch.tensor([list(epoch.values()) for epoch in self._history], dtype=torch.float64)
        optimiser = {} if self.finished else optimiser_state(self._optimiser, self._parameter_names())
        weights = {self._portable(name): tensor for name, tensor in self._modules().state_dict().items()}
        return {**weights, **optimiser, "history": history}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._history = [dict(zip(_HISTORY, epoch, strict=True)) for epoch in state["history"].tolist()]
        modules = self._modules()
        modules.load_state_dict({name: state[self._portable(name)] for name in modules.state_dict()})
        restore_optimiser(self._optimiser, self._parameter_names(), state)

    def _parameter_names(self) -> dict[Tensor, str]:
        return {parameter: self._portable(name) for name, parameter in self._networks.named_parameters()}

    def _portable(self, name: str) -> str:
        """A weight's name in a checkpoint, which another version of transformers can resume."""
        owner, backbone, own = name.partition("backbone.")
        return owner + backbone + self._portable_names.get(own, own)

    @cached_property
    def _portable_names(self) -> dict[str, str]:
        return from_main(self._network.backbone.portable_names)

    def _classifier(self, backbone: Backbone) -> Classifier:
        head = self._new_head(backbone.width())
        backbone.to(memory_format=self._task.runtime.memory_format)
        return classifier_for(backbone, head, self._task.classes, self._task.settings).to(self._device)

    def _new_head(self, width: int) -> Head:
        head = self._method.new_head(width)
        if self._recipe.start is not None:
            start = torch.from_numpy(self._recipe.start)
            head.weight.data[:, 0, : start.shape[1]], head.bias.data[0, : start.shape[1]] = start[:-1], start[-1]
        if self._method.networks > 1:
            head.jitter()
        return head

    def _modules(self) -> nn.Module:
        result = {"best": self._best, "memory": self._memory}
        training = {"networks": self._networks, "method": self._method, "average": self._average or nn.Identity()}
        return nn.ModuleDict(result if self.finished else result | training)

    def _losses(self, batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
        settings = self._task.settings
        boxes = self._draw_boxes(self._schedule.images, settings.crop_scale, settings.flip).to(self._device)
        seed_torch(settings.seed, len(self._history), 1 + process_index())  # For dropout.
        parts = [processes.own_part(batch) for batch in batches]
        self._networks.train()
        for layer in self._in_eval_mode:
            layer.eval()
        for batch, part, images in zip(batches, parts, self._pixels.batches(parts), strict=True):
            ids = self._pixels.to_device(part)
            weight = process_count() * len(ids) / len(batch)  # Parts differ in size.
            yield weight * self._loss(images, boxes[ids], ids)
            if self._average:
                self._average.update(self._network)
        processes.merge_rows([*self._memory.buffers(), *self._method.buffers()], torch.cat(parts))

    def _loss(self, images: Tensor, boxes: Tensor, ids: Tensor) -> Tensor:
        crops = crop(images, boxes)
        with self._task.runtime.autocast():
            outputs = self._forward(crops.contiguous(memory_format=self._task.runtime.memory_format))
        learns = torch.ones_like(outputs[..., 0], dtype=torch.bool)
        return self._objective(Batch(outputs, self._labels[ids], self._trusted[ids], ids, learns))

    def _objective(self, batch: Batch) -> Tensor:
        """The method's loss, and the guards against memorising."""
        loss, regularisers = self._method.training_losses(batch).mean(), self._recipe.regularisers
        if regularisers.early_learning:
            logits = self._method.readout(batch.outputs)[..., : self._task.classes]
            recent = self._memory.get_buffer("recent")
            recent[batch.ids] = running_average(recent[batch.ids], logits.detach().softmax(-1).mean(0))
            penalty = early_learning_penalty(recent[batch.ids], logits.softmax(-1)).mean()
            loss = loss + regularisers.early_learning * penalty
        return loss

    def _end_epoch(self, own_loss: float) -> None:
        loss = processes.summed(torch.tensor(own_loss, device=self._device)).item() / process_count()
        processes.agree_on_buffers(self._networks)
        network = self._average.module if self._average else self._network
        assert isinstance(network, Classifier)
        if self._average:  # Not the wrapper, whose own buffer is on the CPU, where NCCL cannot send it.
            processes.agree_on_buffers(network)
        validation_loss, accuracy = agreed(self._validate(network))
        if all(validation_loss < earlier["validation_loss"] for earlier in self._history):
            self._best.load_state_dict(network.state_dict())
        self._history.append(dict(zip(_HISTORY, (loss, validation_loss, accuracy), strict=True)))

    @torch.no_grad()
    def _validate(self, network: Classifier) -> tuple[float, float]:
        task = self._task

        def work(batches: Sequence[Tensor]) -> Iterator[Tensor]:
            for images in self._held_out_pixels.batches(batches):
                with task.runtime.autocast():
                    outputs = network.eval()(images)[0].cpu()
                yield outputs

        labels = torch.from_numpy(task.labels.take(task.validation).commonest)
        ids = torch.arange(len(labels))
        batches = ids.split(task.runtime.batch_size(task.backbone.architecture.image_size))
        parts = list(shared(batches, work))
        logits = torch.cat([self._method.readout(part) for part in parts])[:, : task.classes]
        require_finite(logits.numpy(), task.runtime.precision)
        accuracy = (logits.argmax(1) == labels).double().mean().item()
        return self._validation_loss(torch.cat(parts), logits, labels), accuracy

    def _validation_loss(self, outputs: Tensor, logits: Tensor, labels: Tensor) -> float:
        """The negative log-likelihood of the held-out labels, allowing for wrong ones."""
        held_out = self._task.labels.take(self._task.validation)
        return -held_out_fit(logits.numpy(), held_out, allow_mistakes=self._task.settings.noise_model)[0] / len(logits)


def seed_torch(*numbers: int) -> None:
    torch.manual_seed(mixed_seed(*numbers))


def mixed_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])
