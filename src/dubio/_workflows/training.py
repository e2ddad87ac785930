"""From a checked data set to a run."""

from dataclasses import dataclass, replace

import numpy as np

from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.splits import assign_folds
from dubio._data.text import counted
from dubio._engine.classifier import ALL_MEMBERS, Classifier
from dubio._engine.devices import choose_runtime
from dubio._engine.features import FeatureExtractor
from dubio._engine.frozen import FOLDS, train_head
from dubio._engine.held_out import HeldOut
from dubio._engine.job import Job
from dubio._engine.processes import agreed, from_main
from dubio._engine.recipe import Ingredients, Recipe
from dubio._engine.stages import Store, train_networks
from dubio._errors import DubioError
from dubio._nn.backbones import Backbone
from dubio._nn.heads import Head
from dubio._nn.pretrained import fetch_backbone
from dubio._outputs import Array
from dubio._settings import TrainSettings
from dubio._stats.labels import judge_labels
from dubio._stats.noise import Noise, Observations
from dubio._stats.noise_fit import fit_noise
from dubio._stats.witnesses import Witnesses
from dubio._workflows.estimating import fit_estimate
from dubio._workflows.report.collecting import training_gallery
from dubio._workflows.run import LEARNT, NOVELTIES, Run, SeenImages

_FEWEST_IMAGES, _FEWEST_GROUPS = 4, 2
# Training the whole network holds out a sixth of the images, up to about this many.
_FEWEST_FOLDS, _ENOUGH_TO_VALIDATE = 6, 5000


@dataclass(frozen=True)
class _Learnt:
    everything: HeldOut  # all images, also those marked LEARNT
    observed: Observations  # as free of each image's own label as this way of training allows
    noise: Noise
    history: list[dict[str, float]]


def train_run(
    dataset: Dataset,
    settings: TrainSettings,
    ingredients: Ingredients | None = None,
    checkpoint: Store | None = None,
    backbone: Backbone | None = None,
) -> Run:
    """A `backbone` takes the place of the one that the settings name."""
    used = dataset.split != "test"
    images, validation = dataset.images.take(used), dataset.split[used] == "val"
    _require_enough(images.take(~validation))
    runtime = choose_runtime(settings.device, settings.mixed_precision)
    with runtime.seeded(settings.seed):
        backbone = backbone or fetch_backbone(settings.model, settings.image_size)
        job = Job(backbone, images, validation, len(dataset.classes), settings, runtime)
        learnt = _train_frozen(job) if settings.frozen else _train_whole(job, ingredients, checkpoint)

    everything = learnt.everything
    unlearnt = everything.members != LEARNT
    estimate, survey = fit_estimate(everything, unlearnt, settings, tune=settings.tune)
    random = np.random.default_rng(settings.seed)
    novelty = NOVELTIES[settings.novelty].fit(everything.features[:, 0], images.labels, images.groups, unlearnt, random)
    verdicts = judge_labels(learnt.noise, learnt.observed, images.reviewed)
    seen = SeenImages(images.names, images.digests, everything.members, agreed(verdicts))
    size = backbone.architecture.image_size
    gallery = from_main(lambda: training_gallery(dataset, images, verdicts, survey, estimate, size))
    return Run(
        dataset.classes, settings, everything.classifier, agreed(novelty), seen, learnt.history, estimate, gallery
    )


def _train_frozen(job: Job) -> _Learnt:
    extractor = FeatureExtractor(job.backbone, job.runtime, cached=True)
    features, training = extractor.of(job.images), job.images.take(~job.validation)
    members = np.full(len(job.images), ALL_MEMBERS)
    members[~job.validation] = folds = assign_folds(training.labels, training.groups, FOLDS, job.settings.seed)

    def head() -> Head:
        learnt = features[~job.validation, 0] if job.validation.any() else features[:, 0]  # A view saves memory.
        return train_head(learnt, training.labels, training.reviewed, folds, job.classes, job.settings)

    everything = HeldOut(
        Classifier(job.backbone, from_main(head), job.classes, job.settings), extractor, job.images, members, features
    )
    observed = Observations.of(everything.whole.logits[:, 0], job.images.labels)
    return _Learnt(everything, observed, from_main(lambda: fit_noise(observed)), [])


def _train_whole(job: Job, ingredients: Ingredients | None, checkpoint: Store | None) -> _Learnt:
    if not job.validation.any():
        job = replace(job, validation=_hold_out(job.images, job.settings.seed))
    probe_logits = None
    if job.settings.finetune:
        head_settings = replace(job.settings, epochs=None, batch_size=None, learning_rate=None)
        if not job.settings.corrected:  # The witness is to be the same whichever method it helps to judge.
            head_settings = TrainSettings(seed=job.settings.seed, noise_model=job.settings.noise_model)
        probe_logits = _train_frozen(replace(job, settings=head_settings)).observed.logits
    witnesses = Witnesses(job.images.labels, job.validation, probe_logits)
    recipe = Recipe.default(int((~job.validation).sum()), job.settings, ingredients)
    trained = train_networks(job, recipe, witnesses, checkpoint)
    extractor = FeatureExtractor(trained.classifier.backbone, job.runtime, cached=False)
    members = np.where(job.validation, ALL_MEMBERS, LEARNT)
    everything = HeldOut(trained.classifier, extractor, job.images, members, extractor.of(job.images))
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
