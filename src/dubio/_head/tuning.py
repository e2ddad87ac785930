"""Choosing a weight penalty by the likelihood of held-out labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from dubio._arrays import Array
from dubio._noise.calibration import Calibration
from dubio._noise.model import LabelNoise

# A search goes on in steps of this factor while they gain this many nats.
_FACTOR, _LEAST_GAIN = 3.0, 1.0


@dataclass(frozen=True)
class Candidate:
    weights: Array
    penalty: float
    logits: Array  # out of fold
    score: float  # the log-likelihood of the labels under those logits
    calibration: Calibration
    noise: LabelNoise | None


class _Scored(Protocol):
    @property
    def penalty(self) -> float: ...
    @property
    def score(self) -> float: ...


_Tried = TypeVar("_Tried", bound=_Scored)


def best_penalty(first: float, candidate: Callable[[float, _Tried | None], _Tried]) -> _Tried:
    """Walk from the first penalty, either way, until a step gains too little. The search has no edge to stop at.

    Each candidate is given the best so far to start from.
    """
    best = candidate(first, None)
    for factor in (_FACTOR, 1 / _FACTOR):
        while (tried := candidate(best.penalty * factor, best)).score > best.score + _LEAST_GAIN:
            best = tried
        if best.penalty != first:
            break
    return best
