"""What is fitted on held-out images: the views, the calibration and the estimated error."""

from dataclasses import dataclass, replace

import numpy as np

from dubio._arrays import Array, margins
from dubio._data.dataset import LabelledImages
from dubio._inference.held_out import HeldOut
from dubio._noise.labels import Labels
from dubio._noise.model import Evidence
from dubio._processes import agreed
from dubio._run.run import Estimate
from dubio._run.training_set import spot_check_places
from dubio._selective.baseline import Baseline
from dubio._selective.estimation import accounts_of, estimate_errors
from dubio._selective.metrics import Curve, accuracy_by_views, diagnose
from dubio._selective.misses import estimate_misses
from dubio._settings import TrainSettings
from dubio._tta.swarm import median_thresholds, promising, tune_views
from dubio._tta.views import Crops, DrawnViews, ViewOutputs, ViewPlan
from dubio._tta.voting import answer

_MOST_ESTIMATED, _MOST_ESTIMATED_CELLS = 20_000, 10_000_000  # images, and images times classes
_MOST_TUNED, _FIRST_TRIED = 4_000, 200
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


def fit_estimate(
    images: HeldOut,
    evidence: Evidence,
    unlearnt: Array,
    settings: TrainSettings,
    *,
    tune: bool,
    views: int | None = None,
    thorough: bool = False,
) -> tuple[Estimate, ViewSample]:
    """Unless it is `thorough`, the search gives up early on crops that a frozen backbone gains nothing from."""
    # The spot checks come first in this order, so a sample of the images holds them all.
    chosen = np.flatnonzero(unlearnt)[np.argsort(evidence.labels.review.places[unlearnt])]
    estimated, tried = np.sort(chosen[: most_estimated(images.head.readout.classes)]), chosen[:_MOST_TUNED]
    # Where all images are used, their outputs are computed once, and the samples below take theirs from those.
    seen = images if len(estimated) == len(images) else images.take(estimated)
    fit = _Fit(seen, DrawnViews.whole_only(seen.whole), evidence.take(estimated), settings)
    widest = widest_plan(images.take(np.sort(tried)).whole, settings, views)
    plan = replace(widest, thresholds=median_thresholds(seen.whole, fit.calibration), margin=0.0)
    count, gain, curve = _FIRST_TRIED if tune and settings.frozen and not thorough else len(tried), None, []
    while True:
        sample, own = images.take(tuned := np.sort(tried[:count])), evidence.take(tuned)
        drawn, truth = sample.draw(widest if tune else plan), fit.debiased(sample.whole.logits[:, 0], own)
        credit = truth * fit.class_weights
        if count >= len(tried) or not agreed(promising(drawn, fit.calibration, credit, len(tried))):
            break
        count *= 2
    if drawn.cropped.any():
        curve, learnt = accuracy_by_views(drawn, fit.calibration, truth), not settings.frozen
        tuning = tune_views(drawn.all_views, fit.calibration, credit[drawn.cropped], settings.seed, learnt_crops=learnt)
        gain, choice = tuning.gain / len(sample), tuning.choice
        if tuning.adopted and count >= len(tried):
            plan = ViewPlan(widest.crops.first(choice.crops), choice.rule, choice.thresholds, widest.margin)
            fit = _Fit(sample, drawn.first_views(1 + choice.crops), own, settings)
    return agreed(fit.estimate(plan, gain, curve)), ViewSample(sample.images, widest.crops, drawn)


def enough_to_estimate(labels: Labels, unlearnt: Array, classes: int) -> Array:
    """The positions of all images, or of very many those that `fit_estimate` would take."""
    return np.sort(np.lexsort((labels.review.places, ~unlearnt))[: max(most_estimated(classes), _MOST_TUNED)])


def most_estimated(classes: int) -> int:
    return min(_MOST_ESTIMATED, _MOST_ESTIMATED_CELLS // classes)


def widest_plan(whole: ViewOutputs, settings: TrainSettings, views: int | None = None) -> ViewPlan:
    """The most that tuning may adopt."""
    doubtful_share, crops = _FROZEN_BUDGET if settings.frozen else _TRAINED_BUDGET
    bank = Crops(crops if views is None else views - 1, settings.crop_scale, settings.flip)
    return ViewPlan(bank, "mean", {}, agreed(float(np.quantile(margins(whole.logits[:, 0]), doubtful_share))))


class _Fit:
    """A calibration of some views' logits, and what follows from it."""

    def __init__(self, seen: HeldOut, drawn: DrawnViews, evidence: Evidence, settings: TrainSettings) -> None:
        self._seen, self._drawn, self._evidence, self._balance = seen, drawn, evidence, settings.balance
        self._fitted = evidence.calibration(drawn.logits)
        self._posterior = evidence.truth(self._fitted.probabilities(drawn.logits))
        sizes = self._posterior.sum(0) + 1
        self.class_weights = sizes.mean() / sizes if settings.balance else np.ones(len(sizes))
        self.calibration = replace(self._fitted, offsets=self._fitted.offsets + np.log(self.class_weights))

    def debiased(self, logits: Array, evidence: Evidence) -> Array:
        return evidence.debiased(self._fitted.probabilities(logits))

    def estimate(self, plan: ViewPlan, view_gain: float | None, by_views: Curve) -> Estimate:
        logits, answers = self._drawn.logits, answer(self._drawn, plan, self.calibration)
        accounts, weights = accounts_of(logits, self._evidence), self.class_weights if self._balance else None
        errors = estimate_errors(logits, self._evidence, answers, weights, accounts)
        # The curve is of a sample, which measures the gains well and the level poorly.
        own = np.interp(self._drawn.views().mean(), *np.transpose(by_views)) if by_views else 0
        by_views = [(views, float(np.clip(errors[2].estimate + each - own, 0, 1))) for views, each in by_views]
        diagnostics = diagnose(self._drawn, answers, self._posterior, self.debiased(logits, self._evidence), by_views)
        features, keys = self._seen.features[:, 0], spot_check_places(self._seen.images.pixel_digests)
        baseline = Baseline.of(
            features, answers, self._posterior, np.ones(len(keys), bool), self._evidence.groups, keys
        )
        misses = estimate_misses(accounts, self._evidence, answers)
        return Estimate(plan, view_gain, self.calibration, *errors, diagnostics, baseline, misses)
