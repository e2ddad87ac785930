"""The fitted noise model, and what it makes of labels: evidence about each image's true class."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dubio._arrays import TINY, Array, normalised, pick
from dubio._large import by_rows, joined, parts_of, rows_of
from dubio._noise.calibration import Calibration
from dubio._noise.constants import CHECKS_TO_TRUST, FEWEST_TO_JUDGE, MOST_CELLS
from dubio._noise.group_mates import support_from_mates
from dubio._noise.labels import UNCHECKED, Labels, design_effect
from dubio._noise.likelihood import Likelihood, Observations, Parameters
from dubio._noise.spot_checks import selection_doubt
from dubio._noise.teaching import Beliefs, beliefs_of


@dataclass(frozen=True)
class Scenario:
    """One account of how the labels went wrong."""

    parameters: Parameters
    outlier_share: float = 0.0  # the share of images of which the logits say nothing


@dataclass(frozen=True)
class Evidence:
    """What their labels say about some images. Any logits for those images can be calibrated and scored against it."""

    likelihoods: Array  # [scenarios, images, classes], of the labels under each true class; the estimate comes first
    labels: Labels
    certain: bool = False  # whether every label is taken as true
    beliefs: Beliefs | None = None  # with what the checks teach about the other images

    @classmethod
    def trusting(cls, labels: Labels, classes: int) -> Self:
        return cls(np.eye(classes, dtype=np.float32)[labels.commonest][None], labels, certain=True)

    @property
    def groups(self) -> Array:
        return self.labels.groups

    @property
    def taught(self) -> Array | None:
        """[images, classes]: the chance of each true class, if checks have corrected it."""
        return self.beliefs.for_figures if self.beliefs and self.labels.teaching.any() and not self.certain else None

    @property
    def trust(self) -> float:
        """From 0 to 1: how far the checks have shown that `taught` can be relied on."""
        return float(-np.expm1(-(1 - selection_doubt(self.labels))[self.labels.teaching].sum() / CHECKS_TO_TRUST))

    def toward_taught(self, cautious: Array, taught: Array) -> Array:
        """A rate from the `taught` posterior. Where the `cautious` one is higher, it counts until checks give trust."""
        return taught + (1 - self.trust) * np.maximum(cautious - taught, 0)

    def trusting_unlearnt_classes(self, logits: Array, class_sizes: Array) -> Self:
        """Take the labels as true in the classes that the head behind these `logits` cannot have learnt.

        Its errors there look just like wrong labels, and would be counted as right answers. Those classes have only a
        few independent images, or are all of them if it agrees with the labels no more often than a guess.
        """
        agrees, given = logits.argmax(1) == self.labels.commonest, self.labels.commonest
        few = class_sizes / design_effect(agrees, self.groups) < FEWEST_TO_JUDGE
        trusted = (few | (agrees.mean() <= 1 / len(few)))[given, None]
        return replace(self, likelihoods=np.where(trusted, given[:, None] == np.arange(len(few)), self.likelihoods))

    def take(self, images: Array) -> Self:
        beliefs = self.beliefs and self.beliefs.take(images)
        return type(self)(self.likelihoods[:, images], self.labels.take(images), self.certain, beliefs)

    def calibration(self, logits: Array) -> Calibration:
        """Fitted to all that is known of the true classes."""
        if (taught := self.taught) is None:
            return self.calibration_in(0, logits, hedged=True)
        return Calibration.fitted(logits, taught, self._dependence(taught, logits), is_posterior=True, hedged=True)

    def calibration_in(self, scenario: int, logits: Array, *, hedged: bool = False) -> Calibration:
        """Fitted to each image's own labels or check, as that scenario reads them."""
        if self.certain:
            return Calibration.identity(logits.shape[1]).temperature_scaled(logits, self.likelihoods[0].argmax(1))
        likelihood = self.likelihoods[scenario]
        return Calibration.fitted(logits, likelihood, self._dependence(likelihood, logits), hedged=hedged)

    def _dependence(self, truth: Array, logits: Array) -> float:
        return design_effect(truth.argmax(1) != logits.argmax(1), self.groups)

    def truth(self, probabilities: Array) -> Array:
        """[images, classes]: the chance of each true class, by all that is known."""
        return self.posterior(probabilities) if (taught := self.taught) is None else taught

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
        move = self.truth(probabilities) - probabilities
        scale = np.vdot(probabilities, 1 - probabilities) / max(np.vdot(move, move), TINY)
        return probabilities + (1 if self.certain else max(1, scale)) * move


