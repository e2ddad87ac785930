"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dubio._engine.devices import Runtime
from dubio._errors import DubioError

_WARM_UP_SHARE = 0.05
_MAX_SKIPPED_IN_A_ROW = 30


@dataclass(frozen=True)
class Schedule:
    images: int
    epochs: int
    batch_size: int

    @property
    def steps_per_epoch(self) -> int:
        """Batches are made equal in size, so none is left with a single image, which BatchNorm refuses."""
        return max(1, min(math.ceil(self.images / self.batch_size), self.images // 2))

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate_factor(self, step: int) -> float:
        """A short linear rise, then a linear fall to 0."""
        return min((step + 1) / (_WARM_UP_SHARE * self.steps + 1), 1.0) * (1 - step / self.steps)


def run_epochs(
    losses: Callable[[tuple[Tensor, ...]], Iterator[Tensor]],
    optimiser: torch.optim.Optimizer,
    schedule: Schedule,
    runtime: Runtime,
    advance: Callable[[int], None],
) -> Iterator[float]:
    """Train, and yield the mean loss after each epoch, when the caller may validate or keep a checkpoint.

    `losses` takes an epoch's batches of image positions and yields the loss of each in turn. It sees them all at once
    so that it can load ahead, and it resumes only after the optimiser's step.
    """
    rates = torch.optim.lr_scheduler.LambdaLR(optimiser, schedule.rate_factor)
    scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    skipped = 0
    for _ in range(schedule.epochs):
        total = 0.0
        for loss in losses(torch.randperm(schedule.images).tensor_split(schedule.steps_per_epoch)):
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimiser)
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            if torch.nn.utils.get_total_norm(gradients).isfinite():
                optimiser.step()
                rates.step()
                total, skipped = total + loss.item(), 0
            elif (skipped := skipped + 1) >= min(_MAX_SKIPPED_IN_A_ROW, schedule.steps):
                raise DubioError("Training diverged: the loss is not finite. Try a lower --learning-rate.")
            scaler.update()
            advance(1)
        yield total / schedule.steps_per_epoch
