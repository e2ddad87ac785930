"""From a data set to a run: train, then tune the views, calibrate and estimate the error on held-out images."""

from dataclasses import dataclass, replace

import numpy as np

from dubio._arrays import Array, margins
from dubio._console import note
from dubio._data.blank import blank_threshold
from dubio._data.dataset import Dataset, LabelledImages
from dubio._errors import ArgumentError
from dubio._inference.devices import Runtime, choose_runtime, enough_memory
from dubio._inference.features import FeatureExtractor
from dubio._inference.held_out import HeldOut
from dubio._inference.mirroring import accuracy_lost_to_mirroring
from dubio._models.backbones import Backbone
from dubio._models.pretrained import fetch_backbone, fetch_names
from dubio._models.text_tower import NameVectors
from dubio._noise.fit import fit_noise
from dubio._noise.issues import annotator_accuracy, find_label_issues
from dubio._noise.labels import UNCHECKED, Labels
from dubio._noise.model import Evidence
from dubio._ood import OOD_DETECTORS
from dubio._out_of_fold import LEARNT, OutOfFold
from dubio._processes import agreed, from_main
from dubio._run.run import Annotator, Estimate, LabelQuality, Run, TrainingImages
from dubio._selective.estimation import estimate_errors
from dubio._selective.metrics import Curve, accuracy_by_views, diagnose
from dubio._settings import CAPTIONED_MODEL, TrainSettings
from dubio._training import (
    require_enough,
    train_classifier,
)
from dubio._training.checkpoint import Checkpoint
from dubio._training.recipe import Ingredients, Task
from dubio._tta.swarm import median_thresholds, tune_views
from dubio._tta.views import Crops, DrawnViews, ViewOutputs, ViewPlan
from dubio._tta.voting import answer

_MOST_ESTIMATED = 20_000
_MOST_TUNED = 4_000
# The share of images that are doubtful enough to get crops, and the most that one gets. A frozen backbone never
# trained on crops and gains little from them, and it is the costly part of its run.
_FROZEN_BUDGET = (0.15, 4)
_TRAINED_BUDGET = (0.5, 16)


@dataclass(frozen=True)
class ViewSample:
    """The views that were drawn of some labelled images."""

    images: LabelledImages
    crops: Crops
    drawn: DrawnViews


@dataclass(frozen=True)
class Byproducts:
    """What the report needs from a training, and the run does not keep."""

    record: OutOfFold
    image_of_row: Array  # for each row of the run's training images, its position in the record
    views: ViewSample


def train_run(
    dataset: Dataset,
    settings: TrainSettings,
    ingredients: Ingredients | None = None,
    checkpoint: Checkpoint | None = None,
    backbone: Backbone | None = None,
) -> tuple[Run, Byproducts]:
    """A `backbone` takes the place of the one that the settings name, and those are then followed to the letter."""
    used = dataset.split != "test"
    rows = dataset.images.take(used)
    (first, image_of_row), classes = rows.distinct(), len(dataset.classes)
    labels, annotators = labels_of(rows, dataset.classes)
    images = replace(rows.take(first), labels=labels.counts(classes).argmax(1))
    validation = dataset.split[used][first] == "val"
    require_enough(images.take(~validation))
    runtime = choose_runtime(settings.device, settings.mixed_precision)
    names = None
    with runtime.seeded(settings.seed), enough_memory("Train again with a smaller --batch-size or --image-size"):
        if backbone is None:
            backbone = fetch_backbone(settings.model, settings.image_size)
            names = read_names(dataset, settings)
            settings = _without_harmful_mirroring(settings, backbone, images, runtime)
        note(f"Training on {runtime.describe()}.")
        training = train_classifier(
            Task(backbone, images, labels, validation, classes, settings, runtime, names, dataset.unlabelled),
            ingredients,
            checkpoint,
        )

    classifier, record, settings = training.classifier, training.record, training.settings
    noise = from_main(lambda: fit_noise(record.logits, labels))
    evidence, unlearnt = noise.evidence(record.logits, labels), record.folds != LEARNT
    extractor = FeatureExtractor(classifier.backbone, runtime, cached=settings.frozen)
    held_out = HeldOut(classifier, extractor, images, record.folds, record.features[:, None])
    believed = evidence if settings.noise_model else Evidence.trusting(labels, classes)
    estimate, view_sample = fit_estimate(held_out, believed, unlearnt, settings, tune=settings.tune)
    random = np.random.default_rng(settings.seed)
    posterior = noise.posterior(record.logits, labels)
    likeliest = posterior.argmax(1) if settings.noise_model else images.labels
    ood = OOD_DETECTORS[settings.novelty].fit(record.features, likeliest, labels.groups, unlearnt, random)

    trained_on = TrainingImages(
        rows.names,
        rows.digests,
        rows.pixel_digests,
        record.folds[image_of_row],
        find_label_issues(posterior, labels, image_of_row, rows.labels),
        noise.calibration.logits(record.logits).argmax(1)[image_of_row],
        rows.originals,
        rows.checked,
        dataset.dropped,
    )
    named = zip(annotators, *(each.tolist() for each in annotator_accuracy(posterior, labels)), strict=False)
    quality = LabelQuality(
        noise, noise.wrong_share(record.logits, labels), [Annotator(*each) for each in named if each[0]]
    )
    fitted = agreed((ood, trained_on, quality))
    run = Run(dataset.classes, settings, classifier, *fitted, training.history, estimate, pixel_scale=dataset.scale)
    blank = blank_threshold(images.contrasts, images.labels)
    run = replace(run, names=training.names, named=dataset.named, blank_threshold=blank)
    return run, Byproducts(record, image_of_row, view_sample)


