"""How labels go wrong.

An image's true class follows its calibrated probabilities. Its label is then wrong with odds that depend on the class
and on how hard the image is, and a wrong label follows that class's spread of mistakes.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax

from dubio._arrays import TINY, Array, margins, normalised, pick

MAX_LOG_TEMPERATURE = 6.0
_SMALLEST_SINGULAR_SHARE = 0.05


@dataclass(frozen=True)
class Calibration:
    temperature: float
    offsets: Array  # [classes]

    @classmethod
    def identity(cls, classes: int) -> Self:
        return cls(1.0, np.zeros(classes))

    def logits(self, raw: Array) -> Array:
        return raw.astype(np.float64) / self.temperature + self.offsets

    def probabilities(self, raw: Array) -> Array:
        return softmax(self.logits(raw), axis=-1)

    def shifted(self, raw: Array) -> Array:
        """With the offsets, but at the network's own temperature, on which voting thresholds were chosen."""
        return raw.astype(np.float64) + self.temperature * self.offsets

    def temperature_scaled(self, raw: Array, labels: Array, weights: Array) -> Self:
        """Rescaled to fit true labels, which changes no answer. A prior keeps it finite if all of them are right."""
        logits = self.logits(raw)

        def cost(log_scale: float) -> float:
            return log_scale**2 / 2 - weights @ pick(log_softmax(logits * np.exp(log_scale), axis=1), labels)

        scale = np.exp(minimize_scalar(cost, bounds=(-MAX_LOG_TEMPERATURE, MAX_LOG_TEMPERATURE)).x)
        return replace(self, temperature=float(self.temperature / scale), offsets=self.offsets * scale)


@dataclass(frozen=True)
class Observations:
    logits: Array  # [images, classes], from a model that has not learnt these labels
    labels: Array
    weights: Array  # [images]; not all 1 only in a bootstrap
    hardness: Array  # [images]; the gap between the two highest logits, negated and standardised

    @classmethod
    def of(cls, logits: Array, labels: Array) -> "Observations":
        gaps = margins(logits)
        hardness = np.clip((gaps.mean() - gaps) / (gaps.std() + TINY), -3, 3)
        return cls(logits.astype(np.float64), labels, np.ones(len(labels)), hardness)


@dataclass(frozen=True)
class LabelNoise:
    calibration: Calibration
    log_odds: Array  # [classes]; of a wrong label on an image of average hardness
    spread: Array  # [true, given]
    slope: float  # the rise in those log-odds for one standard deviation of hardness

    @property
    def has_mistakes(self) -> bool:
        return bool(np.isfinite(self.log_odds).all())

    def rates(self, observations: Observations) -> Array:
        """[images, classes]: the chance of a wrong label, were the image of that class."""
        odds = np.outer(np.exp(self.slope * observations.hardness), np.exp(self.log_odds))
        return odds / (1 + odds)

    def transition(self) -> Array:
        """[true, given], for an image of average hardness."""
        rates = expit(self.log_odds)
        return np.diag(1 - rates) + rates[:, None] * self.spread

    def backward_correction(self, labels: Array) -> Array:
        """[images, classes]: what each answer earns, so that its mean over the given labels is the true accuracy."""
        return damped_inverse(self.transition())[labels]

    def posterior(self, observations: Observations) -> Array:
        """[images, classes]: the chance of each true class, given the image and its label."""
        return normalised(self.joint(observations)[0])

    def backward_corrected(self, observations: Observations) -> Array:
        """[images, classes]: the probabilities, corrected by the labels' residuals.

        However wrong the probabilities are, its mean is right if the transition matrix is. An entry may be negative.
        """
        residuals = -self.expected_labels(observations)
        residuals[np.arange(len(residuals)), observations.labels] += 1
        return self.calibration.probabilities(observations.logits) + residuals @ damped_inverse(self.transition())

    def log_likelihood(self, observations: Observations) -> float:
        return float(observations.weights @ np.log(self.joint(observations)[0].sum(1)))

    def expected_labels(self, observations: Observations) -> Array:
        """[images, classes]: the chance of each label, given the image alone."""
        probabilities = self.calibration.probabilities(observations.logits)
        mistaken = probabilities * self.rates(observations)
        return probabilities - mistaken + mistaken @ self.spread

    def joint(self, observations: Observations) -> tuple[Array, Array, Array]:
        """[images, classes]: the chance of each true class with the given label; the probabilities; the rates."""
        probabilities, rates = self.calibration.probabilities(observations.logits), self.rates(observations)
        likelihood = rates * self.spread.T[observations.labels]
        likelihood[np.arange(len(rates)), observations.labels] = 1 - pick(rates, observations.labels)
        return probabilities * likelihood + TINY**2, probabilities, rates


def damped_inverse(transition: Array) -> Array:
    """T's inverse. Over the labels that a true class gets, the mean of row [label] is that class's one-hot vector.

    Directions that the labels all but erase are damped, not blown up.
    """
    left, values, right = np.linalg.svd(transition)
    return (right.T / np.maximum(values, _SMALLEST_SINGULAR_SHARE * values[0])) @ left.T
