"""Label noise when the whole network is trained, and so has seen most labels.

Two witnesses speak about every image. One is the network's own predictions, averaged over the epochs, which lean
toward the labels. The other, for a pretrained network, is a head that was cross-validated on its features before
fine-tuning, which is impartial but may be weak.
"""

import numpy as np
import torch
from scipy.stats import rankdata, ranksums
from torch import Tensor, nn

from dubio._arrays import TINY, Array, pick
from dubio._noise.fit import fit_noise
from dubio._noise.model import LabelNoise, Observations
from dubio._training.methods.elr import clipped, running_average

_EXCESSES = (2.0, 5.0)  # in standard errors: where undoing memorising begins, and where it is complete


class NoiseTracker:
    def __init__(self, labels: Array, validation: Array, probe_logits: Array | None) -> None:
        self._labels, self._validation = labels, validation
        self._probe = None if probe_logits is None else self._fit(probe_logits)

    def first_transition(self, classes: int) -> Array:
        return np.eye(classes) if self._probe is None else self._probe[0].transition()

    def combine(self, ensembled_logits: Array) -> tuple[LabelNoise, Observations]:
        """The noise model of the mean of their calibrated logits."""
        remembered = self._fit(without_memorising(ensembled_logits, self._labels, self._validation))
        if self._probe is None:
            return remembered
        calibrated = [
            noise.calibration.logits(observations.logits) for noise, observations in (remembered, self._probe)
        ]
        return self._fit(np.mean(calibrated, axis=0))

    def _fit(self, logits: Array) -> tuple[LabelNoise, Observations]:
        observations = Observations.of(logits, self._labels)
        return fit_noise(observations, by_hardness=False), observations


def without_memorising(logits: Array, labels: Array, validation: Array) -> Array:
    """Memorising raises a label's lead over the best other class, but mostly keeps the order of those leads.

    So each learnt label's lead is moved to that of the validation label of the same rank. The move itself leaks labels
    into the logits, which the noise model takes for mistakes, so it goes only as far as the leads clearly differ.
    """
    is_label, learnt = labels[:, None] == np.arange(logits.shape[1]), ~validation
    # Learnt images are seen as crops, whose logits are flatter. The other classes show by how much.
    spreads = logits[~is_label].reshape(len(labels), -1).std(1)
    sharpening = (spreads[validation].mean() + TINY) / (spreads[learnt].mean() + TINY)
    logits = logits * np.where(learnt, sharpening, 1)[:, None]

    leads = pick(logits, labels) - np.where(is_label, -np.inf, logits).max(1)
    honest = leads.copy()
    honest[learnt] = np.quantile(leads[validation], (rankdata(leads[learnt]) - 0.5) / learnt.sum())
    share = np.interp(ranksums(leads[learnt], leads[validation]).statistic, _EXCESSES, (0, 1))
    return logits + is_label * share * (honest - leads)[:, None]


class TemporalEnsemble(nn.Module):
    """A network learns what classes share before it memorises single labels, so the mean over epochs resists them."""

    sums: Tensor
    recent: Tensor

    def __init__(self, images: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(images, classes))
        self.register_buffer("recent", torch.zeros(images, classes))

    def add(self, ids: Tensor, probabilities: Tensor) -> None:
        self.sums[ids] += clipped(probabilities)
        self.recent[ids] = running_average(self.recent[ids], probabilities)

    def logits(self) -> Array:
        return self.sums.clamp(min=1e-12).log().cpu().numpy()
