"""Accuracy under each of the paper's voting rules, and calibration."""

import numpy as np
from scipy.special import softmax

from dubio._outputs import Array, ViewOutputs
from dubio._settings import VoteRule
from dubio._stats.calibration import Calibration
from dubio._stats.metrics import expected_calibration_error
from dubio._stats.noise import Observations
from dubio._stats.noise_fit import fit_labels
from dubio._stats.swarm import minimise
from dubio._stats.voting import Ballots, needs_variance
from dubio._workflows.paper.protocol import BINS, TRAINING_SCALE, VIEW_SCALE
from dubio._workflows.paper.views import Bank

SOFT_RULES: dict[str, VoteRule] = {"MVM": "mode", "MVWCo-S": "confidence", "MVWCe-S": "certainty"}
HARD_RULES: dict[str, VoteRule] = {"MVWCo-H": "confidence-hard", "MVWCe-H": "certainty-hard"}
_VIEW_COUNTS = (1, 2, 3, 5, 10, 20, 30, 40, 50)
_SCALES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 1)


def voted(
    outputs: ViewOutputs, labels: Array, calibration: Calibration, rules: dict[str, VoteRule], threshold: float = 0
) -> dict[str, float]:
    """The accuracy of each rule that the network's outputs allow."""
    ballots, has_variance = Ballots.of(outputs, calibration), not np.isnan(outputs.log_variance).any()
    return {
        name: float(np.mean(ballots.winners(rule, threshold) == labels))
        for name, rule in rules.items()
        if has_variance or not needs_variance(rule)
    }


def one_view(outputs: ViewOutputs, labels: Array, calibration: Calibration) -> float:
    """The mean over the views, which is what one random view gives on average."""
    return float(np.mean(calibration.logits(outputs.logits).argmax(2) == labels[:, None]))


def swarm(bank: Bank, labels: Array, calibration: Calibration, seed: int) -> tuple[float, float]:
    """Algorithm 1: the crop scale and threshold with which the better hard rule agrees most with the labels."""

    def setting(point: Array) -> tuple[float, float]:
        return float(TRAINING_SCALE + (1 - TRAINING_SCALE) * point[0]), float(point[1])

    def cost(point: Array) -> float:
        scale, threshold = setting(point)
        return 1 - max(voted(bank.at(scale), labels, calibration, HARD_RULES, threshold).values())

    return setting(minimise(cost, 2, seed=seed))


def sweeps(bank: Bank, labels: Array, calibration: Calibration) -> dict[str, list[tuple[float, float]]]:
    """Figure 2's curves. They describe the test set, and choose nothing."""
    views = bank.at(VIEW_SCALE)
    rows, order = np.arange(len(views))[:, None], np.random.default_rng(0).random(views.logits.shape[:2]).argsort(1)
    shuffled = ViewOutputs(views.logits[rows, order], views.log_variance[rows, order])

    def weighted(outputs: ViewOutputs) -> float:
        return voted(outputs, labels, calibration, SOFT_RULES)["MVWCo-S"]

    hard = [voted(views, labels, calibration, HARD_RULES, threshold) for threshold in _THRESHOLDS]
    return {
        "views": [(count, weighted(shuffled.first_views(count))) for count in _VIEW_COUNTS],
        "scale": [(scale, weighted(bank.at(scale))) for scale in _SCALES],
        "scale, one view": [(scale, one_view(bank.at(scale), labels, calibration)) for scale in _SCALES],
        **{name: [(t, each[name]) for t, each in zip(_THRESHOLDS, hard, strict=True)] for name in hard[0]},
    }


def calibration_errors(
    test: ViewOutputs, labels: Array, validation: ViewOutputs, given: Array, smoothing: float
) -> dict[str, float]:
    """Of one cropped view. The calibrations are fitted on the validation labels, wrong ones and all."""
    logits, truth = test.logits.reshape(-1, test.logits.shape[2]).astype(np.float64), labels.repeat(test.views)
    raw, seen = softmax(logits, axis=1), Observations.of(validation.logits[:, 0], given)
    probabilities = {
        "raw": raw,
        "unsmoothed": np.clip((raw - smoothing / raw.shape[1]) / (1 - smoothing), 0, 1),
        "temperature": fit_labels(seen, allow_mistakes=False).calibration.probabilities(logits),
        "noise model": fit_labels(seen, allow_mistakes=True).calibration.probabilities(logits),
    }
    return {
        name: expected_calibration_error(each.max(1), each.argmax(1) == truth, BINS)
        for name, each in probabilities.items()
    }
