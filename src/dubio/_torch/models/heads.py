"""The head that is trained: from features to logits, with the log-variance as one more output where there is one."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from dubio._models.fitted_head import FittedHead
from dubio._models.readouts import Readout


class Head(nn.Module):
    """Linear maps side by side, one for each member: features [images, width] to [members, images, outputs]."""

    def __init__(self, width: int, outputs: int, members: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width, members, outputs))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    @classmethod
    def joined(cls, heads: Sequence["Head"]) -> Self:
        """A member for each head, on their features side by side."""
        width, _, outputs = heads[0].weight.shape
        joined = cls(len(heads) * width, outputs, len(heads))
        joined.weight.data[:] = torch.block_diag(*(head.weight[:, 0].cpu() for head in heads)).view_as(joined.weight)
        joined.bias.data[:] = torch.cat([head.bias.cpu() for head in heads])
        return joined

    def jitter(self) -> None:
        """Adds the random first values of a `torch.nn.Linear`."""
        for parameter in (self.weight, self.bias):
            parameter.data += (2 * torch.rand_like(parameter) - 1) / len(self.weight) ** 0.5

    def forward(self, features: Tensor) -> Tensor:
        flat = torch.addmm(self.bias.flatten(), features, self.weight.flatten(1))
        return flat.unflatten(1, self.bias.shape).transpose(0, 1)

    def fitted(self, readout: Readout, *, ensemble: bool = False) -> FittedHead:
        weight, bias = (each.detach().cpu().numpy().copy() for each in (self.weight, self.bias))
        return FittedHead(weight, bias, readout, ensemble)
