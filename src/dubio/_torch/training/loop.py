"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dubio._errors import DivergedError
from dubio._torch.devices import Runtime
from dubio._torch.training.methods.base import Method

_WARM_UP_SHARE = 0.05
_MAX_SKIPPED_IN_A_ROW, _STEPS_BETWEEN_CHECKS = 30, 100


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
    so that it can load ahead, and it is continued only after the optimiser's step.
    """
    peaks = [group["lr"] for group in optimiser.param_groups]
    scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    # These stay on the device, as reading one would make the CPU wait until the GPU has finished the step.
    skipped, most_skipped = torch.zeros((), device=runtime.device), torch.zeros((), device=runtime.device)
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
            finite = torch.nn.utils.get_total_norm(gradients).isfinite()
            _step_if(finite, optimiser)
            failed = ~finite
            if scaler.is_enabled():  # Its scale starts high, and is halved until the gradients fit in float16.
                failed &= ~loss.isfinite() | (scaler.scale(torch.ones_like(total)) <= 1)
            scaler.update()
            total, skipped = total + loss.detach().where(finite, 0), (skipped + 1) * failed
            most_skipped = most_skipped.maximum(skipped)
            if (step + 1) % _STEPS_BETWEEN_CHECKS == 0:
                _refuse_divergence(most_skipped, schedule)
            advance(1)
        _refuse_divergence(most_skipped, schedule)
        yield total.item() / schedule.steps_per_epoch


def _step_if(finite: Tensor, optimiser: torch.optim.Optimizer) -> None:
    """The fused kernels of CUDA and the CPU skip a step themselves if `found_inf` is set, as `GradScaler` sets it."""
    if optimiser.defaults.get("fused") and finite.device.type in ("cuda", "cpu"):
        optimiser.found_inf = (~finite).float()  # type: ignore[attr-defined]
        optimiser.step()
    elif finite:
        optimiser.step()


def _refuse_divergence(skipped_in_a_row: Tensor, schedule: Schedule) -> None:
    if skipped_in_a_row.item() >= min(_MAX_SKIPPED_IN_A_ROW, schedule.steps):
        raise DivergedError("Training diverged: the loss is not finite. Try a lower --learning-rate.")


def optimiser_state(optimiser: torch.optim.Optimizer, names: dict[Tensor, str]) -> dict[str, Tensor]:
    """`names` has a name for each parameter."""
    states = optimiser.state.items()
    return {f"optimiser.{names[each]}.{kind}": value for each, state in states for kind, value in state.items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, names: dict[Tensor, str], tensors: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    positions = {names[parameter]: position for position, parameter in enumerate(parameters)}
    states: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        if key.startswith("optimiser."):
            name, _, kind = key.removeprefix("optimiser.").rpartition(".")
            # A fused step pairs a parameter's memory with its moments', so they need the same layout.
            parameter = parameters[positions[name]]
            states[positions[name]][kind] = value if kind == "step" else torch.empty_like(parameter).copy_(value)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
