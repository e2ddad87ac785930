"""Fitting the noise model to the labels alone: the likeliest parameters, and cautious ones that blame the model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

from dubio._arrays import Array, margins
from dubio._large import by_rows, likeliest_in, parts_of, rows_of
from dubio._noise import constants
from dubio._noise.calibration import (
    MAX_LOG_TEMPERATURE,
    Calibration,
    expected_log_temperature,
    logit_unit,
    student_penalty,
)
from dubio._noise.labels import Labels, design_effect
from dubio._noise.likelihood import Likelihood, Observations, Parameters
from dubio._noise.model import Evidence, LabelNoise, Scenario
from dubio._noise.shortlists import MOST_PARTNERS, Shortlists, columns_for

_BOUND = 12.0  # on every log-odds, where nothing is left to gain and the exponentials are safe
_STEPS, _FEWEST_STEPS, _TILTS = 60, 12, 4
_TOLERANCE, _MEMORY = 0.1, 30  # In `_units`, a gradient this small leaves a few hundredths of a nat to gain.
_Z = np.sqrt(2 * constants.CAUTIOUS_NATS)


def fit_noise(
    logits: Array,
    labels: Labels,
    *,
    cautious: bool = True,
    most_cells: int | None = None,
    start: LabelNoise | None = None,
) -> LabelNoise:
    """Fit to the given labels, and to the logits of a model that has not learnt them. Checks play no part.

    Every label counts, unless `most_cells` asks for a quicker fit to a sample. A `start` is a fit to similar
    logits and labels, of the same classes.
    """
    return _fit(logits, labels, cautious, most_cells, start)[0]


def _fit(
    logits: Array, labels: Labels, cautious: bool, most_cells: int | None, start: LabelNoise | None
) -> tuple[LabelNoise, Array]:
    """Also returns the mask of the images that it was fitted on."""
    unit, observations, sample = _observe(logits, labels.as_given(), most_cells)
    objective = _Objective(observations, _dependence(observations.answers, observations.labels))
    annotators = int(labels.annotator.max(initial=0)) + 1
    # One fit blames the labels and the other the model. A small sample is enough to compare them.
    rough = objective.on_sample(constants.MOST_CELLS_TO_COMPARE)
    if start is None:
        guess = _noisy_start(observations, annotators)
    else:
        guess = _carried_over(start.unpenalised, start.pairs, observations.pairs, annotators)
    noisy = rough.minimum(guess)
    clean = replace(replace(rough, trusting=True).minimum(guess.at(0 * guess.vector())), log_odds=-_BOUND / 2)
    penalised = replace(objective, noise_penalty=_noise_penalty(rough, noisy, clean))
    best = penalised.minimum(noisy)
    if penalised.value(clean) < penalised.value(best):
        best = penalised.minimum(clean)
    scenarios = [Scenario(best)]
    if cautious:
        scenarios.append(_cautious(penalised.on_sample(constants.MOST_CELLS), best, clean))
    # Errors that cluster in groups make the dependence larger, and dividing by it would favour the model that has them.
    score = -objective.value(best) * objective.dependence
    return LabelNoise(unit, observations.mean_margin, observations.pairs, scenarios, score, noisy), sample


def _cautious(penalised: "_Objective", best: Parameters, clean: Parameters) -> Scenario:
    observations, objective = penalised.observations, replace(penalised, noise_penalty=0.0)
    penalty = constants.STRUCTURE_PENALTY * np.sqrt(len(observations.labels) / objective.dependence)
    outliers = (1 - float(Likelihood(best, observations).prior.max(1).mean())) ** constants.OUTLIER_POWER
    lenient = replace(penalised, structure_penalty=penalty, outlier_share=outliers)
    nearest = clean if objective.value(clean) <= objective.value(best) + penalty / 2 else best
    return Scenario(lenient.fewest_wrong(nearest), outliers)


def held_out_fit(
    logits: Array, labels: Labels, *, allow_mistakes: bool, start: LabelNoise | None = None
) -> tuple[float, Calibration, LabelNoise | None]:
    """A quick fit for choosing among models: the labels' log-likelihood, the calibration, and any noise model."""
    if allow_mistakes:
        noise, sample = _fit(logits, labels, False, constants.MOST_CELLS_TO_COMPARE, start)
        score, rest = noise.log_posterior, ~sample
        if rest.any():
            score += noise.log_likelihood(rows_of(logits, rest), labels.take(rest).as_given())
        return score, noise.calibration, noise
    evidence = Evidence.trusting(labels, logits.shape[1])
    calibration = evidence.calibration(logits)
    return float(evidence.log_likelihoods(calibration.probabilities(logits)).sum()), calibration, None


