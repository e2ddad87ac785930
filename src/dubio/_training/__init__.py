"""Training a classifier in any of the three ways, up to its out-of-fold record."""

import numpy as np

from dubio._console import counted
from dubio._data.dataset import LabelledImages
from dubio._errors import DubioError
from dubio._head import NUMPY_METHODS
from dubio._inference.features import FeatureExtractor
from dubio._inference.hardware import check_device
from dubio._models.loading import check_model
from dubio._settings import TrainSettings
from dubio._torch_extra import require_torch
from dubio._training.checkpoint import Checkpoint
from dubio._training.frozen import train_frozen
from dubio._training.task import Task, Training

_FEWEST_IMAGES, _FEWEST_GROUPS = 4, 2


def train_classifier(task: Task, pretrained: FeatureExtractor, checkpoint: Checkpoint | None) -> Training:
    """`pretrained` runs the task's backbone as it is before training."""
    if task.settings.frozen:
        return train_frozen(task, pretrained)
    from dubio._torch.training.whole_network import train_whole_network

    return train_whole_network(task, pretrained, checkpoint)


def check_settings(settings: TrainSettings) -> None:
    """Refuses, before any long work, a device that cannot be used and whatever needs torch where that is missing."""
    if settings.finetune:
        require_torch("Fine-tuning")
    if settings.method not in NUMPY_METHODS:
        require_torch(f"--method {settings.method}")
    if settings.mixed_precision:
        require_torch("--mixed-precision")
    check_device(settings.device)
    check_model(settings.model)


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
