"""The uncertainty-aware negative log-likelihood (Kornaev et al., equation 7) and its parts."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from dubio._errors import DubioError
from dubio._models.fitted_head import LOG_VARIANCE_BOUND
from dubio._settings import validated


class UANLLLoss(nn.Module):
    """The uncertainty-aware negative log-likelihood, ½·(exp(−s)·Σₖ(qₖ − pₖ)² + K·s).

    p is the softmax of the K logits, s the log-variance, and q = (1 − smoothing)·onehot(label) + smoothing/K.
    s is clamped to ±15, and the arithmetic is float32 also under mixed precision.

    Args:
        smoothing: The share of the target that is spread over all classes.
        reduction: How the images' losses are combined.

    Example:
        >>> loss = dubio.UANLLLoss(smoothing=0.4)

    References:
        Kornaev et al., equation 7.
    """

    def __init__(self, smoothing: float = 0.4, *, reduction: Literal["mean", "sum", "none"] = "mean") -> None:
        super().__init__()
        self.smoothing = validated("smoothing", smoothing, float)
        self.reduction = validated("reduction", reduction, Literal["mean", "sum", "none"])

    def forward(self, logits: Tensor, log_variance: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss. Call the module itself, as with any other.

        Args:
            logits: [batch, K].
            log_variance: One more output of the network, unconstrained: [batch] or [batch, 1].
            labels: Class numbers [batch].

        Returns:
            One number, or with the reduction "none" one for each image.

        Example:
            >>> loss(network(images), torch.zeros(len(images)), labels).backward()
        """
        batch = tuple(logits.shape[:1])
        if logits.ndim != 2 or labels.shape != batch or log_variance.shape not in (batch, (*batch, 1)):
            shapes = ", ".join(str(list(tensor.shape)) for tensor in (logits, log_variance, labels))
            raise DubioError(f"Expected logits [batch, K], log-variances [batch] and labels [batch], not {shapes}.")
        if labels.is_floating_point():
            raise DubioError(f"Labels must be class numbers, not {labels.dtype}. Pass labels.long().")
        classes = logits.shape[1]
        targets = (1 - self.smoothing) * functional.one_hot(labels.long(), classes) + self.smoothing / classes
        errors = squared_error(logits.float().softmax(1), targets)
        losses = gaussian_nll(errors, log_variance.reshape(batch), classes)
        return losses if self.reduction == "none" else getattr(torch, self.reduction)(losses)


def squared_error(probabilities: Tensor, targets: Tensor) -> Tensor:
    return (probabilities - targets).square().sum(-1)


def gaussian_nll(errors: Tensor, log_variance: Tensor, classes: int) -> Tensor:
    log_variance = bounded(log_variance)
    return 0.5 * (torch.exp(-log_variance) * errors + classes * log_variance)


def bounded(log_variance: Tensor) -> Tensor:
    """The loss has no minimum as the error goes to 0, so the log-variance needs a floor."""
    return log_variance.float().clamp(-LOG_VARIANCE_BOUND, LOG_VARIANCE_BOUND)
