"""Label noise when the whole network is trained, and so has seen most labels.

Two witnesses speak about every image. One is the network's own predictions, averaged over the epochs, which lean
toward the labels. The other, for a pretrained network, is a head that was cross-validated on its features before
fine-tuning, which is impartial but may be weak.
"""

from collections.abc import Iterable

import numpy as np

from dubio._outputs import Array
from dubio._stats.noise import Noise, Observations
from dubio._stats.noise_fit import fit_noise, recalibrated


class Witnesses:
    def __init__(self, labels: Array, validation: Array, probe_logits: Array | None) -> None:
        self._labels, self._validation = labels, validation
        self._probe: list[tuple[Noise, Array]] = []
        if probe_logits is not None:
            noise = fit_noise(Observations.of(probe_logits[~validation], labels[~validation]), by_hardness=False)
            self._probe.append((noise, probe_logits))

    def first_transition(self, classes: int) -> Array:
        return self._probe[0][0].transition() if self._probe else np.eye(classes)

    def combine(self, remembered_logits: Array) -> tuple[Noise, Observations]:
        """The mean of their calibrated logits. Each tends to find too few mistakes, so the larger count is taken."""
        witnesses = [(self._remembered_noise(remembered_logits), remembered_logits), *self._probe]
        mistakes = _most_mistakes(noise for noise, _ in witnesses)
        logits = np.mean([noise.calibration.logits(raw) for noise, raw in witnesses], axis=0)
        return recalibrated(mistakes, self._unseen(logits)), Observations.of(logits, self._labels)

    def _remembered_noise(self, logits: Array) -> Noise:
        """Only the validation images give an unbiased temperature, but they may be too few to show any mistakes."""
        unbiased = fit_noise(self._unseen(logits), by_hardness=False).calibration.temperature
        seen = Observations.of(logits, self._labels)
        return _most_mistakes(fit_noise(seen, by_hardness=False, temperature=each) for each in (unbiased, None))

    def _unseen(self, logits: Array) -> Observations:
        return Observations.of(logits[self._validation], self._labels[self._validation])


def _most_mistakes(fits: Iterable[Noise]) -> Noise:
    return min(fits, key=lambda noise: noise.transition().trace())
