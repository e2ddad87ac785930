"""Fitting the noise model, by the likelihood of the given labels under out-of-sample logits."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, gammaln, logit

from dubio._arrays import TINY, Array, normalised, pick
from dubio._noise.model import MAX_LOG_TEMPERATURE, Calibration, LabelNoise, Observations

# Each class's share of wrong labels is drawn toward the overall share, with the weight of this many images.
_RATE_PRIOR = 5.0
_LOG_ODDS_RANGE = (-12.0, 2.0)
_SMALLEST_RATE = 1e-4
_MAX_SLOPE = 1.0
_SPREAD_PRIORS = np.geomspace(0.5, 5000, 7)
_ANCHOR_DIVISORS = (2, 4, 8, 16)
_CLEAR_LEAD = 2.0  # standard errors
_CLEAR_RATIO = 4  # for classes too small to lead by that much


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


def fit_noise(observations: Observations, *, by_hardness: bool = True) -> LabelNoise:
    """Start from anchor images, because a start near "no mistakes" is a local optimum on look-alike classes."""
    noise = fit_without_noise(observations)
    anchors = anchor_counts(noise.calibration.probabilities(observations.logits), observations.labels)
    counts, visible = anchors[0], visible_mistakes(anchors)
    wrong = (counts * visible).sum(1)
    rates = (wrong + _RATE_PRIOR * (wrong.sum() + 0.5) / (counts.sum() + 1)) / (counts.sum(1) + _RATE_PRIOR)
    noise = replace(noise, log_odds=logit(rates), spread=spread_of_mistakes(counts, visible))
    limits = _Limits(visible, 0)
    noise = _alternate(_maximise(noise, observations, limits), observations, limits, rounds=3)
    evidence_needed = np.log(len(observations.labels)) / 2  # for each parameter, by the Bayesian information criterion
    if noise.log_likelihood(observations) - _likelihood_without_images(observations) < 2 * evidence_needed:
        # A model that knows nothing fits "it is always right, and the labels are random" as well as the truth.
        return _maximise(noise, observations, replace(limits, visible=np.zeros_like(visible)))
    if by_hardness:
        sloping = replace(limits, max_slope=_MAX_SLOPE)
        sloped = _alternate(_maximise(noise, observations, sloping), observations, sloping, rounds=2)
        if sloped.log_likelihood(observations) - noise.log_likelihood(observations) > evidence_needed:
            noise, limits = sloped, sloping
    return _without_blind_spots(noise, observations, limits)


def fit_labels(observations: Observations, *, allow_mistakes: bool, by_hardness: bool = True) -> LabelNoise:
    return fit_noise(observations, by_hardness=by_hardness) if allow_mistakes else fit_without_noise(observations)


def refit_noise(noise: LabelNoise, observations: Observations) -> LabelNoise:
    """The same kind of model, on the same images with other weights."""
    visible = (noise.spread > 0) & (noise.log_odds > _LOG_ODDS_RANGE[0] + TINY)[:, None]
    limits = _Limits(visible, _MAX_SLOPE if noise.slope else 0)
    return _without_blind_spots(_alternate(noise, observations, limits, rounds=2), observations, limits)


def fit_without_noise(observations: Observations) -> LabelNoise:
    """Every label taken as true, which is ordinary temperature scaling."""
    classes = observations.logits.shape[1]
    calibration = Calibration.identity(classes).temperature_scaled(
        observations.logits, observations.labels, observations.weights
    )
    return LabelNoise(calibration, np.full(classes, -np.inf), normalised(1 - np.eye(classes)), 0.0)


def _likelihood_without_images(observations: Observations) -> float:
    return float(np.log(np.bincount(observations.labels)[observations.labels] / len(observations.labels)).sum())


def _confusion_counts(posterior: Array, observations: Observations) -> Array:
    """[true, given]: the expected number of images."""
    images, classes = posterior.shape
    return (
        sparse.csr_array((observations.weights, (observations.labels, np.arange(images))), shape=(classes, images))
        @ posterior
    ).T


def _alternate(noise: LabelNoise, observations: Observations, limits: _Limits, *, rounds: int) -> LabelNoise:
    for _ in range(rounds):
        spread = spread_of_mistakes(_confusion_counts(noise.posterior(observations), observations), limits.visible)
        noise = _maximise(replace(noise, spread=spread), observations, limits)
    return noise


def _without_blind_spots(noise: LabelNoise, observations: Observations, limits: _Limits) -> LabelNoise:
    """A weak model is at times sure and wrong, which looks like a wrong label.

    On clean labels that happens for about the square of its error rate. A rate up to that is put down to the model,
    and one far above it is all but kept.
    """
    error = 1 - noise.calibration.probabilities(observations.logits).max(1).mean()
    fitted = expit(noise.log_odds)
    rates = np.maximum(fitted - error**4 / fitted, _SMALLEST_RATE)
    return _maximise(noise, observations, replace(limits, log_odds=np.minimum(noise.log_odds, logit(rates))))


def _maximise(start: LabelNoise, observations: Observations, limits: _Limits) -> LabelNoise:
    """Over all but the spread. The log-temperature and the offsets have standard normal priors."""
    images, classes = observations.logits.shape
    overall_rate = (observations.weights @ (1 - pick(start.posterior(observations), observations.labels)) + 0.5) / (
        observations.weights.sum() + 1
    )
    # In these units every parameter has a similar curvature, and L-BFGS needs few steps.
    per_class = np.sqrt(np.bincount(observations.labels, minlength=classes) / 10 + 1)
    units = np.concatenate([np.full(2, np.sqrt(images / 10 + 1)), per_class, per_class])

    def unpack(point: Array) -> LabelNoise:
        (log_temperature, slope), offsets, log_odds = np.split(point / units, [2, 2 + classes])
        return LabelNoise(Calibration(float(np.exp(log_temperature)), offsets), log_odds, start.spread, float(slope))

    def cost(point: Array) -> tuple[float, Array]:
        value, gradient = _penalised_cost(unpack(point), observations, overall_rate)
        return value, gradient / units

    calibration = start.calibration
    point = np.concatenate([[np.log(calibration.temperature), start.slope], calibration.offsets, start.log_odds])
    bounds, options = limits.bounds() * units[:, None], {"maxiter": 30, "gtol": 0.05}
    return unpack(minimize(cost, point * units, jac=True, bounds=bounds, options=options).x)


def _penalised_cost(noise: LabelNoise, observations: Observations, overall_rate: float) -> tuple[float, Array]:
    """With its gradient in the log-temperature, the slope, the offsets and the log-odds."""
    joint, probabilities, rates = noise.joint(observations)
    evidence = joint.sum(1)
    posterior = joint / evidence[:, None]
    surprise = posterior - probabilities
    excess = posterior * (1 - rates)  # of mistakes, over the number that the rates expect
    excess[np.arange(len(posterior)), observations.labels] -= pick(posterior, observations.labels)

    temperature, offsets = noise.calibration.temperature, noise.calibration.offsets
    rate_prior = _RATE_PRIOR * (np.logaddexp(0, noise.log_odds) - overall_rate * noise.log_odds).sum()
    priors = (np.log(temperature) ** 2 + offsets @ offsets) / 2 + rate_prior
    gradient = [
        [
            np.log(temperature)
            + observations.weights @ np.einsum("ik,ik->i", surprise, observations.logits) / temperature
        ],
        [-(observations.weights * observations.hardness) @ excess.sum(1)],
        offsets - observations.weights @ surprise,
        _RATE_PRIOR * (expit(noise.log_odds) - overall_rate) - observations.weights @ excess,
    ]
    return priors - observations.weights @ np.log(evidence), np.concatenate(gradient)


def anchor_counts(probabilities: Array, labels: Array) -> Array:
    """[depths, true, given]: for each class, the labels of the images that score highest for it.

    The first depth takes half as many images as carry the class's label, and each later one half of those.
    """
    classes = probabilities.shape[1]
    counts = np.zeros((len(_ANCHOR_DIVISORS), classes, classes), np.int32)
    for index, size in enumerate(np.bincount(labels, minlength=classes)):
        ranked = labels[np.argsort(-probabilities[:, index], kind="stable")]
        counts[:, index] = [np.bincount(ranked[: size // divisor], minlength=classes) for divisor in _ANCHOR_DIVISORS]
    return counts


def visible_mistakes(anchors: Array) -> Array:
    """[true, given]: false where the model cannot pick the given class out from the true one.

    Such labels fit "all of them are wrong" as well as "the model cannot see the difference", and only the second is
    safe to assume.
    """
    own = np.einsum("dkk->dk", anchors)[..., None]
    leads = (own - anchors) / np.sqrt(np.maximum(own + anchors, 1))  # [depths, class, rival]
    picked_out = (leads > _CLEAR_LEAD).any(0) | (own[0] >= _CLEAR_RATIO * anchors[0])
    # A rival that outnumbers a class among its own anchors must not be explained as that class's mistakes either.
    outnumbered = ~picked_out & (leads[0] < -_CLEAR_LEAD)
    return picked_out.T & ~outnumbered & ~np.eye(len(picked_out), dtype=bool)


def spread_of_mistakes(counts: Array, visible: Array) -> Array:
    """For each true class, how its wrong labels divide among the others: rows sum to 1, with a zero diagonal.

    The counts are drawn toward "at random", as hard as marginal likelihood says: hardly at all when a few pairs of
    classes hold most mistakes, and fully when there are many classes with few images each.
    """
    others = np.where(visible.any(1, keepdims=True), visible, ~np.eye(len(counts), dtype=bool))
    wrong = counts * visible
    at_random = normalised(others * (counts.sum(0) + 1))

    def log_evidence(strength: float) -> float:
        rows = gammaln(strength) - gammaln(strength + wrong.sum(1))
        prior = strength * at_random[others]
        return rows.sum() + (gammaln(prior + wrong[others]) - gammaln(prior)).sum()

    return normalised(wrong + max(_SPREAD_PRIORS, key=log_evidence) * at_random)
