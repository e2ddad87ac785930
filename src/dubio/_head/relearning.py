"""The head learns what the checks have taught about all images, and not only the checked labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from dubio._arrays import Array, log_softmax
from dubio._head.loss import Loss
from dubio._head.members import Members
from dubio._noise.calibration import Calibration
from dubio._noise.labels import Labels
from dubio._noise.model import LabelNoise
from dubio._noise.targets import Targets
from dubio._noise.teaching import Beliefs, taught_posterior, weight_of_checks
from dubio._settings import TrainSettings

# The share of the second posterior's prior that a regression on the first may have. With more, it repeats itself.
_MOST_FED_BACK = 2 / 3
# The first posterior underrates the new head by up to four points, and the second overrates it by up to two.
_SECOND_IN_FIGURES = 0.6


@dataclass(frozen=True)
class Relearner:
    members: Members
    learnt: Array  # false for the images that are judged but not learnt
    held_out: Array  # the kernel coordinates of those
    loss: Loss
    settings: TrainSettings
    tuning: dict[str, float]  # what was chosen for the head on the labels alone

    def __call__(
        self, weights: Array, logits: Array, noise: LabelNoise, labels: Labels, features: Array
    ) -> tuple[Array, Beliefs]:
        """From the head on the labels alone, its logits and their noise model, to new weights and what they learnt."""
        classes, share, first = logits.shape[1], weight_of_checks(labels), noise.beliefs(logits, labels, features)
        # A regression on that posterior spreads each correction further, and the checks then correct it once more.
        prior = noise.calibration.logits(logits)
        prior += _MOST_FED_BACK * share * (self._logits(self._ridge(first.posterior)) - prior)
        posterior = taught_posterior(prior, noise.likelihood(logits, labels.as_given()), labels, features)

        targets = Targets(posterior[self.learnt].argmax(1), np.ones(int(self.learnt.sum()), bool), None)
        start = weights.copy()
        start[:, :classes] *= self.tuning["temperature"]
        trained = self.members.train(
            self.loss, targets, self.tuning["penalty"], start, self.settings.epochs, self.settings.batch_size
        )
        trained[:, :classes] = (self._calibrated(trained[:, :classes], posterior) + self._ridge(posterior)) / 2
        for_figures = first.posterior + _SECOND_IN_FIGURES * (posterior - first.posterior)
        step = self._step(weights[:, :classes], trained[:, :classes], for_figures, share)
        weights = weights + np.float32(step) * (trained - weights)
        predicted = self._logits(self._calibrated(weights[:, :classes], posterior)).argmax(1)
        return weights, replace(first, posterior=posterior, for_figures=for_figures, predicted=predicted)

    def _step(self, before: Array, after: Array, truth: Array, least: float) -> float:
        """How far to go from the old weights to the new: further than `least` if that fits the `truth` better.

        The old head may be very sure of a mistake that all the labels share, and would then long outvote the new one.
        """
        old, new = self._logits(before), self._logits(after)

        def cross_entropy(step: float) -> float:
            return -float(np.vdot(truth, log_softmax(old + step * (new - old), axis=1)))

        return float(minimize_scalar(cross_entropy, bounds=(least, 1), options={"xatol": 0.01}).x)

    def _ridge(self, posterior: Array) -> Array:
        return self._calibrated(self.members.ridge(posterior[self.learnt], self.tuning["ridge_penalty"]), posterior)

    def _calibrated(self, weights: Array, posterior: Array) -> Array:
        return calibrated_weights(weights, Calibration.fitted(self._logits(weights), posterior, 1, is_posterior=True))

    def _logits(self, weights: Array) -> Array:
        logits, mean = np.empty((len(self.learnt), weights.shape[1]), np.float32), weights.mean(0)
        logits[self.learnt] = self.members.out_of_fold(weights)
        logits[~self.learnt] = self.held_out @ mean[:, :-1].T + mean[:, -1]
        return logits


def calibrated_weights(weights: Array, calibration: Calibration) -> Array:
    """From the members' weights, those of their calibrated logits."""
    weights = weights[:, : len(calibration.offsets)] / calibration.temperature
    weights[..., -1] += calibration.offsets
    return weights
