"""Generalised label smoothing (Wei et al., 2021), whose rate may be negative."""

from torch import Tensor

from dubio._settings import TrainSettings
from dubio._torch.training.methods.base import Batch, Method, cross_entropy

_DEFAULT_RATE = 0.4
# With a negative rate the loss has no minimum, so it follows a warm-up on cross-entropy, at a low learning rate.
_WARM_UP_SHARE, _POLISHING_RATE_SHARE = 120 / 220, 0.01


class GeneralisedSmoothing(Method):
    """(1 − r)·CE + r·meanₖ(−ln pₖ)."""

    def __init__(self, classes: int, settings: TrainSettings) -> None:
        super().__init__(classes, settings)
        self._rate = _DEFAULT_RATE if settings.smoothing is None else settings.smoothing

    def losses(self, batch: Batch) -> Tensor:
        rate = self._rate if self._rate >= 0 or self._polishing(self.epoch) else 0
        return (1 - rate) * cross_entropy(batch.outputs, batch.labels) - rate * batch.outputs.log_softmax(-1).mean(-1)

    def rate_share(self, epoch: int) -> float:
        return _POLISHING_RATE_SHARE if self._polishing(epoch) else 1.0

    def _polishing(self, epoch: int) -> bool:
        return self._rate < 0 and epoch >= max(1, round(_WARM_UP_SHARE * self.epochs))
