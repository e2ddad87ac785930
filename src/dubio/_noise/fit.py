"""Fitting the noise model: the likeliest parameters, and those with the fewest and the most wrong labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

from dubio._arrays import Array, margins
from dubio._noise import constants
from dubio._noise.calibration import (
    MAX_LOG_TEMPERATURE,
    Calibration,
    expected_log_temperature,
    logit_unit,
    student_penalty,
)
from dubio._noise.labels import UNCHECKED, Labels, design_effect
from dubio._noise.likelihood import Likelihood, Observations, Parameters
from dubio._noise.model import Evidence, LabelNoise, Scenario, wrong_log_odds

_BOUND = 12.0  # on every log-odds, where nothing is left to gain and the exponentials are safe
_STEPS, _TILTS = 60, 4
_Z = np.sqrt(2 * constants.INTERVAL_NATS)


def fit_noise(
    logits: Array,
    labels: Labels,
    *,
    with_range: bool = True,
    graded: bool = True,
    most_cells: int = constants.MOST_CELLS,
) -> LabelNoise:
    """Fit to labels, and to the logits of a model that has not learnt them.

    Unless the logits are `graded`, as a decision tree's are not, nothing tells the model's errors from wrong labels.
    The estimate then takes the labels as true, and only the range's upper end does not.
    """
    unit, observations, checks = _observe(logits, labels, most_cells)
    objective = _Objective(observations, _dependence(observations.logits, observations.labels))
    leaning = replace(objective, lean=constants.NATS_FOR_ALL_WRONG * objective.dependence / len(observations.labels))
    # Each start finds an optimum that the other misses: one blames the labels, and the other the model.
    start = _noisy_start(observations, int(labels.annotator.max(initial=0)) + 1)
    # A small sample is enough to tell which, as the better is then fitted on all.
    rough = leaning.on(observations.take(_sample(observations.logits, constants.MOST_CELLS_TO_COMPARE)))
    clean = replace(rough, trusting=True).minimum(start.at(np.zeros_like(start.vector())))
    noisy = rough.minimum(start)
    best = clean
    if graded:
        clean = rough.minimum(replace(clean, log_odds=-_BOUND / 2))
        best = leaning.minimum(min(noisy, clean, key=leaning.value))
    scenarios = [_corrected(Scenario(best), checks, 0)]
    if with_range:
        pull = constants.STRUCTURE_PULL * np.sqrt(len(observations.labels) / objective.dependence)
        close = [each for each in (noisy, best, clean) if objective.value(each) <= objective.value(best) + pull / 2]
        fewest = Scenario(best)
        if graded:
            blind = (1 - float(Likelihood(best, observations).prior.max(1).mean())) ** constants.BLIND_POWER
            fewest = Scenario(replace(leaning, pull=pull, blind=blind).extreme(close[-1], -1), blind)
        most = Scenario(replace(objective, pull=-pull).extreme(close[0] if graded else noisy, 1))
        scenarios += [_corrected(fewest, checks, -1), _corrected(most, checks, 1)]
    # Errors that cluster in groups make the dependence larger, and dividing by it would favour the model that has them.
    score = -leaning.value(best) * objective.dependence
    return LabelNoise(unit, observations.mean_margin, observations.pairs, scenarios, score, _unseen(checks, best))


def held_out_fit(
    logits: Array, labels: Labels, *, allow_mistakes: bool
) -> tuple[float, Calibration, LabelNoise | None]:
    """A quick fit for choosing among models: the labels' log-likelihood, the calibration, and any noise model."""
    if allow_mistakes:
        noise = fit_noise(logits, labels, with_range=False, most_cells=constants.MOST_CELLS_TO_COMPARE)
        score, rest = noise.log_posterior, ~_sample(logits, constants.MOST_CELLS_TO_COMPARE)
        if rest.any():
            score += noise.log_likelihood(logits[rest], labels.take(rest))
        return score, noise.calibration, noise
    evidence = Evidence.trusting(labels, logits.shape[1])
    calibration = evidence.calibration(logits)
    return float(evidence.log_likelihoods(calibration.probabilities(logits)).sum()), calibration, None


def evidence_of(logits: Array, labels: Labels, *, allow_mistakes: bool, with_range: bool = True) -> Evidence:
    if allow_mistakes:
        return fit_noise(logits, labels, with_range=with_range).evidence(logits, labels)
    return Evidence.trusting(labels, logits.shape[1])


def _sample(logits: Array, most_cells: int) -> Array:
    """True for the images to fit on."""
    return np.argsort(np.random.default_rng(0).permutation(len(logits))) < most_cells // logits.shape[1]


