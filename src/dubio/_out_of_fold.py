"""The seam between training and all that follows it."""

from dataclasses import dataclass

from dubio._arrays import Array

# In place of a fold's number: no part of the model has learnt the image's label, or every part has.
NO_FOLD, LEARNT = -1, -2


@dataclass(frozen=True)
class OutOfFold:
    """What training knows about each distinct image. Nothing after it depends on the way of training."""

    features: Array  # [images, width]
    logits: Array  # [images, classes], as free of the image's own label as the way of training allows
    folds: Array  # [images]; the head that has not learnt the image, or NO_FOLD, or LEARNT
