"""Class names as evidence: zero-shot logits (Radford et al., 2021), and how much they count beside a head's."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from dubio._arrays import TINY, Array, pick, unit
from dubio._models.names import Lookalike, NameEvidence, NameFindings
from dubio._models.text_tower import NameVectors
from dubio._noise.calibration import student_penalty
from dubio._noise.constants import OFFSET_SCALE
from dubio._noise.fit import evidence_of
from dubio._noise.labels import Labels, design_effect

# These were chosen on clothing's training images.
# A name that scores high on all images is partly a bland name, and partly a common class. Taking off half of its mean
# score gains 5 points there, and holds when classes are at 50:1 or absent. Taking off all of it does not.
_CENTRED_SHARE = 0.5
# The priors' means and standard deviations. Without labels the names decide, at the model's own temperature.
_HEAD_WEIGHT, _NAMES_WEIGHT = (0.0, 0.5), (1.0, 0.5)
# The names' answers for unlabelled images count as this many labels. Otherwise a few labels of two classes would
# silence all the others.
_UNLABELLED_WORTH = 50
# Meaningful names beat the best bland one by about 6 nats, and meaningless ones seldom by any.
_NATS_OVER_BLAND = 2.0
_FEWEST_TO_COMPARE = 5


@dataclass(frozen=True)
class Sample:
    features: Array  # [images, width]
    logits: Array  # [images, classes], from a head that has not learnt these images


def weigh_names(
    vectors: NameVectors, labelled: Sample, labels: Labels, unlabelled: Sample, *, allow_mistakes: bool
) -> tuple[NameEvidence, NameFindings]:
    """Either sample may be empty."""
    features = np.vstack([labelled.features, unlabelled.features])
    head = np.vstack([labelled.logits, unlabelled.logits])
    (directions, bland), count, classes = vectors.directions(features), len(labels), head.shape[1]
    units = unit(features)
    raw = units @ directions
    centre = _CENTRED_SHARE * (raw.mean(0) - raw.mean())
    head_weight, weight, offsets = 0.0, 1.0, np.zeros(classes)
    if count:
        # This noise model has not seen the names. One that had could trust misleading names over all labels.
        evidence = evidence_of(labelled.logits, labels, allow_mistakes=allow_mistakes, cautious=False)
        calibration, likelihood = evidence.calibration(labelled.logits), evidence.likelihoods[0]
        inputs = np.stack([calibration.logits(head), raw - centre])
        worth = 1 / design_effect(likelihood.argmax(1) != labelled.logits.argmax(1), labels.groups)
        head_weight, weight, offsets = fit_weights(inputs[:, :count], likelihood, worth, 0)
        if len(unlabelled.features):  # They count only as far as the labels bear the names out.
            guessed = min(1, weight) * min(1, _UNLABELLED_WORTH / len(unlabelled.features))
            head_weight, weight, offsets = fit_weights(inputs, likelihood, worth, guessed)
        offsets, head_weight = offsets + head_weight * calibration.offsets, head_weight / calibration.temperature

    parts = weight * directions, offsets - weight * centre, [head_weight]
    named = NameEvidence(*(np.array(part, np.float32) for part in parts))
    answers = (raw - centre)[:count].argmax(1)
    meaningful = pick(raw[:count], answers) > (units[:count] @ bland).max(1) + _NATS_OVER_BLAND
    return named, NameFindings(weight, _lookalikes(labels.commonest, answers, meaningful, classes))


def fit_weights(inputs: Array, likelihood: Array, worth: float, guessed_worth: float) -> tuple[float, float, Array]:
    """The weights of the head's and the names' logits [2, images, classes], and an offset for each class.

    The first images have labels, with this `likelihood` under each true class. Any others take the names' answers.
    """
    count, classes = likelihood.shape
    means, deviations = np.transpose([_HEAD_WEIGHT, _NAMES_WEIGHT])
    guesses = softmax(inputs[1, count:], axis=1)
    # In these units every parameter has a similar curvature.
    units = np.sqrt(np.append([count, count], np.bincount(likelihood.argmax(1), minlength=classes)) / 10 + 4)

    def cost(point: Array) -> tuple[float, Array]:
        weights, offsets = np.split(point / units, [2])
        prior = softmax(np.tensordot(weights, inputs, 1) + offsets, axis=1) + TINY**2
        total = (joint := prior[:count] * likelihood).sum(1, keepdims=True)
        fit = worth * np.log(total).sum() + guessed_worth * np.vdot(guesses, np.log(prior[count:]))
        residual = np.vstack([worth * (joint / total - prior[:count]), guessed_worth * (guesses - prior[count:])])
        (penalty, penalty_gradient), apart = student_penalty(offsets, OFFSET_SCALE), (weights - means) / deviations
        gradient = np.append(apart / deviations - np.tensordot(inputs, residual, 2), penalty_gradient - residual.sum(0))
        return penalty + apart @ apart / 2 - fit, gradient / units

    start, bounds = np.append([1.0, 0.0], np.zeros(classes)) * units, [(0, None)] * 2 + [(None, None)] * classes
    best = minimize(cost, start, jac=True, bounds=bounds, options={"gtol": 0.01}).x / units
    return float(best[0]), float(best[1]), best[2:]


def _lookalikes(given: Array, answers: Array, meaningful: Array, classes: int) -> list[Lookalike]:
    sizes, other = np.bincount(given, minlength=classes), meaningful & (answers != given)
    pairs, counts = np.unique(np.column_stack([given, answers])[other], axis=0, return_counts=True)
    return [
        Lookalike(labelled, fits, count / int(sizes[labelled]))
        for (labelled, fits), count in zip(pairs.tolist(), counts.tolist(), strict=True)
        if 2 * count > sizes[labelled] >= _FEWEST_TO_COMPARE
    ]