def evidence_of(
    logits: Array, labels: Labels, features: Array | None = None, *, allow_mistakes: bool, cautious: bool = True
) -> Evidence:
    if allow_mistakes:
        noise = fit_noise(logits, labels, cautious=cautious)
        return noise.evidence(logits, labels, noise.beliefs(logits, labels, features))
    return Evidence.trusting(labels, logits.shape[1])


def _sample(images: int, most: int) -> Array:
    """True for the images to fit on."""
    return np.argsort(np.random.default_rng(0).permutation(images)) < most


def _observe(logits: Array, labels: Labels, most_cells: int | None) -> tuple[float, Observations, Array]:
    """The unit of the logits, the images to fit on, and their mask."""
    (images, classes), columns = logits.shape, columns_for(labels)
    short = logits.size > (most_cells or constants.MOST_CELLS) and columns < classes
    unit, pairs = logit_unit(logits), _telling_pairs(logits, labels, columns if short else classes)
    sample = _sample(images, most_cells // (columns if short else classes) if most_cells else images)
    mean_margin, kind = float(by_rows(margins, logits).mean() / unit), Shortlists if short else Observations
    return unit, kind.of(rows_of(logits, sample), labels.take(sample), unit, mean_margin, pairs), sample


def _noise_penalty(objective: "_Objective", noisy: Parameters, clean: Parameters) -> float:
    """The nats that each wrong label costs, unless wrong labels explain more than the model's own misfit could."""
    observations = objective.observations
    labels, fitted = observations.labels, Likelihood(noisy, observations)
    wrong = labels.weight @ (1 - fitted.posterior[labels.image, observations.label_columns]) / objective.dependence
    error = 1 - fitted.prior.max(1).mean()
    allowance = constants.MISFIT_PER_ERROR * error * wrong + constants.MISFIT_NATS
    gain = objective.value(clean) - objective.value(noisy)
    doubt = expit((allowance - gain) / (constants.MISFIT_SPREAD * allowance + constants.MISFIT_NATS))
    # The evidence lies in how the disagreement falls as the margin grows. Ties, as in a decision tree, hold none.
    counts = np.unique(margins(observations.logits), return_counts=True)[1]
    ties = counts @ (counts - 1) / counts.sum() ** 2
    of_weakness = constants.MISFIT_PENALTY * min(1, error / constants.WEAK_ERROR) ** constants.WEAKNESS_POWER
    of_size = constants.NATS_FOR_ALL_WRONG * objective.dependence / len(labels)
    return float(doubt * (of_weakness + of_size) - ties * np.log1p(-ties))


def _telling_pairs(logits: Array, labels: Labels, columns: int) -> Array:
    """The true and given classes [2, pairs] whose affinity the labels can tell.

    The pair must have been seen twice, and the model must pick the given class out from the true one. If it cannot,
    "those labels are all wrong" fits as well as "the model cannot see the difference", and only that is safe to assume.
    Only that many `columns` of each image's likeliest classes are looked at.
    """
    classes, answers = logits.shape[1], likeliest_in(logits)
    scores, weights = _log_chances(logits, columns)[labels.image].tocsc(), labels.weight / _dependence(answers, labels)
    seen, lightest = _confusions(answers, labels, weights, classes), labels.weight.min(initial=1)
    anchors = np.zeros((classes, classes))  # for each class, the labels of the images that score highest for it
    for index, total in enumerate(np.bincount(labels.label, labels.weight, classes)):
        # They hold half as many votes as the class has. A count that lies across that limit is taken in part.
        own = slice(*scores.indptr[index : index + 2])
        enough, falling = min(int(total / 2 / lightest), own.stop - own.start - 1), -scores.data[own]
        highest = np.argpartition(falling, enough)[: enough + 1]
        order = scores.indices[own][highest[np.argsort(falling[highest])]]
        share = 1 - ((labels.weight[order].cumsum() - total // 2) / labels.weight[order]).clip(0, 1)
        anchors[index] = np.bincount(labels.label[order], share * weights[order], classes)
    lead, variance = anchors.diagonal() - anchors.T, anchors.diagonal() + anchors.T
    # Two classes that swap many labels are judged together. If only one direction had an affinity, the fit would take
    # all their images for that one class. Each of their leads is small, so those are added up.
    swapped = constants.LEAST_SWAPPED * variance < anchors.T
    together = lead + lead.T > _Z * np.sqrt(variance + variance.T)
    telling = (seen > 1.5) & np.where(swapped & swapped.T, together, lead > _Z * np.sqrt(variance))
    if columns < classes:
        np.put_along_axis(telling, np.argsort(-seen * telling, kind="stable")[:, MOST_PARTNERS:], False, 1)
    return np.array(np.nonzero(telling))


def _log_chances(logits: Array, columns: int) -> sparse.csr_array:
    """[images, classes], with entries for that many of each image's likeliest classes."""

    def of_part(part: slice) -> sparse.csr_array:
        scores = log_softmax(logits[part], axis=1)
        listed = np.argpartition(scores, -columns)[:, -columns:].astype(np.int32)
        ends = np.arange(0, listed.size + 1, columns, dtype=np.int32)
        return sparse.csr_array((np.take_along_axis(scores, listed, 1).ravel(), listed.ravel(), ends), scores.shape)

    return sparse.vstack(list(map(of_part, parts_of(logits))), "csr")


def _confusions(answers: Array, labels: Labels, weights: Array, classes: int) -> Array:
    """[answers, given labels]: the sum of the votes' weights."""
    return np.bincount(answers[labels.image] * classes + labels.label, weights, classes**2).reshape(classes, classes)


def _dependence(answers: Array, labels: Labels) -> float:
    return design_effect(labels.plurality != answers, labels.groups)


def _noisy_start(observations: Observations, annotators: int) -> Parameters:
    """Take the answers on the surer half of each class's images as true."""
    labels, (true, given), classes = observations.labels, observations.pairs, observations.classes
    answers = observations.answers
    sure = pd.Series(margins(observations.logits)).groupby(answers).rank(pct=True).to_numpy() >= 0.5
    counts = _confusions(answers, labels, labels.weight * sure[labels.image], classes)
    wrong = counts.sum(1) - counts.diagonal()
    rate = (wrong.sum() + 0.5) / (counts.sum() + 1)
    by_class = logit((wrong + 5 * rate) / (counts.sum(1) + 5)) - logit(rate)
    affinity = np.log((counts[true, given] + 1) / (wrong[true] / (classes - 1) + 1))
    return Parameters(-1.0, 0.0, 0.0, logit(rate), np.zeros(classes), by_class, np.zeros(annotators), affinity)


def _carried_over(parameters: Parameters, earlier_pairs: Array, pairs: Array, annotators: int) -> Parameters:
    """An earlier fit's parameters, for these pairs and this many annotators. New ones start at 0."""
    affinity = dict(zip(map(tuple, earlier_pairs.T.tolist()), parameters.pair_affinity, strict=True))
    same_people = len(parameters.annotator_log_odds) == annotators
    return replace(
        parameters,
        annotator_log_odds=parameters.annotator_log_odds if same_people else np.zeros(annotators),
        pair_affinity=np.array([affinity.get(tuple(pair), 0.0) for pair in pairs.T.tolist()]),
    )


@dataclass(frozen=True)
class _Objective:
    """The negative logarithm of the parameters' posterior density."""

    observations: Observations
    dependence: float  # how many images count as one observation
    structure_penalty: float = 0.0  # the nats that s and γ cost at their limits
    outlier_share: float = 0.0
    noise_penalty: float = 0.0  # the nats that each wrong label costs
    trusting: bool = False  # whether no label may be wrong

    def on_sample(self, most_cells: int) -> Self:
        images, columns = self.observations.logits.shape
        sample = _sample(images, most_cells // columns)
        return self if sample.all() else replace(self, observations=self.observations.take(sample))

    def value(self, parameters: Parameters) -> float:
        parts = (
            Likelihood(parameters, part, self.outlier_share, -self.noise_penalty) for part in self.observations.parts
        )
        return self._penalty(parameters)[0] - sum(part.log_likelihood for part in parts) / self.dependence

    def with_gradient(self, parameters: Parameters, tilt: float) -> tuple[float, Array]:
        value, gradient = self._penalty(parameters)
        for part in self.observations.parts:
            likelihood = Likelihood(parameters, part, self.outlier_share, tilt - self.noise_penalty)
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

        # A fit to very many images starts from one to a sample, which is near.
        steps = int(np.clip(_STEPS * constants.MOST_CELLS // self.observations.logits.size, _FEWEST_STEPS, _STEPS))
        options = {"maxiter": steps, "gtol": _TOLERANCE, "maxcor": _MEMORY}
        return start.at(
            minimize(cost, start.vector() * units, jac=True, bounds=bounds * units[:, None], options=options).x / units
        )

    def fewest_wrong(self, start: Parameters) -> Parameters:
        """The low end of the profile-likelihood interval for the number of wrong labels.

        Tilting the likelihood toward fewer of them moves every parameter along that profile. The search is for
        the tilt whose fit is `CAUTIOUS_NATS` worse than the best.
        """
        found = self.minimum(start)
        lowest, allowed = self.value(found), constants.CAUTIOUS_NATS
        tilt, too_small, too_large = 2 * _Z * np.sqrt(self.dependence / len(self.observations.labels)), 0.0, np.inf
        for _ in range(_TILTS):
            tried = self.minimum(found, -min(tilt, _Z))
            loss = max(self.value(tried) - lowest, allowed / 16)
            found, too_small, too_large = (tried, tilt, too_large) if loss < 1.5 * allowed else (found, too_small, tilt)
            if 0.8 * allowed < loss < 1.5 * allowed:
                break
            tilt *= np.sqrt(allowed / loss)  # The loss grows about as the square of the tilt.
            tilt = tilt if too_small < tilt < too_large else (too_small + too_large) / 2
        return found

    def _penalty(self, parameters: Parameters) -> tuple[float, Array]:
        (means, deviations, slopes), vector = self._scalar_priors, parameters.vector()
        classes, scalars = len(parameters.offsets), vector[: len(means)]
        scales = constants.OFFSET_SCALE, constants.STUDENT_SCALE, constants.PAIR_SCALE / (classes - 1) ** 0.5
        sizes = classes, classes + len(parameters.annotator_log_odds), len(parameters.pair_affinity)
        value, gradient = student_penalty(vector[len(means) :], np.array(scales).repeat(sizes))
        apart = (scalars - means) / deviations
        return value + apart @ apart / 2 + slopes @ scalars, np.concatenate([apart / deviations + slopes, gradient])

    @cached_property
    def _scalar_priors(self) -> tuple[Array, Array, Array]:
        """For ln t, s, γ and a₀: the means, the standard deviations, and the cost of each unit."""
        temperature = expected_log_temperature(self.observations.mean_margin), constants.LOG_TEMPERATURE_SPREAD
        priors = [temperature, constants.HARDNESS_SLOPE, constants.PLAUSIBILITY, constants.LOG_ODDS]
        limits = np.array([np.inf, constants.MOST_HARDNESS_SLOPE, constants.MOST_PLAUSIBILITY, np.inf])
        means, deviations = np.transpose(priors)
        return means, deviations, self.structure_penalty / 2 / limits

    def _units(self, parameters: Parameters) -> Array:
        """In these units every parameter has a similar curvature, so L-BFGS needs few steps."""
        labels, classes, (true, given) = self.observations.labels, self.observations.classes, self.observations.pairs
        by_class = np.bincount(labels.label, labels.weight, classes)
        by_annotator = np.bincount(labels.annotator, labels.weight, len(parameters.annotator_log_odds))
        by_pair = _confusions(self.observations.answers, labels, labels.weight, classes)[true, given]
        by_image = by_class * len(labels) / max(by_class.sum(), 1)  # The calibration learns once from each image.
        sizes = np.hstack([len(labels), [by_class.sum()] * 3, by_image, by_class, by_annotator, 2 * by_pair])
        return np.sqrt(sizes / 10 / self.dependence + 3)
