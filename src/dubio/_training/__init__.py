"""Training a classifier in any of the three ways, up to its out-of-fold record."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch

from dubio._arrays import Array
from dubio._console import counted
from dubio._data.dataset import LabelledImages
from dubio._data.splits import assign_folds
from dubio._errors import DubioError
from dubio._inference.devices import Runtime
from dubio._inference.features import FeatureExtractor
from dubio._models import patches
from dubio._models.classifier import Classifier
from dubio._models.heads import Head
from dubio._noise.fit import fit_noise
from dubio._noise.model import LabelNoise
from dubio._out_of_fold import LEARNT, NO_FOLD, OutOfFold
from dubio._processes import agreed, from_main
from dubio._settings import TrainSettings
from dubio._training.checkpoint import Checkpoint
from dubio._training.ensemble import train_networks
from dubio._training.methods import classifier_for
from dubio._training.probe import FOLDS, train_probe
from dubio._training.recipe import Ingredients, Recipe, Targets, Task

_FEWEST_IMAGES, _FEWEST_GROUPS = 4, 2
# Training the whole network holds out a sixth of the images, up to about this many.
_FEWEST_FOLDS, _ENOUGH_TO_VALIDATE = 6, 5000

_PATCH_IMAGES = 500


@dataclass(frozen=True)
class Training:
    classifier: Classifier
    record: OutOfFold
    history: list[dict[str, float]]


def train_classifier(task: Task, ingredients: Ingredients | None, checkpoint: Checkpoint | None) -> Training:
    return _train_frozen(task) if task.settings.frozen else _train_whole(task, ingredients, checkpoint)


def _train_frozen(task: Task, *, cached: bool = True) -> Training:
    images, learnt = task.images, ~task.validation
    features = FeatureExtractor(task.backbone, task.runtime, cached=cached).of(images)[:, 0]
    folds, labels = np.full(len(images), NO_FOLD), task.labels.take(learnt)
    folds[learnt] = assign_folds(labels.counts(task.classes).argmax(1), labels.groups, FOLDS, task.settings.seed)

    def head() -> Head:
        inputs = features[learnt] if task.validation.any() else features  # Not copying saves memory.
        return train_probe(inputs, labels, folds[learnt], task.classes, task.settings)

    classifier = classifier_for(task.backbone, from_main(head), task.classes, task.settings)
    logits = classifier.outputs(features[:, None], folds).logits[:, 0]
    return Training(classifier, OutOfFold(features, logits, folds, task.labels), [])


def _train_whole(task: Task, ingredients: Ingredients | None, checkpoint: Checkpoint | None) -> Training:
    """The network learns most labels, so it cannot judge them. A probe on features that no label has shaped does."""
    if not task.validation.any():
        task = replace(task, validation=_hold_out(task.images, task.settings.seed))
    settings, labels, validation = task.settings, task.labels, task.validation
    recipe = Recipe.default(int((~validation).sum()), settings, ingredients)
    probe = functools.cache(lambda: _probe(task))
    targets = (
        Targets.allowing_for(*probe(), labels) if settings.needs_transition else Targets.trusting(labels, task.classes)
    )
    trained = train_networks(task, recipe, targets, checkpoint)
    features = FeatureExtractor(trained.classifier.backbone, task.runtime, cached=False).of(task.images)[:, 0]
    # On the images that it has not learnt, the network speaks for itself. Calibrating both puts them on one scale.
    noise, probed = probe()
    logits, own = noise.calibration.logits(probed), trained.classifier.outputs(features[validation, None]).logits[:, 0]
    logits[validation] = from_main(
        lambda: fit_noise(own, labels.take(validation), with_range=False)
    ).calibration.logits(own)
    return Training(
        trained.classifier, OutOfFold(features, logits, np.where(validation, NO_FOLD, LEARNT), labels), trained.history
    )


def _probe(task: Task) -> tuple[LabelNoise, Array]:
    """The noise model and out-of-fold logits of the default probe, which is the same for every method."""
    seed, from_scratch = task.settings.seed, task.settings.from_scratch
    task = replace(task, settings=TrainSettings(seed=seed))
    torch.manual_seed(seed)  # So that it does not matter whether the network was trained first.
    if from_scratch:
        some = task.images.take(np.random.default_rng(seed).permutation(len(task.images))[:_PATCH_IMAGES])
        pixels = torch.from_numpy(np.stack(list(some.load(patches.SIDE, ahead=32)))).permute(0, 3, 1, 2) / 255
        task = replace(task, backbone=agreed(patches.patch_backbone(pixels)), runtime=Runtime(task.runtime.device))
    logits = _train_frozen(task, cached=not from_scratch).record.logits
    return from_main(lambda: fit_noise(logits, task.labels, with_range=False)), logits


def _hold_out(images: LabelledImages, seed: int) -> Array:
    """The fold nearest to its fair size, which one large group may keep some from having."""
    count = max(_FEWEST_FOLDS, len(images) // _ENOUGH_TO_VALIDATE)
    folds = assign_folds(images.labels, images.groups, count, seed)
    used, sizes = np.unique(folds, return_counts=True)
    return folds == used[np.abs(sizes - len(images) / count).argmin()]


def require_enough(images: LabelledImages) -> None:
    if len(images) < _FEWEST_IMAGES:
        raise DubioError(
            f"There are only {counted(len(images), 'training image')}. dubio needs at least {_FEWEST_IMAGES}, "
            "and about 20 of each class to do well."
        )
    if len(np.unique(images.groups)) < _FEWEST_GROUPS:
        raise DubioError(
            "All training images are in one group, or are copies of one image, so none can be held out. "
            "Choose another --group, or leave it out."
        )
