"""From a checked data set to a run."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.splits import assign_folds
from dubio._data.text import counted
from dubio._engine.classifier import ALL_MEMBERS, Classifier
from dubio._engine.devices import Runtime, choose_runtime
from dubio._engine.end_to_end import Ingredients, Trainer
from dubio._engine.features import FeatureExtractor
from dubio._engine.frozen import FOLDS, train_head
from dubio._engine.held_out import HeldOut
from dubio._errors import DubioError
from dubio._nn.backbones import Backbone
from dubio._nn.pretrained import fetch_backbone
from dubio._outputs import Array
from dubio._settings import TrainSettings
from dubio._stats.labels import judge_labels
from dubio._stats.noise import Noise, Observations
from dubio._stats.noise_fit import fit_noise
from dubio._stats.novelty import Novelty
from dubio._stats.witnesses import Witnesses
from dubio._workflows.estimating import fit_estimate
from dubio._workflows.run import LEARNT, Run, SeenImages

_FEWEST_IMAGES, _FEWEST_GROUPS = 4, 2
# Training the whole network holds out a sixth of the images, up to about this many.
_FEWEST_FOLDS, _ENOUGH_TO_VALIDATE = 6, 5000


@dataclass(frozen=True)
class _Learnt:
    everything: HeldOut  # all images, also those marked LEARNT
    observed: Observations  # as free of each image's own label as this way of training allows
    noise: Noise
    history: list[dict[str, float]]


def train_run(dataset: Dataset, settings: TrainSettings, ingredients: Ingredients | None = None) -> Run:
    used = dataset.split != "test"
    images, validation = dataset.images.take(used), dataset.split[used] == "val"
    _require_enough(images.take(~validation))
    runtime = choose_runtime(settings.device, settings.mixed_precision)
    classes = len(dataset.classes)
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(settings.seed)
        backbone = fetch_backbone(settings.model, settings.image_size)
        if settings.frozen:
            learnt = _train_frozen(backbone, images, validation, classes, settings, runtime)
        else:
            learnt = _train_whole(backbone, images, validation, classes, settings, runtime, ingredients)

    everything = learnt.everything
    unlearnt = everything.members != LEARNT
    estimate = fit_estimate(everything.take(unlearnt), settings, tune=settings.tune)
    random = np.random.default_rng(settings.seed)
    novelty = Novelty.fit(everything.features[:, 0], images.labels, images.groups, unlearnt, random)
    verdicts = judge_labels(learnt.noise, learnt.observed, images.reviewed)
    seen = SeenImages(images.names, images.digests, everything.members, verdicts)
    return Run(dataset.classes, settings, everything.classifier, novelty, seen, learnt.history, estimate)


def _train_frozen(
    backbone: Backbone,
    images: LabelledImages,
    validation: Array,
    classes: int,
    settings: TrainSettings,
    runtime: Runtime,
) -> _Learnt:
    extractor = FeatureExtractor(backbone, runtime, cached=True)
    features, training = extractor.of(images), images.take(~validation)
    members = np.full(len(images), ALL_MEMBERS)
    members[~validation] = folds = assign_folds(training.labels, training.groups, FOLDS, settings.seed)
    head = train_head(features[~validation, 0], training.labels, training.reviewed, folds, classes, settings)
    everything = HeldOut(Classifier(backbone, head, classes), extractor, images, members, features)
    observed = Observations.of(everything.whole.logits[:, 0], images.labels)
    return _Learnt(everything, observed, fit_noise(observed), [])


def _train_whole(
    backbone: Backbone,
    images: LabelledImages,
    validation: Array,
    classes: int,
    settings: TrainSettings,
    runtime: Runtime,
    ingredients: Ingredients | None,
) -> _Learnt:
    if not validation.any():
        validation = _hold_out(images, settings.seed)
    probe_logits = None
    if settings.finetune:
        head_settings = replace(settings, epochs=None, batch_size=None, learning_rate=None)
        probe_logits = _train_frozen(backbone, images, validation, classes, head_settings, runtime).observed.logits
    witnesses = Witnesses(images.labels, validation, probe_logits)
    trained = Trainer(backbone, images, validation, classes, settings, runtime, ingredients or Ingredients()).run(
        witnesses
    )
    extractor = FeatureExtractor(trained.classifier.backbone, runtime, cached=False)
    members = np.where(validation, ALL_MEMBERS, LEARNT)
    everything = HeldOut(trained.classifier, extractor, images, members, extractor.of(images))
    noise, observed = witnesses.combine(trained.remembered_logits)
    return _Learnt(everything, observed, noise, trained.history)


def _hold_out(images: LabelledImages, seed: int) -> Array:
    """The fold nearest to its fair size, which one large group may keep some from having."""
    count = max(_FEWEST_FOLDS, len(images) // _ENOUGH_TO_VALIDATE)
    folds = assign_folds(images.labels, images.groups, count, seed)
    used, sizes = np.unique(folds, return_counts=True)
    return folds == used[np.abs(sizes - len(images) / count).argmin()]


def _require_enough(images: LabelledImages) -> None:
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
