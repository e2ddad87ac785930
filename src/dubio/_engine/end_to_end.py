"""Training the whole network on pixels: fine-tuning, and from scratch."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from dubio._console import progress
from dubio._engine import processes
from dubio._engine.classifier import Classifier
from dubio._engine.features import require_finite
from dubio._engine.job import Job
from dubio._engine.loop import optimiser_state, restore_optimiser, run_epochs
from dubio._engine.memory import PredictionMemory
from dubio._engine.methods.base import Batch, Method
from dubio._engine.methods.elr import early_learning_penalty
from dubio._engine.pixels import KeptPixels
from dubio._engine.recipe import Recipe
from dubio._launch import process_count, process_index
from dubio._nn.backbones import Backbone
from dubio._nn.crops import crop, published_boxes, training_boxes
from dubio._outputs import Array
from dubio._stats.noise import Observations
from dubio._stats.noise_fit import fit_labels
from dubio._stats.witnesses import Witnesses

_TRUSTING_SHARE = 0.2  # of all epochs: until then the network knows too little to doubt a label
_AVERAGED_SHARE = 0.1  # of all steps: the horizon of the weight average
_HISTORY = ("training_loss", "validation_loss", "validation_accuracy")


@dataclass(frozen=True)
class Trained:
    classifier: Classifier
    remembered_logits: Array  # [images, classes], also of the validation images: see `PredictionMemory`
    history: list[dict[str, float]]  # The accuracy is that against the given labels.


class _SideBySide(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([network(images) for network in self])


class Trainer:
    """It trains the job's backbone in place."""

    def __init__(self, job: Job, method: Method, recipe: Recipe) -> None:
        self._job, self._method, self._recipe, self._schedule = job, method, recipe, recipe.schedule
        self._device = device = job.runtime.device
        training, held_out = job.images.take(~job.validation), job.images.take(job.validation)
        backbones = [job.backbone, *(job.backbone.sibling() for _ in range(1, method.networks))]
        networks = [self._classifier(backbone) for backbone in backbones]
        self._network, self._networks = networks[0], _SideBySide(networks)
        self._forward = processes.data_parallel(self._networks).__call__
        if recipe.compiled:
            torch.compiler.reset()  # Or the graphs of earlier runs count toward the limit on recompiling.
            self._forward = torch.compile(self._forward, mode="reduce-overhead", dynamic=False)
        self._optimiser = recipe.optimiser(networks)
        self._best = copy.deepcopy(self._network)
        self._average: AveragedModel | None = None
        if recipe.ingredients.weight_average:
            decay = max(0.0, 1 - 1 / (_AVERAGED_SHARE * self._schedule.steps))
            self._average = AveragedModel(self._network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
        self._memory = PredictionMemory(len(training), job.classes).to(device)
        self._validation_memory = PredictionMemory(len(held_out), job.classes)
        self._history: list[dict[str, float]] = []
        size = job.backbone.architecture.image_size
        self._pixels, self._held_out_pixels = KeptPixels(training, size, device), KeptPixels(held_out, size, device)
        self._labels = torch.from_numpy(training.labels).to(device)
        self._reviewed = torch.from_numpy(training.reviewed).to(device)
        method.begin(self._labels, method.networks, self._schedule.epochs)

    @property
    def finished(self) -> bool:
        return len(self._history) == self._schedule.epochs

    def epochs(self, witnesses: Witnesses, description: str) -> Iterator[None]:
        """Train the epochs that are left, and pause after each, when `state` can be saved."""
        schedule, done = self._schedule, len(self._history)
        with progress(description, schedule.steps, done=done * schedule.steps_per_epoch) as advance:
            losses = run_epochs(self._losses, self._method, self._optimiser, schedule, self._job.runtime, advance, done)
            for epoch in range(done, schedule.epochs):
                self._prepare(epoch, witnesses)
                self._conclude(next(losses))
                yield

    def result(self) -> Trained:
        """With the epoch of the lowest validation loss."""
        return Trained(self._best, self._remembered_logits(), self._history)

    def state(self) -> dict[str, Tensor]:
        history = torch.tensor([list(epoch.values()) for epoch in self._history], dtype=torch.float64)
        optimiser = {} if self.finished else optimiser_state(self._optimiser)
        return {**self._modules().state_dict(), **optimiser, "history": history}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._history = [dict(zip(_HISTORY, epoch, strict=True)) for epoch in state["history"].tolist()]
        modules = self._modules()
        modules.load_state_dict({name: state[name] for name in modules.state_dict()})
        restore_optimiser(self._optimiser, state)

    def _classifier(self, backbone: Backbone) -> Classifier:
        head = self._method.new_head(backbone.width())
        if self._recipe.as_published:
            head.bias.data.zero_()
        if self._recipe.as_published or self._method.networks > 1:
            head.jitter()
        backbone.to(memory_format=torch.channels_last)
        return Classifier(backbone, head, self._job.classes, self._job.settings).to(self._device)

    def _modules(self) -> nn.Module:
        result = {"best": self._best, "memory": self._memory, "validation_memory": self._validation_memory}
        training = {"networks": self._networks, "method": self._method, "average": self._average or nn.Identity()}
        return nn.ModuleDict(result if self.finished else result | training)

    def _prepare(self, epoch: int, witnesses: Witnesses) -> None:
        def transition() -> Array:
            if epoch < _TRUSTING_SHARE * self._schedule.epochs:
                return witnesses.first_transition(self._job.classes)
            return witnesses.combine(self._remembered_logits())[0].transition()

        if self._job.settings.needs_transition:
            self._method.transition = torch.from_numpy(processes.from_main(transition)).float().to(self._device)
        # So an epoch's order and crops depend neither on where training resumed nor on the number of processes.
        seed_torch(self._job.settings.seed, epoch, 0)

    def _losses(self, batches: tuple[Tensor, ...]) -> Iterator[Tensor]:
        settings, views = self._job.settings, 2 if self._recipe.ingredients.agreement else 1
        draw = published_boxes if self._recipe.as_published else training_boxes
        boxes = draw(views * self._schedule.images, settings.crop_scale, settings.flip)
        boxes = boxes.unflatten(0, (views, -1)).to(self._device)
        seed_torch(settings.seed, len(self._history), 1 + process_index())  # For dropout.
        parts = [processes.own_part(batch) for batch in batches]
        self._networks.train()
        for batch, part, images in zip(batches, parts, self._pixels.batches(parts), strict=True):
            ids = part.to(self._device)
            yield self._loss(images, boxes[:, ids], ids) * (process_count() * len(ids) / len(batch))  # Parts differ.
            if self._average:
                self._average.update_parameters(self._network)
        processes.merge_rows([*self._memory.buffers(), *self._method.buffers()], torch.cat(parts))

    def _loss(self, images: Tensor, boxes: Tensor, ids: Tensor) -> Tensor:
        crops = crop(images.repeat(len(boxes), 1, 1, 1), boxes.flatten(0, 1))
        with self._job.runtime.autocast():
            outputs = self._forward(crops.contiguous(memory_format=torch.channels_last))
        outputs = outputs.reshape(-1, len(ids), outputs.shape[2])  # [networks or views, images, outputs]
        learns = torch.ones_like(outputs[..., 0], dtype=torch.bool)
        loss = self._method.losses(Batch(outputs, self._labels[ids], self._reviewed[ids], ids, learns)).mean()
        if self._recipe.as_published:
            return loss
        logits, ingredients = self._method.readout(outputs)[..., : self._job.classes], self._recipe.ingredients
        self._memory.add(ids, logits.detach().softmax(-1).mean(0))
        if ingredients.early_learning:
            penalty = early_learning_penalty(self._memory.recent[ids], logits.softmax(-1))
            loss = loss + ingredients.early_learning * penalty.mean()
        if ingredients.agreement:
            log_probabilities = logits.log_softmax(-1)
            other = log_probabilities.flip(0).detach()
            loss = loss + ingredients.agreement * (other.exp() * (other - log_probabilities)).sum(-1).mean()
        return loss

    def _conclude(self, own_loss: float) -> None:
        loss = processes.summed(torch.tensor(own_loss, device=self._device)).item() / process_count()
        processes.agree_on_buffers(self._networks)
        if self._average:
            processes.agree_on_buffers(self._average)
        network = self._average.module if self._average else self._network
        assert isinstance(network, Classifier)
        validation_loss, accuracy = processes.agreed(self._validate(network))
        if all(validation_loss < earlier["validation_loss"] for earlier in self._history):
            self._best.load_state_dict(network.state_dict())
        self._history.append(dict(zip(_HISTORY, (loss, validation_loss, accuracy), strict=True)))

    @torch.no_grad()
    def _validate(self, network: Classifier) -> tuple[float, float]:
        """dubio's own loss is the held-out labels' negative log-likelihood, allowing for wrong ones."""
        job = self._job

        def work(batches: Sequence[Tensor]) -> Iterator[Tensor]:
            for images in self._held_out_pixels.batches(batches):
                with job.runtime.autocast():
                    outputs = network.eval()(images)[0].cpu()
                yield outputs

        labels = torch.from_numpy(job.images.labels[job.validation])
        ids = torch.arange(len(labels))
        batches = ids.split(job.runtime.batch_size(job.backbone.architecture.image_size))
        parts = list(processes.shared(batches, work))
        logits = torch.cat([self._method.readout(part) for part in parts])[:, : job.classes]
        require_finite(logits.numpy())
        self._validation_memory.add(ids, logits.softmax(1))
        accuracy = (logits.argmax(1) == labels).double().mean().item()
        if self._recipe.as_published:
            every = torch.ones(len(ids), dtype=torch.bool)
            batch = Batch(torch.cat(parts)[None], labels, ~every, ids, every[None])
            return self._method.validation_losses(batch).mean().item(), accuracy
        seen = Observations.of(logits.numpy(), labels.numpy())
        noise = fit_labels(seen, allow_mistakes=job.settings.noise_model, by_hardness=False)
        return -noise.log_likelihood(seen) / len(logits), accuracy

    def _remembered_logits(self) -> Array:
        validation = self._job.validation
        logits = np.empty((len(validation), self._job.classes))
        logits[~validation], logits[validation] = self._memory.logits(), self._validation_memory.logits()
        return logits


def seed_torch(*numbers: int) -> None:
    torch.manual_seed(mixed_seed(*numbers))


def mixed_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])
