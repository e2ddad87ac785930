"""S2E (Yao et al., 2020): co-teaching whose schedule of forgetting is found by a search."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag
from scipy.special import digamma, polygamma

from dubio._arrays import Array
from dubio._settings import TrainSettings
from dubio._torch.training.methods.coteaching import CoTeaching

_DEFAULT_TRIALS = 12
_EPOCHS = 200  # The family is shaped for this many, so any run is stretched to it.
_RANGES = np.array([1, 1, 0.5, 1, 0.5, 2, 0.5, 1, 1, 0.5, 0.5, 2])
_DRAWS_IN_A_ROUND = 6
_SMALLEST_CURVATURE, _EDGE = 1e-5, 1e-6


class SearchedCoTeaching(CoTeaching):
    def __init__(self, classes: int, settings: TrainSettings) -> None:
        super().__init__(classes, settings)
        self._trials = settings.trials or _DEFAULT_TRIALS

    def search(self, score: Callable[[Array], float]) -> Array:
        return search_forgetting(score, self._trials, self.settings.seed)

    def forgotten_share(self) -> float:
        assert self.hyperparameters is not None
        return forgotten_share(self.hyperparameters, self.epoch / self.epochs)


def forgotten_share(curve: Array, progress: float) -> float:
    """`curve` is 12 numbers between 0 and 1, and `progress` the share of the epochs that is done."""
    a, t = _RANGES * curve, progress * _EPOCHS
    rise = (
        a[0] * (1 - math.exp(-a[2] * t ** a[1]))
        + (1 - a[0]) * a[7] * (1 - (1 + a[4] * t) ** -a[3])
        + (1 - a[0]) * (1 - a[7]) * (1 - math.log1p(a[8]) / math.log1p(a[8] + a[9] * t))
    )
    fall = a[6] * progress ** a[5] + a[10] * math.log1p(t ** a[11]) / math.log1p(_EPOCHS ** a[11])
    return float(np.clip(rise - fall, 0, 0.99))


def search_forgetting(score: Callable[[Array], float], trials: int, seed: int) -> Array:
    """The best of `trials` curves. Each round draws them from Beta distributions, which then move toward its best."""
    random, shapes = np.random.default_rng(seed), np.ones((len(_RANGES), 2))
    rounds = min(trials, max(2, math.ceil(trials / _DRAWS_IN_A_ROUND)))
    winners = []
    for draws in map(len, np.array_split(range(trials), rounds)):
        curves = random.beta(shapes[:, 0], shapes[:, 1], (draws, len(shapes))).clip(_EDGE, 1 - _EDGE)
        winners.append(max(((score(curve), curve) for curve in curves), key=lambda pair: pair[0]))
        shapes = newton_step(shapes, winners[-1][1], draws)
    return max(winners, key=lambda pair: pair[0])[1]


def newton_step(shapes: Array, best: Array, draws: int) -> Array:
    """`shapes` [12, 2] holds each Beta's α and β."""
    totals = shapes.sum(1, keepdims=True)
    gradient = (np.log(np.column_stack([best, 1 - best])) + digamma(totals) - digamma(shapes)).ravel()
    blocks = (polygamma(1, total) - np.diag(polygamma(1, pair)) for pair, total in zip(shapes, totals, strict=True))
    left, values, right = np.linalg.svd((np.outer(gradient, gradient) + block_diag(*blocks)) / draws)
    step = np.linalg.solve((left * np.maximum(values, _SMALLEST_CURVATURE)) @ right, gradient / draws)
    return np.maximum(shapes + step.reshape(shapes.shape), 1)
