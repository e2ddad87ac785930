"""What is run: the profiles, their cells, and each cell's labels and recipe."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from dubio._arrays import Array
from dubio._console import note
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.image_stats import NO_STATS
from dubio._errors import DubioError
from dubio._noise.synthetic import asymmetric_noise, symmetric_noise
from dubio._noise.targets import Targets
from dubio._settings import ProfileName, ReproduceSettings, RowName, TrainSettings, train_settings
from dubio._torch.devices import Runtime, choose_runtime, has_bfloat16_instructions
from dubio._torch.models.backbones import PAPER_DROPOUT
from dubio._torch.models.classifier import Classifier
from dubio._torch.models.heads import Head
from dubio._torch.reproduce.cifar import CLASSES, HUMAN_LABELS, Cifar
from dubio._torch.training.loop import Schedule
from dubio._torch.training.methods.base import Batch, Method
from dubio._torch.training.random_boxes import published_boxes
from dubio._torch.training.recipe import NetworkTask, Recipe, Regularisers
from dubio._torch.training.trainer import Trainer

MAIN_ROWS = ("uanll", "ce", "mse")  # those that the paper ran itself
VIEWS, VIEW_SCALE, TRAINING_SCALE, SMOOTHING, BINS = 50, 0.4, 0.1, 0.4, 32
RATES = (0.4, 0.0, 0.2)  # in the order of running
_SEEDS = (42, 0, 17, 9, 3)
_LEARNING_RATE, _WEIGHT_DECAY, _CONSTANT_SHARE = 1e-3, 0.1, 0.4
_PASSES_WORTH_COMPILING = 100_000  # of an image through the network
_MISTAKEN_FOR = {
    "pair-flip": {label: (label + 1) % len(CLASSES) for label in range(len(CLASSES))},
    "one-way": {9: 1, 2: 0, 4: 7, 3: 5, 5: 3},
    "two-way": {9: 1, 1: 9, 2: 0, 0: 2, 4: 7, 7: 4, 3: 5, 5: 3},
}


@dataclass(frozen=True)
class Profile:
    training: int
    validation: int
    test: int
    width: int  # of the CNN's first layer
    epochs: int
    batch_size: int
    ensemble: int
    trials: int  # in S2E's search
    trial_epochs: int
    bank_depth: int  # crops kept for each of the 50 views, so that a larger crop scale still has enough
    seeds: int  # of the main rows at 0% and 40%
    complete: bool  # every row at every rate, with all those seeds
    brief: bool = False  # only the main rows at 40%, and no swarm, sweeps or other images
    crop_scale: float = TRAINING_SCALE  # in training
    dropout: float = PAPER_DROPOUT


PROFILES: dict[ProfileName, Profile] = {
    "paper": Profile(45_000, 5_000, 10_000, 128, 200, 128, 4, 60, 200, 4, seeds=5, complete=True),
    # In batches of 128 there would be so few steps that UANLL would spend half of them on moving its variance from 1.
    "cpu": Profile(9_000, 1_000, 1_000, 32, 10, 32, 3, 6, 2, 1, seeds=3, complete=False),
    # With the paper's crops and dropout, so narrow a network is far from converged after as many steps.
    "cpu-long": Profile(
        4_000, 1_000, 5_000, 32, 70, 32, 3, 6, 20, 1, seeds=3, complete=False, brief=True, crop_scale=0.4, dropout=0
    ),
}


@dataclass(frozen=True)
class Cell:
    method: RowName
    noise: str  # "clean" at the rate 0
    rate: float | None  # None for people's labels
    seed: int

    @property
    def name(self) -> str:
        return f"{self.method}_{self.noise}{f'{100 * self.rate:g}' if self.rate else ''}_seed{self.seed}"


def chosen_cells(options: ReproduceSettings) -> list[Cell]:
    """What the options leave open is as the profile plans it. The most telling cells come first."""
    profile, human = PROFILES[options.profile], options.noise in HUMAN_LABELS
    if human and options.rate:
        raise DubioError(f"--noise {options.noise} is people's own labels, which have no --rate. Leave it out.")
    cells = []
    for method in options.method or (MAIN_ROWS if profile.brief else get_args(RowName)):
        thorough = profile.complete or method in MAIN_ROWS
        for rate in (None,) if human else options.rate or (RATES if thorough and not profile.brief else RATES[:1]):
            seeds = _SEEDS[: profile.seeds if profile.complete or (thorough and rate != 0.2) else 1]
            cells += [
                Cell(method, "clean" if rate == 0 else options.noise, rate, seed) for seed in options.seed or seeds
            ]
    return sorted(dict.fromkeys(cells), key=_running_order)


def cell_dataset(cell: Cell, profile: Profile, cifar: Cifar) -> tuple[Dataset, Array]:
    """The noise comes before the split. Also returns the true labels, which only measuring may see."""
    labels = _given_labels(cell, cifar)
    chosen = np.random.default_rng([cell.seed, 1]).permutation(len(labels))[: profile.training + profile.validation]
    digests = [f"{index:064x}" for index in chosen]
    images = LabelledImages(
        names=[str(index) for index in chosen],
        sources=list(cifar.pixels[chosen]),
        labels=labels[chosen],
        groups=np.arange(len(chosen)),
        group_names=[""] * len(chosen),
        digests=digests,
        pixel_digests=digests,
        checked=np.zeros(len(chosen), bool),
        originals=[CLASSES[label] for label in labels[chosen]],
        annotators=[""] * len(chosen),
        stats=[NO_STATS] * len(chosen),
        vote_counts=np.zeros(len(chosen), np.int64),
        tallies=np.zeros(len(chosen), np.int64),
    )
    split = np.where(np.arange(len(chosen)) < profile.training, "train", "val")
    return Dataset(CLASSES, images, split, "CIFAR-10", [], [], []), cifar.labels[chosen]


def fastest_runtime(device: str) -> Runtime:
    """Use mixed precision also on a CPU that has the instructions for it, where that halves the time."""
    has_bfloat16 = choose_runtime(device).device.type == "cpu" and has_bfloat16_instructions()
    return choose_runtime(device, True if has_bfloat16 else None)


def cell_settings(cell: Cell, profile: Profile, device: str) -> TrainSettings:
    """Each method has its authors' settings for this kind of noise."""
    asymmetric = cell.noise in _MISTAKEN_FOR
    own: dict[str, dict[str, Any]] = {
        "dubio": {"method": "uanll", "noise_model": True, "tune": False},
        "ensemble": {"method": "ce", "ensemble": profile.ensemble},
        "coteaching": {"forget_rate": _stated_wrong_share(cell)},
        "cnlcu": {"forget_rate": _stated_wrong_share(cell)},
        "s2e": {"trials": profile.trials},
        "ln": {"temperature": 0.5 if asymmetric else 1},
        "elr": {"elr_weight": 1 if asymmetric else 3},
    }
    shared = {"model": "cnn9", "epochs": profile.epochs, "batch_size": profile.batch_size, "device": device}
    shared |= {"crop_scale": profile.crop_scale, "flip": False, "noise_model": False, "method": cell.method}
    shared |= {"seed": cell.seed, "mixed_precision": fastest_runtime(device).dtype != torch.float32}
    return train_settings(shared | own.get(cell.method, {}))


