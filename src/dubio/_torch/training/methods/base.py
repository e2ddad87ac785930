"""What the training loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from dubio._arrays import Array
from dubio._models.readouts import Readout
from dubio._settings import TrainSettings
from dubio._torch.models.heads import Head


@dataclass(frozen=True)
class Batch:
    outputs: Tensor  # [members, images, outputs]; members are networks or folds trained side by side
    labels: Tensor  # [images]
    trusted: Tensor  # [images]; true where the label is taken as true, as when a person has checked it
    ids: Tensor  # [images]; positions in the training set, for methods that keep a state for each image
    learns: Tensor  # [members, images]; false where a member holds the image out


class Method(nn.Module, ABC):
    """Its buffers are its state for each image, images first. They are checkpointed, and merged between processes."""

    networks = 1  # With two, the first half of the members are the first network's, which is the one that is kept.

    def __init__(self, classes: int, settings: TrainSettings) -> None:
        super().__init__()
        self.classes, self.settings = classes, settings
        self.readout = Readout.of(settings, classes)
        self.transition: Tensor | None = None  # [true, given], from the noise model
        self.hyperparameters: Array | None = None  # from `search`
        self.epoch, self.epochs = 0, 1

    @abstractmethod
    def losses(self, batch: Batch) -> Tensor:
        """[members, images], on about the scale of cross-entropy, so that one penalty suits every method."""

    def training_losses(self, batch: Batch) -> Tensor:
        """What dubio minimises. It is the published loss, unless that alone fails to learn some classes."""
        return self.losses(batch)

    def search(self, score: Callable[[Array], float]) -> Array | None:
        """Choose hyperparameters before training. `score` trains with some, and gives the held-out accuracy."""
        return None

    def begin(self, labels: Tensor, members: int, epochs: int) -> None:
        """Set up any state, before the first epoch."""
        self.epochs = epochs

    def start_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def rate_share(self, epoch: int) -> float:
        """The share of the schedule's learning rate to use in this epoch."""
        return 1.0

    def initial_bias(self) -> Tensor:
        """The head's first bias, whose length is its number of outputs."""
        return torch.zeros(self.classes)

    def new_head(self, width: int, members: int = 1) -> Head:
        bias = self.initial_bias()
        head = Head(width, len(bias), members)
        head.bias.data[:] = bias
        return head

    def validation_losses(self, batch: Batch) -> Tensor:
        """The loss that picks the paper's best epoch. It is cross-entropy, as some losses have no minimum."""
        return cross_entropy(self.readout(batch.outputs), batch.labels)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The losses [members, images] of logits [members, images, classes]."""
    return -(logits.log_softmax(-1) * functional.one_hot(labels, logits.shape[-1])).sum(-1)
