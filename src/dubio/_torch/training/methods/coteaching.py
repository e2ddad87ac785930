"""Co-teaching (Han et al., 2018): each of two networks learns the images on which the other's loss is smallest."""

import torch
from torch import Tensor

from dubio._torch.training.methods.base import Batch, Method, cross_entropy

_RAMP_EPOCHS = 9


class CoTeaching(Method):
    networks = 2

    def begin(self, labels: Tensor, members: int, epochs: int) -> None:
        super().begin(labels, members, epochs)
        self._class_shares = labels.bincount(minlength=self.classes).cpu() / len(labels)

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self._kept_share = 1 - self.forgotten_share()

    def forgotten_share(self) -> float:
        """τ·min(epoch/9, 1). A run of fewer than 18 epochs reaches τ half way."""
        rate = self.settings.forget_rate
        if rate is None:
            assert self.transition is not None
            rate = 1 - float(self._class_shares @ self.transition.diagonal().cpu())
        return rate * min(self.epoch / min(_RAMP_EPOCHS, self.epochs / 2), 1)

    def losses(self, batch: Batch) -> Tensor:
        """The losses are scaled so that their mean is the cross-entropy over the chosen images."""
        losses = cross_entropy(batch.outputs, batch.labels)
        chosen = self.choose(losses.detach(), batch).roll(len(losses) // 2, 0)
        return losses * chosen * batch.learns.sum(1, keepdim=True) / chosen.sum(1, keepdim=True).clamp(min=1)

    def choose(self, scores: Tensor, batch: Batch) -> Tensor:
        """[members, images]: true for each member's lowest scores. A trusted label is never forgotten."""
        scores = scores.masked_fill(batch.trusted, -torch.inf).masked_fill(~batch.learns, torch.inf)
        kept = (self._kept_share * batch.learns.sum(1, keepdim=True) + 1e-4).floor().clamp(min=1)
        return ((scores.argsort(dim=1, stable=True).argsort(1) < kept) | batch.trusted) & batch.learns