def _observe(logits: Array, labels: Labels, most_cells: int) -> tuple[float, Observations, Observations]:
    """The unit of the logits, the images to fit on, and all those that have been checked."""
    images, unit, pairs = len(logits), logit_unit(logits), _telling_pairs(logits, labels)
    mean_margin = float(margins(logits).mean() / unit)
    # Choosing which images to check by their scores biases nothing. Recording only the mistakes among them does, so
    # checks that confirm no label at all are no sample, and the fit goes by the original labels alone.
    if not (labels.checked[labels.image] == labels.label).any():
        labels = replace(labels, checked=np.full(images, UNCHECKED))
    sample = np.flatnonzero(_sample(logits, most_cells))
    checked = np.flatnonzero((labels.checked != UNCHECKED) & (np.bincount(labels.image, minlength=images) > 0))
    fitted, checks = (
        Observations.of(logits[each], labels.take(each), unit, mean_margin, pairs) for each in (sample, checked)
    )
    return unit, fitted, checks


def _telling_pairs(logits: Array, labels: Labels) -> Array:
    """The true and given classes [2, pairs] whose affinity the labels can tell.

    The pair must have been seen twice, and the model must pick the given class out from the true one. If it cannot,
    "those labels are all wrong" fits as well as "the model cannot see the difference", and only that is safe to assume.
    """
    classes, scores = logits.shape[1], log_softmax(logits, axis=1)[labels.image]
    weights = labels.weight / _dependence(logits, labels)
    seen = _confusions(logits, labels, weights)
    anchors = np.zeros((classes, classes))  # for each class, the labels of the images that score highest for it
    for index, size in enumerate(np.bincount(labels.label, minlength=classes) // 2):
        highest = np.argpartition(-scores[:, index], size)[:size]
        anchors[index] = np.bincount(labels.label[highest], weights[highest], classes)
    own = anchors.diagonal()
    return np.array(np.nonzero((seen > 1.5) & (own - anchors.T > _Z * np.sqrt(own + anchors.T))))


def _confusions(logits: Array, labels: Labels, weights: Array | None = None) -> Array:
    """[answers, given labels]: the number of votes, or the sum of their weights."""
    classes = logits.shape[1]
    cells = logits.argmax(1)[labels.image] * classes + labels.label
    return np.bincount(cells, weights, classes**2).reshape(classes, classes)


def _dependence(logits: Array, labels: Labels) -> float:
    return design_effect(labels.plurality(logits.shape[1]) != logits.argmax(1), labels.groups)


def _noisy_start(observations: Observations, annotators: int) -> Parameters:
    """Take the answers on the surer half of each class's images as true."""
    labels, (true, given), classes = observations.labels, observations.pairs, observations.logits.shape[1]
    answers = observations.logits.argmax(1)
    sure = pd.Series(margins(observations.logits)).groupby(answers).rank(pct=True).to_numpy() >= 0.5
    counts = _confusions(observations.logits, labels, sure[labels.image])
    wrong = counts.sum(1) - counts.diagonal()
    rate = (wrong.sum() + 0.5) / (counts.sum() + 1)
    by_class = logit((wrong + 5 * rate) / (counts.sum(1) + 5)) - logit(rate)
    affinity = np.log((counts[true, given] + 1) / (wrong[true] / (classes - 1) + 1))
    return Parameters(-1.0, 0.0, 0.0, logit(rate), np.zeros(classes), by_class, np.zeros(annotators), affinity)


@dataclass(frozen=True)
class _Objective:
    """The negative logarithm of the parameters' posterior density."""

    observations: Observations
    dependence: float  # how many images count as one observation
    pull: float = 0.0  # the nats that s and γ cost at their limits
    blind: float = 0.0
    lean: float = 0.0  # the nats that each wrong label costs
    trusting: bool = False  # whether no label may be wrong

    def on(self, observations: Observations) -> Self:
        share = len(observations.labels) / len(self.observations.labels)
        return replace(self, observations=observations, lean=self.lean / share)

    def value(self, parameters: Parameters) -> float:
        parts = (Likelihood(parameters, part, self.blind, -self.lean) for part in self.observations.parts)
        return self._penalty(parameters)[0] - sum(part.log_likelihood for part in parts) / self.dependence

    def with_gradient(self, parameters: Parameters, tilt: float) -> tuple[float, Array]:
        value, gradient = self._penalty(parameters)
        for part in self.observations.parts:
            likelihood = Likelihood(parameters, part, self.blind, tilt - self.lean)
            value -= likelihood.log_likelihood / self.dependence
            gradient -= likelihood.gradient().vector() / self.dependence
        return value, gradient

    def minimum(self, start: Parameters, tilt: float = 0.0) -> Parameters:
        units = self._units(start)
        bounds = np.full((len(units), 2), (-_BOUND, _BOUND))
        bounds[4] = -np.inf, np.inf  # Without one free parameter, L-BFGS-B's first step is as long as the gradient.
        bounds[:4, 0] = -MAX_LOG_TEMPERATURE, 0, 0, -_BOUND
        bounds[:4, 1] = MAX_LOG_TEMPERATURE, constants.MOST_HARDNESS_SLOPE, constants.MOST_PLAUSIBILITY, _BOUND
        if self.trusting:
            bounds[1:3], bounds[3], bounds[4 + len(start.offsets) :] = 0, -_BOUND, 0

        def cost(point: Array) -> tuple[float, Array]:
            value, gradient = self.with_gradient(start.at(point / units), tilt)
            return value, gradient / units

        options = {"maxiter": _STEPS, "gtol": 0.03}
        return start.at(
            minimize(cost, start.vector() * units, jac=True, bounds=bounds * units[:, None], options=options).x / units
        )

    def extreme(self, start: Parameters, direction: int) -> Parameters:
        """An end of the profile-likelihood interval for the number of wrong labels.

        Tilting the likelihood toward more or fewer of them moves every parameter along that profile. The search is for
        the tilt whose fit is `INTERVAL_NATS` worse than the best.
        """
        found = self.minimum(start)
        lowest, allowed = self.value(found), constants.INTERVAL_NATS
        tilt, too_small, too_large = 2 * _Z * np.sqrt(self.dependence / len(self.observations.labels)), 0.0, np.inf
        for _ in range(_TILTS):
            tried = self.minimum(found, direction * min(tilt, _Z))
            loss = max(self.value(tried) - lowest, allowed / 16)
            found, too_small, too_large = (tried, tilt, too_large) if loss < 1.5 * allowed else (found, too_small, tilt)
            if 0.8 * allowed < loss < 1.5 * allowed:
                break
            tilt *= np.sqrt(allowed / loss)  # The loss grows about as the square of the tilt.
            tilt = tilt if too_small < tilt < too_large else (too_small + too_large) / 2
        return found

    def _penalty(self, parameters: Parameters) -> tuple[float, Array]:
        temperature = expected_log_temperature(self.observations.mean_margin), constants.LOG_TEMPERATURE_SPREAD
        means, deviations = np.transpose(
            [temperature, constants.HARDNESS_SLOPE, constants.PLAUSIBILITY, constants.LOG_ODDS]
        )
        pulls = self.pull / 2 / np.array([np.inf, constants.MOST_HARDNESS_SLOPE, constants.MOST_PLAUSIBILITY, np.inf])
        classes, (normal, student) = len(parameters.offsets), np.split(parameters.vector(), [len(means)])
        scales = constants.OFFSET_SCALE, constants.STUDENT_SCALE, constants.PAIR_SCALE / np.sqrt(classes - 1)
        sizes = classes, classes + len(parameters.annotator_log_odds), len(parameters.pair_affinity)
        value, gradient = student_penalty(student, np.repeat(scales, sizes))
        value += np.square((normal - means) / deviations).sum() / 2 + pulls @ normal
        return value, np.append((normal - means) / deviations**2 + pulls, gradient)

    def _units(self, parameters: Parameters) -> Array:
        """In these units every parameter has a similar curvature, so L-BFGS needs few steps."""
        labels, logits, (true, given) = self.observations.labels, self.observations.logits, self.observations.pairs
        by_class = np.bincount(labels.label, minlength=logits.shape[1])
        by_annotator = np.bincount(labels.annotator, minlength=len(parameters.annotator_log_odds))
        by_pair = _confusions(logits, labels)[true, given]
        return np.sqrt(
            np.hstack([[len(labels)] * 4, by_class, by_class, by_annotator, 2 * by_pair]) / 10 / self.dependence + 3
        )


def _corrected(scenario: Scenario, checked: Observations, direction: int) -> Scenario:
    """Correct a scenario by what people found. An end of the range also adds the error of that correction."""
    line, covariance = _check_line(scenario, checked)
    variance = covariance[0, 0] * (1 - covariance[0, 0] / constants.CHECK_SHIFT**2)  # It is 0 with no checks.
    return replace(scenario, shift=float(line[0] + direction * _Z * np.sqrt(max(variance, 0))), slope=float(line[1]))


def _unseen(checked: Observations, best: Parameters) -> float:
    """The log-odds that mistakes shared with the model may still add, which falls as checks narrow the shift."""
    return float(constants.SHARED_MISTAKES * _check_line(Scenario(best), checked)[1][0, 0] / constants.CHECK_SHIFT**2)


def _check_line(scenario: Scenario, checked: Observations) -> tuple[Array, Array]:
    """A logistic regression of the checks' outcomes on the model's log-odds for them: its line, and their covariance.

    In the likelihood thousands of unchecked labels outvote a hundred checks wherever the model is a little wrong.
    Here they have no say.
    """
    voted = checked.labels.plurality(checked.logits.shape[1])
    wrong, line = voted != checked.labels.checked, np.zeros(2)
    precision = hessian = np.diag(np.array([constants.CHECK_SHIFT, constants.CHECK_SLOPE]) ** -2)
    if len(wrong):
        likelihood = Likelihood(scenario.parameters, checked, scenario.blind)
        log_odds = wrong_log_odds(likelihood.prior * likelihood.of_votes, voted)
        inputs = np.column_stack([np.ones(len(wrong)), log_odds])
        weight = 1 / design_effect(wrong, checked.labels.groups)

        def cost(point: Array) -> float:
            fitted = log_odds + inputs @ point
            return point @ precision @ point / 2 + weight * (np.logaddexp(0, fitted) - wrong * fitted).sum()

        line = minimize(cost, line).x
        chances = expit(log_odds + inputs @ line)
        hessian = precision + weight * (inputs.T * chances * (1 - chances)) @ inputs
    return line, np.linalg.inv(hessian)
