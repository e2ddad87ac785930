"""Training a classifier in any of the three ways, up to its out-of-fold record."""

from dataclasses import dataclass, replace

import numpy as np

from dubio._arrays import Array
from dubio._console import counted
from dubio._data.dataset import LabelledImages
from dubio._data.splits import assign_folds
from dubio._errors import DubioError
from dubio._inference.features import FeatureExtractor
from dubio._models.classifier import Classifier
from dubio._models.heads import Head
from dubio._out_of_fold import LEARNT, NO_FOLD, OutOfFold
from dubio._processes import from_main
from dubio._settings import TrainSettings
from dubio._training.checkpoint import Checkpoint
from dubio._training.ensemble import train_networks
from dubio._training.methods import classifier_for
from dubio._training.probe import FOLDS, train_probe
from dubio._training.recipe import Ingredients, Recipe, Task
from dubio._training.temporal_ensemble import NoiseTracker

_FEWEST_IMAGES, _FEWEST_GROUPS = 4, 2
# Training the whole network holds out a sixth of the images, up to about this many.
_FEWEST_FOLDS, _ENOUGH_TO_VALIDATE = 6, 5000


@dataclass(frozen=True)
class Training:
    classifier: Classifier
    record: OutOfFold
    history: list[dict[str, float]]


def train_classifier(task: Task, ingredients: Ingredients | None, checkpoint: Checkpoint | None) -> Training:
    return _train_frozen(task) if task.settings.frozen else _train_whole(task, ingredients, checkpoint)


def _train_frozen(task: Task) -> Training:
    images, training = task.images, task.images.take(~task.validation)
    features = FeatureExtractor(task.backbone, task.runtime, cached=True).of(images)[:, 0]
    folds = np.full(len(images), NO_FOLD)
    folds[~task.validation] = assign_folds(training.labels, training.groups, FOLDS, task.settings.seed)

    def head() -> Head:
        learnt = features[~task.validation] if task.validation.any() else features  # Not copying saves memory.
        return train_probe(
            learnt, training.labels, training.checked, folds[~task.validation], task.classes, task.settings
        )

    classifier = classifier_for(task.backbone, from_main(head), task.classes, task.settings)
    logits = classifier.outputs(features[:, None], folds).logits[:, 0]
    return Training(classifier, OutOfFold(features, logits, folds, images.labels, images.checked, images.groups), [])


def _train_whole(task: Task, ingredients: Ingredients | None, checkpoint: Checkpoint | None) -> Training:
    images = task.images
    if not task.validation.any():
        task = replace(task, validation=_hold_out(images, task.settings.seed))
    probe_logits = None
    if task.settings.finetune:
        probe_settings = replace(task.settings, epochs=None, batch_size=None, learning_rate=None)
        if not task.settings.corrected:  # Every comparison method is judged with the same probe.
            probe_settings = TrainSettings(seed=task.settings.seed, noise_model=task.settings.noise_model)
        probe_logits = _train_frozen(replace(task, settings=probe_settings)).record.logits
    tracker = NoiseTracker(images.labels, task.validation, probe_logits)
    recipe = Recipe.default(int((~task.validation).sum()), task.settings, ingredients)
    trained = train_networks(task, recipe, tracker, checkpoint)
    features = FeatureExtractor(trained.classifier.backbone, task.runtime, cached=False).of(images)[:, 0]
    logits, folds = tracker.combine(trained.ensembled_logits)[1].logits, np.where(task.validation, NO_FOLD, LEARNT)
    record = OutOfFold(features, logits, folds, images.labels, images.checked, images.groups)
    return Training(trained.classifier, record, trained.history)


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
