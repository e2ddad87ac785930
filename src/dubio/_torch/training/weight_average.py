"""An exponential moving average of a network's weights and buffers."""

import copy

import torch
from torch import nn


class WeightAverage(nn.Module):
    """Torch's `AveragedModel` copies its count of steps to the GPU in each update, and waits for that."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        super().__init__()
        self.module, self._decay = copy.deepcopy(network), decay
        self.register_buffer("started", torch.tensor(False))  # It stays on the CPU.

    @torch.no_grad()
    def update(self, network: nn.Module) -> None:
        started = self.get_buffer("started")
        tensors = ([*each.parameters(), *each.buffers()] for each in (self.module, network))
        averages, latest = [], []
        for average, new in zip(*tensors, strict=True):
            if started and average.is_floating_point():
                averages.append(average)
                latest.append(new)
            else:
                average.copy_(new)
        if averages:
            torch._foreach_lerp_(averages, latest, 1 - self._decay)
        started.fill_(True)