@dataclass(frozen=True)
class LabelNoise:
    unit: float  # d
    mean_margin: float
    pairs: Array
    scenarios: list[Scenario]  # the estimate, and then any cautious one, which has the fewest wrong labels
    log_posterior: float  # of the estimate, by which two sets of logits for the same labels can be compared
    unpenalised: Parameters  # the fit that blames the labels for all that it can, from which a later fit starts

    @property
    def calibration(self) -> Calibration:
        parameters = self.scenarios[0].parameters
        return Calibration(float(self.unit * np.exp(parameters.log_temperature)), parameters.offsets)

    def transition(self, logits: Array, labels: Labels) -> Array:
        """[true, given]: the chance of each label."""
        some = np.arange(0, len(logits), 1 + logits.size // MOST_CELLS)
        return self._likelihood(self.scenarios[0], rows_of(logits, some), labels.take(some)).transition()

    def evidence(self, logits: Array, labels: Labels, beliefs: Beliefs | None = None) -> Evidence:
        likelihoods = np.stack([self.likelihood(logits, labels, each) for each in range(len(self.scenarios))])
        return Evidence(likelihoods, labels, beliefs=beliefs)

    def likelihood(self, logits: Array, labels: Labels, scenario: int = 0) -> Array:
        """[images, classes]: that of each image's check, or else of its votes, under each true class."""
        return joined(likelihood for _, likelihood in self._likelihoods(logits, labels, scenario))

    def posterior(self, logits: Array, labels: Labels) -> Array:
        """[images, classes]: the chance of each true class, for the logits that the model was fitted on.

        A check settles its own image here, and says nothing of the others.
        """
        return joined(
            normalised((self.calibration.probabilities(own) + TINY**2) * likelihood)
            for own, likelihood in self._likelihoods(logits, labels, 0)
        )

    def beliefs(self, logits: Array, labels: Labels, features: Array | None) -> Beliefs:
        likelihood = self.likelihood(logits, labels.as_given())
        return beliefs_of(by_rows(self.calibration.logits, logits), likelihood, labels, features)

    def log_likelihood(self, logits: Array, labels: Labels) -> float:
        parts = (self._likelihood(self.scenarios[0], logits[part], labels.take(part)) for part in parts_of(logits))
        return sum(part.log_likelihood for part in parts)

    def _likelihoods(self, logits: Array, labels: Labels, scenario: int) -> Iterator[tuple[Array, Array]]:
        """The logits and their `likelihood`, a part at a time."""
        support = support_from_mates(labels, logits.shape[1])
        for part in parts_of(logits):
            found = self._likelihood(self.scenarios[scenario], logits[part], labels.take(part))
            of_votes, known = found.of_votes.astype(np.float32, order="C") * support(part), labels.checked[part, None]
            of_votes = np.maximum(of_votes / of_votes.max(1, keepdims=True), TINY)
            yield logits[part], np.where(known == UNCHECKED, of_votes, np.arange(logits.shape[1]) == known)

    def _likelihood(self, scenario: Scenario, logits: Array, labels: Labels) -> Likelihood:
        observations = Observations.of(logits, labels, self.unit, self.mean_margin, self.pairs)
        return Likelihood(scenario.parameters, observations, scenario.outlier_share)


def wrong_log_odds(joint: Array, labels: Array) -> Array:
    """The log-odds that each image's true class is not its label, from their unnormalised chances [images, classes]."""
    right = pick(normalised(joint + TINY**2), labels).clip(1e-6, 1 - 1e-6)
    return np.log((1 - right) / right)
