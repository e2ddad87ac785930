"""The head learns what the checks have taught about all images, and not only the checked labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from dubio._arrays import Array, log_softmax
from dubio._head.loss import Loss
from dubio._head.members import Members
from dubio._large import by_rows, likeliest_in, rows_of
from dubio._noise.calibration import Calibration
from dubio._noise.constants import MOST_CELLS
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
        def fed_back(own: Array, regressed: Array) -> Array:
            prior = noise.calibration.logits(own)
            return prior + _MOST_FED_BACK * share * (regressed - prior)

        prior = by_rows(fed_back, logits, self._logits(self._ridge(first.posterior)))
        posterior = taught_posterior(prior, noise.likelihood(logits, labels.as_given()), labels, features)

        targets = Targets(likeliest_in(posterior)[self.learnt], np.ones(int(self.learnt.sum()), bool), None)
        start = weights.copy()
        start[:, :classes] *= self.tuning["temperature"]
        trained = self.members.train(
            self.loss, targets, self.tuning["penalty"], start, self.settings.epochs, self.settings.batch_size
        )
        trained[:, :classes] = (self._calibrated(trained[:, :classes], posterior) + self._ridge(posterior)) / 2
        for_figures = by_rows(lambda old, new: old + _SECOND_IN_FIGURES * (new - old), first.posterior, posterior)
        step = self._step(weights[:, :classes], trained[:, :classes], for_figures, share)
        weights = weights + np.float32(step) * (trained - weights)
        predicted = likeliest_in(self._logits(self._calibrated(weights[:, :classes], posterior)))
        return weights, replace(first, posterior=posterior, for_figures=for_figures, predicted=predicted)

    def _step(self, before: Array, after: Array, truth: Array, least: float) -> float:
        """How far to go from the old weights to the new: further than `least` if that fits the `truth` better.

        The old head may be very sure of a mistake that all the labels share, and would then long outvote the new one.
        """
        old, new, truth = map(_some, (self._logits(before), self._logits(after), truth))

        def cross_entropy(step: float) -> float:
            return -float(np.vdot(truth, log_softmax(old + step * (new - old), axis=1)))

        return float(minimize_scalar(cross_entropy, bounds=(least, 1), options={"xatol": 0.01}).x)

    def _ridge(self, posterior: Array) -> Array:
        return self._calibrated(
            self.members.ridge(rows_of(posterior, self.learnt), self.tuning["ridge_penalty"]), posterior
        )

    def _calibrated(self, weights: Array, posterior: Array) -> Array:
        calibration = Calibration.fitted(_some(self._logits(weights)), _some(posterior), 1, is_posterior=True)
        return calibrated_weights(weights, calibration)

    def _logits(self, weights: Array) -> Array:
        return self.members.unlearnt_outputs(weights, self.learnt, self.held_out)


def _some(per_class: Array) -> Array:
    """Enough of its rows to fit a scale on. They are the same for any array of this shape."""
    return rows_of(
        per_class, np.sort(np.random.default_rng(0).permutation(len(per_class))[: MOST_CELLS // per_class.shape[1]])
    )


def calibrated_weights(weights: Array, calibration: Calibration) -> Array:
    """From the members' weights, those of their calibrated logits."""
    weights = weights[:, : len(calibration.offsets)] / calibration.temperature
    weights[..., -1] += calibration.offsets
    return weights
