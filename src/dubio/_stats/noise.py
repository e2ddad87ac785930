"""How labels go wrong.

An image's true class follows its calibrated probabilities. Its label is then wrong with odds that depend on the class
and on how hard the image is, and a wrong label follows that class's spread of mistakes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from dubio._outputs import Array
from dubio._stats.calibration import Calibration
from dubio._stats.metrics import TINY, margins, pick
from dubio._stats.transition import normalised, unmixing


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
class Noise:
    calibration: Calibration
    log_odds: Array  # [classes]; of a wrong label on an image of average hardness
    spread: Array  # [true, given]
    slope: float  # the rise in those log-odds for one standard deviation of hardness

    @property
    def has_mistakes(self) -> bool:
        return bool(np.isfinite(self.log_odds).all())

    def rates(self, seen: Observations) -> Array:
        """[images, classes]: the chance of a wrong label, were the image of that class."""
        odds = np.outer(np.exp(self.slope * seen.hardness), np.exp(self.log_odds))
        return odds / (1 + odds)

    def transition(self) -> Array:
        """[true, given], for an image of average hardness."""
        rates = expit(self.log_odds)
        return np.diag(1 - rates) + rates[:, None] * self.spread

    def credit(self, labels: Array) -> Array:
        """[images, classes]: what each answer earns, so that its mean over the given labels is the true accuracy."""
        return unmixing(self.transition())[labels]

    def truth(self, seen: Observations) -> Array:
        """[images, classes]: the chance of each true class, given the image and its label."""
        return normalised(self.joint(seen)[0])

    def unbiased_truth(self, seen: Observations) -> Array:
        """[images, classes]: the probabilities, corrected by the labels' residuals.

        However wrong the probabilities are, its mean is right if the transition matrix is. An entry may be negative.
        """
        residuals = -self.expected_labels(seen)
        residuals[np.arange(len(residuals)), seen.labels] += 1
        return self.calibration.probabilities(seen.logits) + residuals @ unmixing(self.transition())

    def log_likelihood(self, seen: Observations) -> float:
        return float(seen.weights @ np.log(self.joint(seen)[0].sum(1)))

    def expected_labels(self, seen: Observations) -> Array:
        """[images, classes]: the chance of each label, given the image alone."""
        probabilities = self.calibration.probabilities(seen.logits)
        mistaken = probabilities * self.rates(seen)
        return probabilities - mistaken + mistaken @ self.spread

    def joint(self, seen: Observations) -> tuple[Array, Array, Array]:
        """[images, classes]: the chance of each true class with the given label; the probabilities; the rates."""
        probabilities, rates = self.calibration.probabilities(seen.logits), self.rates(seen)
        likelihood = rates * self.spread.T[seen.labels]
        likelihood[np.arange(len(rates)), seen.labels] = 1 - pick(rates, seen.labels)
        return probabilities * likelihood + TINY**2, probabilities, rates
