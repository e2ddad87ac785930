"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dubio._errors import DubioError
from dubio._inference.devices import Runtime
from dubio._training.methods.base import Method

_WARM_UP_SHARE = 0.05
_MAX_SKIPPED_IN_A_ROW = 30


@dataclass(frozen=True)
class Schedule:
    images: int
    epochs: int
    batch_size: int
    smallest_batch: int = 2

    @property
    def steps_per_epoch(self) -> int:
        """Batches are made equal in size, so that the last is not left too small."""
        return max(1, min(math.ceil(self.images / self.batch_size), self.images // self.smallest_batch))

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate_factor(self, step: int) -> float:
        """A short linear rise, then a linear fall to 0."""
        return min((step + 1) / (_WARM_UP_SHARE * self.steps + 1), 1.0) * (1 - step / self.steps)


def run_epochs(
    losses: Callable[[tuple[Tensor, ...]], Iterator[Tensor]],
    method: Method,
    optimiser: torch.optim.Optimizer,
    schedule: Schedule,
    runtime: Runtime,
    advance: Callable[[int], None],
    first_epoch: int = 0,
) -> Iterator[float]:
    """Train, and yield the mean loss after each epoch, when the caller may validate or keep a checkpoint.

    `losses` takes an epoch's batches of image positions and yields the loss of each in turn. It sees them all at once
    so that it can load ahead, and it resumes only after the optimiser's step.
    """
    peaks = [group["lr"] for group in optimiser.param_groups]
    scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    skipped = 0
    for epoch in range(first_epoch, schedule.epochs):
        method.start_epoch(epoch)
        total = torch.zeros((), device=runtime.device)
        batches = torch.randperm(schedule.images).tensor_split(schedule.steps_per_epoch)
        for step, loss in enumerate(losses(batches), epoch * schedule.steps_per_epoch):
            for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                group["lr"] = peak * schedule.rate_factor(step) * method.rate_share(epoch)
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimiser)
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            if torch.nn.utils.get_total_norm(gradients).isfinite():
                optimiser.step()
                total, skipped = total + loss.detach(), 0
            elif (skipped := skipped + 1) >= min(_MAX_SKIPPED_IN_A_ROW, schedule.steps):
                raise DubioError("Training diverged: the loss is not finite. Try a lower --learning-rate.")
            scaler.update()
            advance(1)
        yield total.item() / schedule.steps_per_epoch


def optimiser_state(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    states = optimiser.state_dict()["state"]
    return {f"optimiser.{index}.{name}": value for index, state in states.items() for name, value in state.items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    states: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        if key.startswith("optimiser."):
            _, index, name = key.split(".")
            # A fused step pairs a parameter's memory with its moments', so they need the same layout.
            parameter = parameters[int(index)]
            states[int(index)][name] = value if name == "step" else torch.empty_like(parameter).copy_(value)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
