"""Algorithm 1 of the paper: a particle swarm over the crop scale and the threshold of the hard voting rules.

The swarm reads a bank of views that were drawn once, largest crop first, so a scale is a number of views to keep.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import numpy as np

from dubio._arrays import Array, pick
from dubio._noise.calibration import Calibration
from dubio._settings import VoteRule
from dubio._tta.views import DrawnViews, ViewOutputs
from dubio._tta.voting import Ballots, needs_variance

_FOLDS = 5
_FEWEST_IMAGES = 2 * _FOLDS
PARTICLES, ROUNDS = 10, 10
# Clerc and Kennedy's constriction values.
INERTIA = 0.729
ATTRACTION = 1.494
MAX_SPEED = 0.2  # In few rounds, faster particles only overshoot into the walls.


@dataclass(frozen=True)
class Choice:
    crops: int
    rule: VoteRule
    thresholds: dict[str, float]


@dataclass(frozen=True)
class Tuning:
    choice: Choice
    gain: float  # more right answers than from the whole image alone, on images that the search had not seen
    adopted: bool


def tune_views(
    bank: ViewOutputs, calibration: Calibration, credit: Array, seed: int, *, learnt_crops: bool = False
) -> Tuning:
    """`credit` [images, classes] is what each answer earns: with true labels, 1 for the label and 0 for the rest.

    A search fits some of the noise, so its choice must clearly beat the usual one. That is the whole image alone or,
    for a network that has learnt from crops and does no clear harm with them, the mean of all.
    """
    search = _Search(bank, calibration, credit, seed)
    whole = pick(credit, calibration.logits(bank.logits[:, 0]).argmax(1))
    every = Choice(bank.views - 1, "mean", median_thresholds(bank, calibration))
    averaged = search.earned(every)
    presumed = learnt_crops and not _clearly_better(whole, averaged)
    searched = whole.copy()
    if len(bank) >= _FEWEST_IMAGES:
        folds = np.random.default_rng(seed).permutation(len(bank)) % _FOLDS
        for fold in range(_FOLDS):
            searched[folds == fold] = search.earned(search.best(folds != fold))[folds == fold]
    if presumed and not (_clearly_better(searched, averaged) and _clearly_better(searched, whole)):
        return Tuning(every, float((averaged - whole).sum()), True)
    choice = search.best(np.ones(len(bank), bool))
    return Tuning(choice, float((searched - whole).sum()), _clearly_better(searched, whole))


def promising(drawn: DrawnViews, calibration: Calibration, credit: Array, total: int) -> bool:
    """Whether the crops' gain on these images, if it lasted, would count as clear on `total` images.

    This is the futility rule of clinical trials: stop once the conditional power under the present trend is below half.
    """
    whole, pooled = (calibration.logits(each).argmax(1) for each in (drawn.whole.logits[:, 0], drawn.logits))
    gains = pick(credit, pooled) - pick(credit, whole)
    return bool(gains.mean() > gains.std() / math.sqrt(total))


def _clearly_better(one: Array, other: Array) -> bool:
    """Whether the first earns more than the second, by over a standard error."""
    return bool((one - other).sum() > (one - other).std() * math.sqrt(len(one)))


def median_thresholds(outputs: ViewOutputs, calibration: Calibration) -> dict[str, float]:
    return _thresholds(_sorted_scores(Ballots.of(outputs, calibration), _rules(outputs)), 0.5)


class _Search:
    def __init__(self, bank: ViewOutputs, calibration: Calibration, credit: Array, seed: int) -> None:
        self._credit, self._seed = credit, seed
        self._rules = _rules(bank)
        self._most_crops = bank.views - 1
        self._ballots = functools.cache(lambda crops: Ballots.of(bank.first_views(1 + crops), calibration))
        self._scores = functools.cache(lambda crops: _sorted_scores(self._ballots(crops), self._rules))

    def earned(self, choice: Choice) -> Array:
        winners = self._ballots(choice.crops).winners(choice.rule, choice.thresholds.get(choice.rule, 0.0))
        return pick(self._credit, winners)

    def best(self, images: Array) -> Choice:
        def score(choice: Choice) -> float:
            return float(self.earned(choice)[images].sum())

        def cost(point: Array) -> float:
            return -max(score(choice) for choice in self._choices(point) if choice.rule.endswith("-hard"))

        # The simplest rule comes first, and so wins a tie.
        return max(self._choices(minimise(cost, 2, seed=self._seed)), key=score)

    def _choices(self, point: Array) -> list[Choice]:
        crops = max(1, math.ceil(point[0] * self._most_crops))
        thresholds = _thresholds(self._scores(crops), point[1])
        return [Choice(crops, rule, thresholds) for rule in self._rules]


def _rules(outputs: ViewOutputs) -> list[VoteRule]:
    has_variance = not np.isnan(outputs.log_variance[:, 0]).any()
    return [rule for rule in get_args(VoteRule) if has_variance or not needs_variance(rule)]


def _sorted_scores(ballots: Ballots, rules: list[VoteRule]) -> dict[str, Array]:
    """For each hard rule, the scores of the views that were drawn."""
    return {rule: np.sort(ballots.scores(rule)[ballots.drawn]) for rule in rules if rule.endswith("-hard")}


def _thresholds(sorted_scores: dict[str, Array], quantile: float) -> dict[str, float]:
    """Certainties all lie near 1, so a threshold is searched as a quantile of the scores and not over 0 to 1."""
    return {
        rule: float(np.interp(quantile * (len(scores) - 1), np.arange(len(scores)), scores))
        for rule, scores in sorted_scores.items()
    }


def minimise(cost: Callable[[Array], float], dimensions: int, *, seed: int) -> Array:
    """The point of lowest cost among those that the particles tried."""
    random = np.random.default_rng(seed)
    position = random.random((PARTICLES, dimensions))
    velocity = np.zeros_like(position)
    own_best, own_cost = position.copy(), np.full(PARTICLES, np.inf)
    for _ in range(ROUNDS):
        costs = np.array([cost(point) for point in position])
        improved = costs < own_cost
        own_best[improved], own_cost[improved] = position[improved], costs[improved]
        to_own, to_swarm = ATTRACTION * random.random((2, PARTICLES, dimensions))
        swarm_best = own_best[own_cost.argmin()]
        velocity = INERTIA * velocity + to_own * (own_best - position) + to_swarm * (swarm_best - position)
        velocity = np.clip(velocity, -MAX_SPEED, MAX_SPEED)
        position = np.clip(position + velocity, 0, 1)
    return own_best[own_cost.argmin()]
