"""A head that has been trained, as arrays: from features to per-view outputs. It takes arrays or tensors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dubio._arrays import Array, like, log_softmax, logsumexp, namespace, unit
from dubio._models.names import NameEvidence
from dubio._models.readouts import Readout
from dubio._out_of_fold import NO_FOLD
from dubio._tta.views import ViewOutputs

LOG_VARIANCE_BOUND = 15.0
_VIEWS_AT_ONCE = 512


@dataclass(frozen=True)
class KernelMap:
    """Nyström coordinates for the kernel exp(cosine − 1) on centred features. A linear head on them bends a little."""

    centre: Array  # [width]
    landmarks: Array  # [landmarks, width]
    projection: Array  # [landmarks, landmarks]
    offset: Array  # [landmarks]

    def __call__(self, features: Any) -> Any:
        return (self.similarities(features) - like(features, self.offset)) @ like(features, self.projection)

    def similarities(self, features: Any) -> Any:
        cosines = unit(features - like(features, self.centre)) @ like(features, self.landmarks.T)
        return namespace(features).exp(cosines - 1)


@dataclass(frozen=True)
class FittedHead:
    """Linear maps side by side, one for each member. A member is a fold's head, or a network of an ensemble."""

    weight: Array  # [width or landmarks, members, outputs]
    bias: Array  # [members, outputs]
    readout: Readout
    ensemble: bool = False
    kernel: KernelMap | None = None
    names: NameEvidence | None = None

    @property
    def width(self) -> int:
        return len(self.kernel.centre if self.kernel else self.weight)

    def outputs(self, features: Array, folds: Array | None = None) -> ViewOutputs:
        """From features [images, views, width].

        `folds` names, for a training image, the one member that has not learnt its label.
        """
        images, views, width = features.shape
        flat, folds = features.reshape(-1, width), np.full(images, NO_FOLD) if folds is None else folds
        rows, folds = np.empty((len(flat), self.readout.classes + 1), np.float32), folds.repeat(views)
        for start in range(0, len(flat), _VIEWS_AT_ONCE):
            part = slice(start, start + _VIEWS_AT_ONCE)
            rows[part] = self.rows(flat[part], folds[part])
        return ViewOutputs.of_rows(rows.reshape(images, views, rows.shape[1]))

    def rows(self, features: Any, folds: Array | None = None) -> Any:
        """From features [views, width] to [views, logits and the log-variance], which is NaN if there is none."""
        xp, classes = namespace(features), self.readout.classes
        inputs = self.kernel(features) if self.kernel else features
        flat = inputs @ like(inputs, self.weight.reshape(len(self.weight), -1)) + like(inputs, self.bias.ravel())
        outputs = self.readout(xp.moveaxis(flat.reshape(-1, *self.bias.shape), 1, 0))
        logits = self.names(outputs[..., :classes], features) if self.names else outputs[..., :classes]
        log_variance = outputs[..., -1:] * (1 if self.readout.has_variance else math.nan)
        # The folds' heads are averaged as logits, and the networks of an ensemble as probabilities.
        pooled = logsumexp(log_softmax(logits), 0) if self.ensemble else logits.mean(0), log_variance.mean(0)
        if folds is not None:
            own = folds, np.arange(len(folds))
            pooled = tuple(
                np.where(folds[:, None] == NO_FOLD, mean, each[own])
                for mean, each in zip(pooled, (logits, log_variance), strict=True)
            )
        return xp.concatenate([pooled[0], pooled[1].clip(-LOG_VARIANCE_BOUND, LOG_VARIANCE_BOUND)], axis=1)
