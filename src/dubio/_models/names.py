"""What a run keeps of its class names."""

from dataclasses import dataclass
from typing import Any

from dubio._arrays import Array, like, unit


@dataclass(frozen=True)
class NameEvidence:
    """Adds the zero-shot logits of the class names to a head's."""

    directions: Array  # [width, classes]
    offsets: Array  # [classes]
    head_weight: Array  # [1]

    def __call__(self, logits: Any, features: Any) -> Any:
        """The logits [..., images, classes] are for the features [images, width]."""
        named = unit(features) @ like(features, self.directions) + like(features, self.offsets)
        return float(self.head_weight[0]) * logits + named


@dataclass(frozen=True)
class Lookalike:
    """A class, most of whose photos fit another class's name best."""

    labelled: int
    fits: int
    share: float


@dataclass(frozen=True)
class NameFindings:
    weight: float  # of the zero-shot logits, where 1 is the model's own temperature
    lookalikes: list[Lookalike]
