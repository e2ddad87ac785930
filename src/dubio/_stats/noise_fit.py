"""Fitting the noise model, by the likelihood of the given labels under out-of-sample logits."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, logit

from dubio._outputs import Array
from dubio._stats.calibration import MAX_LOG_TEMPERATURE, Calibration
from dubio._stats.metrics import TINY, pick
from dubio._stats.noise import Noise, Observations
from dubio._stats.transition import anchor_counts, normalised, spread_of_mistakes, visible_mistakes

# Each class's share of wrong labels is drawn toward the overall share, with the weight of this many images.
_RATE_PRIOR = 5.0
_LOG_ODDS_RANGE = (-12.0, 2.0)
_SMALLEST_RATE = 1e-4
_MAX_SLOPE = 1.0


@dataclass(frozen=True)
class _Limits:
    visible: Array  # [true, given]: the mistakes that may occur
    max_slope: float
    log_odds: Array | None = None  # None leaves them free

    def bounds(self) -> Array:
        """[parameters, 2]: for the log-temperature, the slope, the offsets and the log-odds."""
        temperatures = (-MAX_LOG_TEMPERATURE, MAX_LOG_TEMPERATURE)
        log_odds = np.where(self.visible.any(1, keepdims=True), _LOG_ODDS_RANGE, _LOG_ODDS_RANGE[0])
        if self.log_odds is not None:
            log_odds = np.column_stack([self.log_odds] * 2)
        return np.array([temperatures, (0, self.max_slope), *[(-np.inf, np.inf)] * len(log_odds), *log_odds])


def fit_noise(seen: Observations, *, by_hardness: bool = True) -> Noise:
    """Start from anchor images, because a start near "no mistakes" is a local optimum on look-alike classes."""
    noise = fit_without_noise(seen)
    anchors = anchor_counts(noise.calibration.probabilities(seen.logits), seen.labels)
    counts, visible = anchors[0], visible_mistakes(anchors)
    wrong = (counts * visible).sum(1)
    rates = (wrong + _RATE_PRIOR * (wrong.sum() + 0.5) / (counts.sum() + 1)) / (counts.sum(1) + _RATE_PRIOR)
    noise = replace(noise, log_odds=logit(rates), spread=spread_of_mistakes(counts, visible))
    limits = _Limits(visible, 0)
    noise = _alternate(_maximise(noise, seen, limits), seen, limits, rounds=3)
    evidence_needed = np.log(len(seen.labels)) / 2  # for each parameter, by the Bayesian information criterion
    if noise.log_likelihood(seen) - _likelihood_without_images(seen) < 2 * evidence_needed:
        # A model that knows nothing fits "it is always right, and the labels are random" as well as the truth.
        return _maximise(noise, seen, replace(limits, visible=np.zeros_like(visible)))
    if by_hardness:
        sloping = replace(limits, max_slope=_MAX_SLOPE)
        sloped = _alternate(_maximise(noise, seen, sloping), seen, sloping, rounds=2)
        if sloped.log_likelihood(seen) - noise.log_likelihood(seen) > evidence_needed:
            noise, limits = sloped, sloping
    return _without_blind_spots(noise, seen, limits)


def fit_labels(seen: Observations, *, allow_mistakes: bool, by_hardness: bool = True) -> Noise:
    return fit_noise(seen, by_hardness=by_hardness) if allow_mistakes else fit_without_noise(seen)


def refit_noise(noise: Noise, seen: Observations) -> Noise:
    """The same kind of model, on the same images with other weights."""
    visible = (noise.spread > 0) & (noise.log_odds > _LOG_ODDS_RANGE[0] + TINY)[:, None]
    limits = _Limits(visible, _MAX_SLOPE if noise.slope else 0)
    return _without_blind_spots(_alternate(noise, seen, limits, rounds=2), seen, limits)


def fit_without_noise(seen: Observations) -> Noise:
    """Every label taken as true, which is ordinary temperature scaling."""
    classes = seen.logits.shape[1]
    calibration = Calibration.identity(classes).sharpened(seen.logits, seen.labels, seen.weights)
    return Noise(calibration, np.full(classes, -np.inf), normalised(1 - np.eye(classes)), 0.0)


def _likelihood_without_images(seen: Observations) -> float:
    return float(np.log(np.bincount(seen.labels)[seen.labels] / len(seen.labels)).sum())


def _confusion_counts(truth: Array, seen: Observations) -> Array:
    """[true, given]: the expected number of images."""
    images, classes = truth.shape
    return (sparse.csr_array((seen.weights, (seen.labels, np.arange(images))), shape=(classes, images)) @ truth).T


def _alternate(noise: Noise, seen: Observations, limits: _Limits, *, rounds: int) -> Noise:
    for _ in range(rounds):
        spread = spread_of_mistakes(_confusion_counts(noise.truth(seen), seen), limits.visible)
        noise = _maximise(replace(noise, spread=spread), seen, limits)
    return noise


def _without_blind_spots(noise: Noise, seen: Observations, limits: _Limits) -> Noise:
    """A weak model is at times sure and wrong, which looks like a wrong label.

    On clean labels that happens for about the square of its error rate. A rate up to that is put down to the model,
    and one far above it is all but kept.
    """
    error = 1 - noise.calibration.probabilities(seen.logits).max(1).mean()
    fitted = expit(noise.log_odds)
    rates = np.maximum(fitted - error**4 / fitted, _SMALLEST_RATE)
    return _maximise(noise, seen, replace(limits, log_odds=np.minimum(noise.log_odds, logit(rates))))


def _maximise(start: Noise, seen: Observations, limits: _Limits) -> Noise:
    """Over all but the spread. The log-temperature and the offsets have standard normal priors."""
    images, classes = seen.logits.shape
    overall_rate = (seen.weights @ (1 - pick(start.truth(seen), seen.labels)) + 0.5) / (seen.weights.sum() + 1)
    # In these units every parameter has a similar curvature, and L-BFGS needs few steps.
    per_class = np.sqrt(np.bincount(seen.labels, minlength=classes) / 10 + 1)
    units = np.concatenate([np.full(2, np.sqrt(images / 10 + 1)), per_class, per_class])

    def unpack(point: Array) -> Noise:
        (log_temperature, slope), offsets, log_odds = np.split(point / units, [2, 2 + classes])
        return Noise(Calibration(float(np.exp(log_temperature)), offsets), log_odds, start.spread, float(slope))

    def cost(point: Array) -> tuple[float, Array]:
        value, gradient = _penalised_cost(unpack(point), seen, overall_rate)
        return value, gradient / units

    calibration = start.calibration
    point = np.concatenate([[np.log(calibration.temperature), start.slope], calibration.offsets, start.log_odds])
    bounds, options = limits.bounds() * units[:, None], {"maxiter": 30, "gtol": 0.05}
    return unpack(minimize(cost, point * units, jac=True, bounds=bounds, options=options).x)


def _penalised_cost(noise: Noise, seen: Observations, overall_rate: float) -> tuple[float, Array]:
    """With its gradient in the log-temperature, the slope, the offsets and the log-odds."""
    joint, probabilities, rates = noise.joint(seen)
    evidence = joint.sum(1)
    truth = joint / evidence[:, None]
    surprise = truth - probabilities
    excess = truth * (1 - rates)  # of mistakes, over the number that the rates expect
    excess[np.arange(len(truth)), seen.labels] -= pick(truth, seen.labels)

    temperature, offsets = noise.calibration.temperature, noise.calibration.offsets
    rate_prior = _RATE_PRIOR * (np.logaddexp(0, noise.log_odds) - overall_rate * noise.log_odds).sum()
    priors = (np.log(temperature) ** 2 + offsets @ offsets) / 2 + rate_prior
    gradient = [
        [np.log(temperature) + seen.weights @ np.einsum("ik,ik->i", surprise, seen.logits) / temperature],
        [-(seen.weights * seen.hardness) @ excess.sum(1)],
        offsets - seen.weights @ surprise,
        _RATE_PRIOR * (expit(noise.log_odds) - overall_rate) - seen.weights @ excess,
    ]
    return priors - seen.weights @ np.log(evidence), np.concatenate(gradient)
