"""Tune the views, calibrate and estimate the error, on held-out images whose labels may be wrong."""

from dataclasses import dataclass, replace

import numpy as np

from dubio._data.dataset import LabelledImages
from dubio._engine.held_out import HeldOut
from dubio._engine.processes import agreed
from dubio._outputs import Array, Crops, ViewOutputs
from dubio._settings import TrainSettings
from dubio._stats.answers import Evidence, ViewPlan, answer
from dubio._stats.calibration import Calibration
from dubio._stats.diagnostics import Curve, accuracy_by_views, diagnose
from dubio._stats.estimation import estimate_errors
from dubio._stats.labels import class_shares
from dubio._stats.metrics import margins
from dubio._stats.noise import Noise, Observations
from dubio._stats.noise_fit import fit_labels
from dubio._stats.tuning import median_thresholds, tune_views
from dubio._workflows.run import Estimate

_MOST_ESTIMATED = 20_000
_MOST_TUNED = 4_000
# The share of images that are doubtful enough to get crops, and the most that one gets. A frozen backbone never
# trained on crops and gains little from them, and it is the costly part of its run.
_FROZEN_BUDGET = (0.15, 4)
_TRAINED_BUDGET = (0.5, 16)


@dataclass(frozen=True)
class Survey:
    """The views that were drawn of some labelled images."""

    images: LabelledImages
    crops: Crops
    evidence: Evidence


def fit_estimate(
    images: HeldOut, unlearnt: Array | None, settings: TrainSettings, *, tune: bool, views: int | None = None
) -> tuple[Estimate, Survey]:
    estimate, survey = _estimate(images.sample(_MOST_ESTIMATED, settings.seed, unlearnt), settings, tune, views)
    return agreed(estimate), survey


def widest_plan(whole: ViewOutputs, settings: TrainSettings, views: int | None = None) -> ViewPlan:
    """The most that tuning may adopt."""
    doubtful_share, crops = _FROZEN_BUDGET if settings.frozen else _TRAINED_BUDGET
    bank = Crops(crops if views is None else views - 1, settings.crop_scale, settings.flip)
    return ViewPlan(bank, "mean", {}, agreed(float(np.quantile(margins(whole.logits[:, 0]), doubtful_share))))


def _estimate(held_out: HeldOut, settings: TrainSettings, tune: bool, views: int | None) -> tuple[Estimate, Survey]:
    fit = _Fit(Evidence.whole_only(held_out.whole), held_out.images.labels, settings)
    sample = held_out.sample(_MOST_TUNED, settings.seed)
    widest = widest_plan(sample.whole, settings, views)
    plan = replace(widest, thresholds=median_thresholds(held_out.whole, fit.calibration), margin=0.0)
    evidence, labels = sample.evidence(widest if tune else plan), sample.images.labels
    survey = Survey(sample.images, widest.crops, evidence)
    if not evidence.cropped.any():
        return fit.estimate(plan, None, []), survey

    curve = fit.accuracy_by_views(evidence, labels)
    credit = fit.credit(labels[evidence.cropped])
    tuning = tune_views(evidence.all_views, fit.calibration, credit, settings.seed, learnt_crops=not settings.frozen)
    if tuning.adopted:
        choice = tuning.choice
        plan = ViewPlan(widest.crops.first(choice.crops), choice.rule, choice.thresholds, widest.margin)
        fit = _Fit(evidence.first_views(1 + choice.crops), labels, settings)
    return fit.estimate(plan, tuning.gain / len(sample), curve), survey


class _Fit:
    def __init__(self, evidence: Evidence, labels: Array, settings: TrainSettings) -> None:
        self._evidence, self._seed = evidence, settings.seed
        self._seen = Observations.of(evidence.logits, labels)
        self._noise = fit_labels(self._seen, allow_mistakes=settings.noise_model)
        self._weights = _balancing_weights(self._noise, self._seen) if settings.balance else None

    @property
    def calibration(self) -> Calibration:
        fitted = self._noise.calibration
        return fitted if self._weights is None else replace(fitted, offsets=fitted.offsets + np.log(self._weights))

    def credit(self, labels: Array) -> Array:
        return self._noise.credit(labels) * (1 if self._weights is None else self._weights)

    def accuracy_by_views(self, evidence: Evidence, labels: Array) -> Curve:
        truth = self._noise.unbiased_truth(Observations.of(evidence.whole.logits[:, 0], labels))
        return accuracy_by_views(evidence, self.calibration, truth)

    def estimate(self, plan: ViewPlan, view_gain: float | None, by_views: Curve) -> Estimate:
        answers = answer(self._evidence, plan, self.calibration)
        promise, accuracy = estimate_errors(self._noise, self._seen, answers, self._weights, self._seed)
        truths = self._noise.truth(self._seen), self._noise.unbiased_truth(self._seen)
        diagnostics = diagnose(self._evidence, answers, *truths, by_views)
        return Estimate(plan, view_gain, self.calibration, promise, accuracy, self._noise.slope > 0, diagnostics)


def _balancing_weights(noise: Noise, seen: Observations) -> Array:
    shares = class_shares(noise, seen)
    return 1 / (len(shares) * shares)
