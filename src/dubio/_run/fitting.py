"""From a data set to a run: train, then tune the views, calibrate and estimate the error on held-out images."""

from dataclasses import dataclass, replace

import numpy as np

from dubio._arrays import Array, margins
from dubio._console import note
from dubio._data.dataset import Dataset, LabelledImages
from dubio._inference.devices import choose_runtime, enough_memory
from dubio._inference.features import FeatureExtractor
from dubio._inference.held_out import HeldOut
from dubio._models.backbones import Backbone
from dubio._models.pretrained import fetch_backbone
from dubio._noise.fit import fit_labels, fit_noise
from dubio._noise.issues import class_shares, find_label_issues
from dubio._noise.model import Calibration, LabelNoise, Observations
from dubio._ood import OOD_DETECTORS
from dubio._out_of_fold import LEARNT
from dubio._processes import agreed
from dubio._run.run import Estimate, Run, TrainingImages
from dubio._selective.estimation import estimate_errors
from dubio._selective.metrics import Curve, accuracy_by_views, diagnose
from dubio._settings import TrainSettings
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


def train_run(
    dataset: Dataset,
    settings: TrainSettings,
    ingredients: Ingredients | None = None,
    checkpoint: Checkpoint | None = None,
    backbone: Backbone | None = None,
) -> tuple[Run, ViewSample]:
    """A `backbone` takes the place of the one that the settings name."""
    used = dataset.split != "test"
    images, validation = dataset.images.take(used), dataset.split[used] == "val"
    require_enough(images.take(~validation))
    runtime = choose_runtime(settings.device, settings.mixed_precision)
    with runtime.seeded(settings.seed), enough_memory("Train again with a smaller --batch-size or --image-size"):
        backbone = backbone or fetch_backbone(settings.model, settings.image_size)
        note(f"Training on {runtime.describe()}.")
        task = Task(backbone, images, validation, len(dataset.classes), settings, runtime)
        training = train_classifier(task, ingredients, checkpoint)

    classifier, record = training.classifier, training.record
    extractor, unlearnt = FeatureExtractor(classifier.backbone, runtime, cached=settings.frozen), record.folds != LEARNT
    held_out = HeldOut(classifier, extractor, images, record.folds, record.features[:, None])
    estimate, view_sample = fit_estimate(held_out, unlearnt, settings, tune=settings.tune)
    random = np.random.default_rng(settings.seed)
    ood = OOD_DETECTORS[settings.novelty].fit(record.features, record.labels, record.groups, unlearnt, random)
    observations = Observations.of(record.logits, record.labels)
    issues = find_label_issues(fit_noise(observations, by_hardness=settings.frozen), observations, record.checked)
    trained_on = TrainingImages(images.names, images.digests, images.pixel_digests, record.folds, agreed(issues))
    return Run(dataset.classes, settings, classifier, agreed(ood), trained_on, training.history, estimate), view_sample


def fit_estimate(
    images: HeldOut, unlearnt: Array | None, settings: TrainSettings, *, tune: bool, views: int | None = None
) -> tuple[Estimate, ViewSample]:
    estimate, view_sample = _estimate(images.sample(_MOST_ESTIMATED, settings.seed, unlearnt), settings, tune, views)
    return agreed(estimate), view_sample


def widest_plan(whole: ViewOutputs, settings: TrainSettings, views: int | None = None) -> ViewPlan:
    """The most that tuning may adopt."""
    doubtful_share, crops = _FROZEN_BUDGET if settings.frozen else _TRAINED_BUDGET
    bank = Crops(crops if views is None else views - 1, settings.crop_scale, settings.flip)
    return ViewPlan(bank, "mean", {}, agreed(float(np.quantile(margins(whole.logits[:, 0]), doubtful_share))))


def _estimate(held_out: HeldOut, settings: TrainSettings, tune: bool, views: int | None) -> tuple[Estimate, ViewSample]:
    fit = _Fit(DrawnViews.whole_only(held_out.whole), held_out.images.labels, settings)
    sample = held_out.sample(_MOST_TUNED, settings.seed)
    widest = widest_plan(sample.whole, settings, views)
    plan = replace(widest, thresholds=median_thresholds(held_out.whole, fit.calibration), margin=0.0)
    drawn, labels = sample.draw(widest if tune else plan), sample.images.labels
    view_sample = ViewSample(sample.images, widest.crops, drawn)
    if not drawn.cropped.any():
        return fit.estimate(plan, None, []), view_sample

    curve = fit.accuracy_by_views(drawn, labels)
    credit = fit.backward_correction(labels[drawn.cropped])
    tuning = tune_views(drawn.all_views, fit.calibration, credit, settings.seed, learnt_crops=not settings.frozen)
    if tuning.adopted:
        choice = tuning.choice
        plan = ViewPlan(widest.crops.first(choice.crops), choice.rule, choice.thresholds, widest.margin)
        fit = _Fit(drawn.first_views(1 + choice.crops), labels, settings)
    return fit.estimate(plan, tuning.gain / len(sample), curve), view_sample


class _Fit:
    def __init__(self, drawn: DrawnViews, labels: Array, settings: TrainSettings) -> None:
        self._drawn, self._seed = drawn, settings.seed
        self._observations = Observations.of(drawn.logits, labels)
        self._noise = fit_labels(self._observations, allow_mistakes=settings.noise_model)
        self._weights = _balancing_weights(self._noise, self._observations) if settings.balance else None

    @property
    def calibration(self) -> Calibration:
        fitted = self._noise.calibration
        return fitted if self._weights is None else replace(fitted, offsets=fitted.offsets + np.log(self._weights))

    def backward_correction(self, labels: Array) -> Array:
        return self._noise.backward_correction(labels) * (1 if self._weights is None else self._weights)

    def accuracy_by_views(self, drawn: DrawnViews, labels: Array) -> Curve:
        posterior = self._noise.backward_corrected(Observations.of(drawn.whole.logits[:, 0], labels))
        return accuracy_by_views(drawn, self.calibration, posterior)

    def estimate(self, plan: ViewPlan, view_gain: float | None, by_views: Curve) -> Estimate:
        answers = answer(self._drawn, plan, self.calibration)
        risk, sets, accuracy = estimate_errors(self._noise, self._observations, answers, self._weights, self._seed)
        truths = self._noise.posterior(self._observations), self._noise.backward_corrected(self._observations)
        diagnostics = diagnose(self._drawn, answers, *truths, by_views)
        return Estimate(plan, view_gain, self.calibration, risk, sets, accuracy, self._noise.slope > 0, diagnostics)


def _balancing_weights(noise: LabelNoise, observations: Observations) -> Array:
    shares = class_shares(noise, observations)
    return 1 / (len(shares) * shares)
