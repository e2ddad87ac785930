"""The fitted noise model, and what it makes of labels: evidence about each image's true class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from dubio._arrays import TINY, Array, normalised, pick
from dubio._noise.calibration import Calibration
from dubio._noise.constants import MOST_CELLS
from dubio._noise.labels import UNCHECKED, Labels, design_effect
from dubio._noise.likelihood import Likelihood, Observations, Parameters


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Scenario:
    """One account of how the labels went wrong."""

    parameters: Parameters
    outlier_share: float = 0.0  # the share of images of which the logits say nothing
    # Checks add shift + slope·x to the log-odds x that an image's label is wrong.
    shift: float = 0.0
    slope: float = 0.0


@dataclass(frozen=True)
class Evidence:
    """What their labels say about some images. Any logits for those images can be calibrated and scored against it."""

    likelihoods: Array  # [scenarios, images, classes], of the labels under each true class; the estimate comes first
    groups: Array  # [images]
    certain: bool = False  # whether every label is taken as true

    @classmethod
    def trusting(cls, labels: Labels, classes: int) -> Self:
        voted = labels.counts(classes).argmax(1)
        return cls(np.eye(classes, dtype=np.float32)[voted][None], labels.groups, certain=True)

    def take(self, images: Array) -> Self:
        return type(self)(self.likelihoods[:, images], self.groups[images], self.certain)

    def calibration(self, logits: Array, scenario: int = 0) -> Calibration:
        if self.certain:
            return Calibration.identity(logits.shape[1]).temperature_scaled(logits, self.likelihoods[0].argmax(1))
        likelihood = self.likelihoods[scenario]
        return Calibration.fitted(
            logits, likelihood, design_effect(likelihood.argmax(1) != logits.argmax(1), self.groups)
        )

    def posterior(self, probabilities: Array, scenario: int = 0) -> Array:
        """[images, classes]: the chance of each true class, given calibrated probabilities and the labels."""
        return normalised((probabilities + TINY**2) * self.likelihoods[scenario])

    def log_likelihoods(self, probabilities: Array) -> Array:
        """[images]: of the labels under calibrated probabilities, up to a constant for each image."""
        return np.log((probabilities * self.likelihoods[0]).sum(1) + TINY)

    def debiased(self, probabilities: Array) -> Array:
        """[images, classes]: a stand-in for the one-hot true class that does not lean toward the probabilities.

        The posterior moves only part of the way from them to the truth. Like backward correction (Patrini et al.,
        2017), this scales the move up by that part, so that its mean is about right. An entry may be negative.
        """
        move = self.posterior(probabilities) - probabilities
        scale = np.vdot(probabilities, 1 - probabilities) / max(np.vdot(move, move), TINY)
        return probabilities + (1 if self.certain else max(1, scale)) * move


@dataclass(frozen=True)
class LabelNoise:
    unit: float  # d
    mean_margin: float
    pairs: Array
    scenarios: list[Scenario]  # the estimate, and then any ends of the range: the fewest wrong labels, and the most
    log_posterior: float  # of the estimate, by which two sets of logits for the same labels can be compared
    shared_error_log_odds: float  # the log-odds that mistakes which the model shares may add at the range's upper end

    @property
    def calibration(self) -> Calibration:
        parameters = self.scenarios[0].parameters
        return Calibration(float(self.unit * np.exp(parameters.log_temperature)), parameters.offsets)

    def without_range(self) -> Self:
        return replace(self, scenarios=self.scenarios[:1])

    def transition(self, logits: Array, labels: Labels) -> Array:
        """[true, given]: the chance of each label."""
        some = np.arange(0, len(logits), 1 + logits.size // MOST_CELLS)
        return self._likelihood(self.scenarios[0], logits[some], labels.take(some)).transition()

    def evidence(self, logits: Array, labels: Labels) -> Evidence:
        """The checks' line is left out. With it the labels' chances would no longer add up to 1 under each true class,
        and a calibration would gain by calling sure answers wrong.
        """
        likelihoods = np.empty((len(self.scenarios), *logits.shape), np.float32)
        for part in _parts(logits):
            for index, scenario in enumerate(self.scenarios):
                uncorrected = replace(scenario, shift=0.0, slope=0.0)
                likelihoods[index, part] = self._factors(uncorrected, logits[part], labels.take(part))[1]
        return Evidence(likelihoods, labels.groups)

    def posterior(self, logits: Array, labels: Labels, scenario: int = 0) -> Array:
        """[images, classes]: the chance of each true class, for the logits that the model was fitted on."""
        parts = [self._posterior(self.scenarios[scenario], logits[part], labels.take(part)) for part in _parts(logits)]
        return np.concatenate(parts)

    def log_likelihood(self, logits: Array, labels: Labels) -> float:
        parts = (self._likelihood(self.scenarios[0], logits[part], labels.take(part)) for part in _parts(logits))
        return sum(part.log_likelihood for part in parts)

    def wrong_share(self, logits: Array, labels: Labels) -> Interval:
        """The share of the given labels that are wrong. One that a check has replaced no longer counts as wrong."""
        shares, unchecked = [], labels.checked[labels.image] == UNCHECKED
        for index, shift in enumerate((0, 0, self.shared_error_log_odds)):
            right = self.posterior(logits, labels, index)[labels.image, labels.label].clip(TINY, 1 - TINY)
            chances = expit(shift - logit(right)) * unchecked
            # The range is that of these very labels, so it also allows for how each one's chance turned out.
            spread = 2 * np.sqrt(labels.weight @ (chances * (1 - chances))) + 1
            shares.append((labels.weight @ chances + np.array([0, -spread, spread])) / labels.weight.sum())
        every = np.clip(shares, 0, 1)
        return Interval(float(every[0, 0]), float(every[:, 1].min()), float(every[:, 2].max()))

    def _likelihood(self, scenario: Scenario, logits: Array, labels: Labels) -> Likelihood:
        observations = Observations.of(logits, labels, self.unit, self.mean_margin, self.pairs)
        return Likelihood(scenario.parameters, observations, scenario.outlier_share)

    def _posterior(self, scenario: Scenario, logits: Array, labels: Labels) -> Array:
        prior, of_labels = self._factors(scenario, logits, labels)
        return normalised((prior + TINY**2) * of_labels)

    def _factors(self, scenario: Scenario, logits: Array, labels: Labels) -> tuple[Array, Array]:
        """The chance of each true class given the image, and the likelihood of the image's labels under it."""
        likelihood, classes = self._likelihood(scenario, logits, labels), np.arange(logits.shape[1])
        voted, known = labels.plurality(len(classes)), labels.checked[:, None]
        correction = scenario.shift + scenario.slope * wrong_log_odds(likelihood.prior * likelihood.of_votes, voted)
        corrected = likelihood.of_votes * np.where(classes == voted[:, None], 1, np.exp(correction)[:, None])
        corrected = np.maximum(corrected / corrected.max(1, keepdims=True), TINY)
        return likelihood.prior, np.where(known == UNCHECKED, corrected, classes == known)


def _parts(logits: Array) -> list[Array]:
    return np.array_split(np.arange(len(logits)), 1 + logits.size // MOST_CELLS)


def wrong_log_odds(joint: Array, labels: Array) -> Array:
    """The log-odds that each image's true class is not its label, from their unnormalised chances [images, classes]."""
    right = pick(normalised(joint + TINY**2), labels).clip(1e-6, 1 - 1e-6)
    return np.log((1 - right) / right)
