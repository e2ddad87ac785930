"""Training a classifier in any of the three ways, up to its out-of-fold record."""

import numpy as np

from dubio._console import counted
from dubio._data.dataset import LabelledImages
from dubio._errors import DubioError
from dubio._inference.features import FeatureExtractor
from dubio._training.checkpoint import Checkpoint
from dubio._training.frozen import train_frozen
from dubio._training.recipe import Ingredients, Task, Training
from dubio._training.whole_network import finetune, train_from_scratch

_FEWEST_IMAGES, _FEWEST_GROUPS = 4, 2


def train_classifier(
    task: Task, pretrained: FeatureExtractor, ingredients: Ingredients | None, checkpoint: Checkpoint | None
) -> Training:
    """`pretrained` runs the task's backbone as it is before training."""
    if task.settings.frozen:
        return train_frozen(task, pretrained)
    if task.settings.finetune:
        return finetune(task, pretrained, ingredients, checkpoint)
    return train_from_scratch(task, ingredients, checkpoint)


def has_enough(images: LabelledImages) -> bool:
    return len(images) >= _FEWEST_IMAGES and len(np.unique(images.groups)) >= _FEWEST_GROUPS


def require_enough(images: LabelledImages) -> None:
    if len(images) < _FEWEST_IMAGES:
        raise DubioError(
            f"There are only {counted(len(images), 'training image')}. dubio needs at least {_FEWEST_IMAGES}, "
            "and about 20 of each class to do well."
        )
    if not has_enough(images):
        raise DubioError(
            "All training images are in one group, or are copies of one image, so none can be held out. "
            "Choose another --group, or leave it out."
        )
