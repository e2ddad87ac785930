"""The uncertainty-aware loss (Kornaev et al.), and its ablation."""

import math

from torch import Tensor
from torch.nn import functional

from dubio._head.loss import BRIER_AT_FULL_WEIGHT
from dubio._nn.losses import bounded, gaussian_nll, squared_error
from dubio._torch.training.methods.base import Batch
from dubio._torch.training.methods.forward_correction import ForwardCorrected


class UncertaintyAware(ForwardCorrected):
    """Equation 7 divided by the number of classes. Behind a noise model, the weight exp(−s) has an upper limit."""

    def initial_bias(self) -> Tensor:
        untrained_error = (1 - self.smoothing) ** 2 / 2
        return functional.pad(super().initial_bias(), (0, 1), value=math.log(untrained_error / self.classes))

    def losses(self, batch: Batch) -> Tensor:
        return self._gaussian_losses(batch, squared_error(*self.predictions_and_targets(batch)))

    def _gaussian_losses(self, batch: Batch, errors: Tensor) -> Tensor:
        log_variance = batch.outputs[..., self.classes]
        if self.transition is not None:
            # Scales the error's gradient but not its value, so that the variance still learns the whole error.
            share = (self.classes * bounded(log_variance).exp() / _smallest_error(self.smoothing)).clamp(max=1).detach()
            errors = share * errors + (1 - share) * errors.detach()
        return gaussian_nll(errors, log_variance, self.classes) / self.classes

    def training_losses(self, batch: Batch) -> Tensor:
        """The mean of equation 7 and the label's cross-entropy.

        A squared error's gradient vanishes with the label's probability, which starts at 1/K. Alone, it never learns
        some of many classes.
        """
        predictions, targets = self.predictions_and_targets(batch)
        of_label = predictions.take_along_dim(batch.labels[None, :, None], 2)[..., 0]
        return (self._gaussian_losses(batch, squared_error(predictions, targets)) - (of_label + 1e-12).log()) / 2


class SquaredError(ForwardCorrected):
    """Equation 13, times a constant."""

    def losses(self, batch: Batch) -> Tensor:
        return 0.5 * squared_error(*self.predictions_and_targets(batch)) / _smallest_error(self.smoothing)


def _smallest_error(smoothing: float) -> float:
    return BRIER_AT_FULL_WEIGHT * (1 - smoothing) ** 2
