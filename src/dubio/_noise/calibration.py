"""Temperature scaling (Guo et al., 2017), with an offset for each class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy  # It loads each part on first use, and predicting needs few.

from dubio._arrays import TINY, Array, like, log_softmax, margins, pick, precise, softmax
from dubio._large import by_rows
from dubio._noise.constants import LOG_TEMPERATURE_SPREAD, OFFSET_SCALE

MAX_LOG_TEMPERATURE = 6.0


@dataclass(frozen=True)
class Calibration:
    temperature: float
    offsets: Array  # [classes]

    @classmethod
    def identity(cls, classes: int) -> Self:
        return cls(1.0, np.zeros(classes))

    @classmethod
    def fitted(
        cls, raw: Array, likelihood: Array, dependence: float, *, is_posterior: bool = False, hedged: bool = False
    ) -> Self:
        """Fit to labels that are known by their `likelihood` [images, classes] under each true class.

        `dependence` images count as one observation. With `is_posterior`, those numbers are already the chance of each
        true class, and the fit minimises the cross-entropy. A `hedged` fit adds one image of a random class, as Platt
        (1999) does, or a few images that are all answered rightly would make it certain of every answer.
        """
        unit, by_class = logit_unit(raw), np.bincount(likelihood.argmax(1), minlength=raw.shape[1])
        sizes = np.sqrt(np.append(len(raw), by_class) / 10 + 1)  # They give every parameter a similar curvature.
        scaled = raw.astype(np.float64) / unit
        expected = expected_log_temperature(margins(scaled).mean())

        def cost(point: Array) -> tuple[float, Array]:
            log_temperature, offsets = point[0] / sizes[0], point[1:] / sizes[1:]
            prior = softmax(scaled / np.exp(log_temperature) + offsets, axis=1)
            if is_posterior:
                posterior, fit = likelihood, np.vdot(likelihood, np.log(prior + TINY**2))
            else:
                evidence = (joint := prior * likelihood + TINY**2).sum(1, keepdims=True)
                posterior, fit = joint / evidence, np.log(evidence).sum()
            residual, fit = (posterior - prior) / dependence, fit / dependence
            if hedged:
                residual += (1 / raw.shape[1] - prior) / len(raw)
                fit += log_softmax(scaled / np.exp(log_temperature) + offsets, axis=1).mean()
            penalty, penalty_gradient = student_penalty(offsets, OFFSET_SCALE)
            deviation = (log_temperature - expected) / LOG_TEMPERATURE_SPREAD
            slope = deviation / LOG_TEMPERATURE_SPREAD + np.vdot(residual, scaled) / np.exp(log_temperature)
            gradient = np.append(slope, penalty_gradient - residual.sum(0)) / sizes
            return penalty + deviation**2 / 2 - fit, gradient

        # With every parameter bounded, L-BFGS-B would begin with a step as long as the gradient, and could get lost.
        bounds = [(-MAX_LOG_TEMPERATURE * sizes[0], MAX_LOG_TEMPERATURE * sizes[0]), *[(None, None)] * raw.shape[1]]
        # Logits that hardly vary between images saturate the softmax at the usual start, where no gradient leads out.
        starts = np.outer(np.linspace(0, MAX_LOG_TEMPERATURE, 4), np.eye(1, len(sizes))) * sizes
        start = min(starts, key=lambda point: cost(point)[0])
        best = scipy.optimize.minimize(cost, start, jac=True, bounds=bounds, options={"gtol": 0.01}).x / sizes
        return cls(float(unit * np.exp(best[0])), best[1:])

    def logits(self, raw: Array) -> Array:
        return (raw := precise(raw)) / self.temperature + like(raw, self.offsets)

    def probabilities(self, raw: Array) -> Array:
        return softmax(self.logits(raw), axis=-1)

    def shifted(self, raw: Array) -> Array:
        """Add the offsets, but keep the network's own temperature, at which voting thresholds were chosen."""
        return (raw := precise(raw)) + like(raw, self.temperature * self.offsets)

    def temperature_scaled(self, raw: Array, labels: Array) -> Self:
        """Rescale to fit true labels, which changes no answer. A prior keeps it finite if all of them are right."""
        logits = self.logits(raw)

        def cost(log_scale: float) -> float:
            return log_scale**2 / 2 - pick(log_softmax(logits * np.exp(log_scale), axis=1), labels).sum()

        scale = np.exp(scipy.optimize.minimize_scalar(cost, bounds=(-MAX_LOG_TEMPERATURE, MAX_LOG_TEMPERATURE)).x)
        return replace(self, temperature=float(self.temperature / scale), offsets=self.offsets * scale)


def logit_unit(logits: Array) -> float:
    """The standard deviation of the logit margins. A little of their mean keeps it above 0 where all are equal."""
    gaps = by_rows(lambda rows: margins(rows.astype(np.float64)), logits)
    return float(gaps.std() + 0.05 * gaps.mean()) or 1.0


def expected_log_temperature(mean_margin: float) -> float:
    """The temperature at which margins of this mean, in units of their spread, would be calibrated log-odds."""
    return -float(np.log(2 * np.clip(mean_margin, 0.5, 5)))


def student_penalty(values: Array, scale: Array | float) -> tuple[float, Array]:
    """The negative log-density of Student's t with 3 degrees of freedom, up to a constant, and its gradient."""
    width = 3 * np.square(scale)
    return 2 * np.log1p(values**2 / width).sum(), 4 * values / (width + values**2)