def read_names(dataset: Dataset, settings: TrainSettings) -> NameVectors | None:
    names = from_main(lambda: fetch_names(settings.model, dataset.classes, dataset.named))
    if names is None and dataset.named:
        raise ArgumentError(f"--classes needs a model with a text tower, such as --model {CAPTIONED_MODEL}.")
    return names


def _without_harmful_mirroring(
    settings: TrainSettings, backbone: Backbone, images: LabelledImages, runtime: Runtime
) -> TrainSettings:
    if not settings.flip:
        return settings
    # A network in int8 is converted once, and would keep the weights that it has before training.
    runtime = replace(runtime, int8=runtime.int8 and settings.frozen)
    accuracies = accuracy_lost_to_mirroring(FeatureExtractor(backbone, runtime, cached=settings.frozen), images)
    if accuracies is None:
        return settings
    note(
        "Left and right matter here, so no image is mirrored, as with --no-flip. In a quick trial, mirroring held-out "
        "images took the accuracy from {:.0%} to {:.0%}.".format(*accuracies)
    )
    return replace(settings, flip=False)


def labels_of(rows: LabelledImages, classes: list[str]) -> tuple[Labels, list[str]]:
    """The rows as votes on distinct images, and the annotators' names. A corrected row keeps its original vote."""
    (first, image), numbers = rows.distinct(), {name: number for number, name in enumerate(classes)}
    original = np.array([numbers.get(name, -1) for name in rows.originals], np.int64)
    if (original < 0).all():  # Every label came from the corrections.
        original = rows.labels
    voting = original >= 0  # The original may be empty, or of a class that the corrections have emptied.
    names, annotator = np.unique(np.array(rows.annotators, object)[voting], return_inverse=True)
    checked = np.full(len(first), UNCHECKED)
    checked[image[rows.checked]] = rows.labels[rows.checked]
    return Labels(image[voting], original[voting], annotator, checked, rows.groups[first]), names.tolist()


def fit_estimate(
    images: HeldOut,
    evidence: Evidence,
    unlearnt: Array,
    settings: TrainSettings,
    *,
    tune: bool,
    views: int | None = None,
) -> tuple[Estimate, ViewSample]:
    chosen = np.random.default_rng(settings.seed).permutation(np.flatnonzero(unlearnt))
    estimated, tuned = np.sort(chosen[:_MOST_ESTIMATED]), np.sort(chosen[:_MOST_TUNED])
    whole, sample = images.take(estimated).whole, images.take(tuned)
    fit = _Fit(DrawnViews.whole_only(whole), evidence.take(estimated), settings)
    widest = widest_plan(sample.whole, settings, views)
    plan = replace(widest, thresholds=median_thresholds(whole, fit.calibration), margin=0.0)
    drawn, gain, curve = sample.draw(widest if tune else plan), None, []
    if drawn.cropped.any():
        truth = fit.debiased(sample.whole.logits[:, 0], evidence.take(tuned))
        curve, credit = accuracy_by_views(drawn, fit.calibration, truth), truth[drawn.cropped] * fit.class_weights
        tuning = tune_views(drawn.all_views, fit.calibration, credit, settings.seed, learnt_crops=not settings.frozen)
        gain, choice = tuning.gain / len(sample), tuning.choice
        if tuning.adopted:
            plan = ViewPlan(widest.crops.first(choice.crops), choice.rule, choice.thresholds, widest.margin)
            fit = _Fit(drawn.first_views(1 + choice.crops), evidence.take(tuned), settings)
    return agreed(fit.estimate(plan, gain, curve)), ViewSample(sample.images, widest.crops, drawn)


def widest_plan(whole: ViewOutputs, settings: TrainSettings, views: int | None = None) -> ViewPlan:
    """The most that tuning may adopt."""
    doubtful_share, crops = _FROZEN_BUDGET if settings.frozen else _TRAINED_BUDGET
    bank = Crops(crops if views is None else views - 1, settings.crop_scale, settings.flip)
    return ViewPlan(bank, "mean", {}, agreed(float(np.quantile(margins(whole.logits[:, 0]), doubtful_share))))


class _Fit:
    """A calibration of some views' logits, and what follows from it."""

    def __init__(self, drawn: DrawnViews, evidence: Evidence, settings: TrainSettings) -> None:
        self._drawn, self._evidence, self._balance = drawn, evidence, settings.balance
        self._fitted = evidence.calibration(drawn.logits)
        self._posterior = evidence.posterior(self._fitted.probabilities(drawn.logits))
        sizes = self._posterior.sum(0) + 1
        self.class_weights = sizes.mean() / sizes if settings.balance else np.ones(len(sizes))
        self.calibration = replace(self._fitted, offsets=self._fitted.offsets + np.log(self.class_weights))

    def debiased(self, logits: Array, evidence: Evidence) -> Array:
        return evidence.debiased(self._fitted.probabilities(logits))

    def estimate(self, plan: ViewPlan, view_gain: float | None, by_views: Curve) -> Estimate:
        logits, answers = self._drawn.logits, answer(self._drawn, plan, self.calibration)
        errors = estimate_errors(logits, self._evidence, answers, self.class_weights if self._balance else None)
        diagnostics = diagnose(self._drawn, answers, self._posterior, self.debiased(logits, self._evidence), by_views)
        return Estimate(plan, view_gain, self.calibration, *errors, diagnostics)