def published_recipe(profile: Profile) -> Recipe:
    schedule = _PublishedSchedule(profile.training, profile.epochs, profile.batch_size)
    return Recipe(schedule, _adamw, Regularisers(), profile.trial_epochs)


class PublishedTrainer(Trainer):
    """As published: PyTorch's first weights for the head, torchvision's crops, and the epoch of lowest plain loss."""

    _draw_boxes = staticmethod(published_boxes)

    def __init__(self, task: NetworkTask, targets: Targets, method: Method, recipe: Recipe) -> None:
        super().__init__(task, targets, method, recipe)
        if pays_to_compile(task.runtime, recipe.schedule.images * recipe.schedule.epochs):
            torch.compiler.reset()  # Or the graphs of earlier runs count toward the limit on recompiling.
            mode = "reduce-overhead" if task.runtime.device.type == "cuda" else None
            self._forward = torch.compile(self._forward, mode=mode, dynamic=False)

    def _new_head(self, width: int) -> Head:
        head = self._method.new_head(width)
        head.bias.data.zero_()
        head.jitter()
        return head

    def _objective(self, batch: Batch) -> Tensor:
        return self._method.losses(batch).mean()

    def _validation_loss(self, outputs: Tensor, logits: Tensor, labels: Tensor) -> float:
        every = torch.ones(len(labels), dtype=torch.bool)
        batch = Batch(outputs[None], labels, ~every, torch.arange(len(labels)), every[None])
        return self._method.validation_losses(batch).mean().item()


def pays_to_compile(runtime: Runtime, passes: int) -> bool:
    """On a CPU it takes up to a minute, and then saves a quarter of training and nearly half of predicting."""
    kind = runtime.device.type
    return (kind == "cuda" or (kind == "cpu" and passes > _PASSES_WORTH_COMPILING)) and _can_compile(runtime.device)


@functools.cache
def _can_compile(device: torch.device) -> bool:
    """Compiling needs a C compiler and Python's headers, and for CUDA also Triton and a recent GPU."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(2, device=device))
    except Exception as error:  # Each missing part fails in its own way.
        note(f"Training without compilation, which fails here: {str(error).strip()[:200]}")
        return False
    return True


class _PublishedSchedule(Schedule):
    def rate_factor(self, step: int) -> float:
        """Constant for 80 of 200 epochs, and then lower in each."""
        return min(1, (1 - step // self.steps_per_epoch / self.epochs) / (1 - _CONSTANT_SHARE))


def _adamw(networks: Sequence[Classifier]) -> torch.optim.Optimizer:
    parameters = itertools.chain.from_iterable(network.parameters() for network in networks)
    return torch.optim.AdamW(parameters, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)


def _given_labels(cell: Cell, cifar: Cifar) -> Array:
    if cell.rate is None:
        return cifar.human_labels(cell.noise)
    if cell.noise in _MISTAKEN_FOR:
        return asymmetric_noise(cifar.labels, _MISTAKEN_FOR[cell.noise], cell.rate, cell.seed)
    return symmetric_noise(cifar.labels, len(CLASSES), cell.rate, cell.seed)


def _stated_wrong_share(cell: Cell) -> float:
    """Co-teaching assumes that it is known. This is the noise's description, not a count of the wrong labels."""
    if cell.rate is None:
        return {"aggregate": 0.09, "random1": 0.172, "worst": 0.402}[cell.noise]
    return min(0.95, cell.rate * len(_MISTAKEN_FOR.get(cell.noise, CLASSES)) / len(CLASSES))


def _running_order(cell: Cell) -> tuple[bool, int, int]:
    seed = _SEEDS.index(cell.seed) if cell.seed in _SEEDS else len(_SEEDS)
    return cell.method not in MAIN_ROWS[:2], RATES.index(cell.rate) if cell.rate in RATES else 0, seed
