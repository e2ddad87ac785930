"""A verdict on each label."""

from dataclasses import dataclass

import numpy as np

from dubio._outputs import Array
from dubio._stats.metrics import pick
from dubio._stats.noise import Noise, Observations

# A model that is scored without having seen an image knows too little of a class as small as this.
FEWEST_TO_CHECK = 5
_FLAG_ABOVE = 0.5
# People who err on hard images tend to pick the class that the model also finds plausible. Such mistakes are partly
# invisible, every score is then too low, and so the bar for a flag is lower too.
_FLAG_ABOVE_IF_HARDNESS_MATTERS = 0.2


@dataclass(frozen=True)
class Verdicts:
    given: Array
    suggested: Array  # for a flagged label the likeliest other class, and otherwise the given one
    score: Array
    flagged: Array

    def worst_first(self) -> Array:
        return np.argsort(-self.score, kind="stable")


def judge_labels(noise: Noise, seen: Observations, reviewed: Array) -> Verdicts:
    """A label that a person has reviewed is right."""
    truth, labels = noise.truth(seen), seen.labels
    score = np.clip(1 - pick(truth, labels), 0, 1)
    checked = np.bincount(labels)[labels] >= FEWEST_TO_CHECK
    score[~checked] = score[checked].mean() if checked.any() else 0
    score[reviewed] = 0
    flagged = checked & (score > (_FLAG_ABOVE_IF_HARDNESS_MATTERS if noise.slope > 0 else _FLAG_ABOVE))
    truth[np.arange(len(labels)), labels] = -1
    return Verdicts(labels, np.where(flagged, truth.argmax(1), labels), score, flagged)


def commonest_pairs(pairs: Array, most: int) -> list[tuple[int, int, int]]:
    """From classes [images, 2]: each pair with its number of images."""
    found, counts = np.unique(pairs, axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:most]
    return [(int(found[index, 0]), int(found[index, 1]), int(counts[index])) for index in commonest]


def class_shares(noise: Noise, seen: Observations) -> Array:
    """Of the true classes, never 0."""
    counts = noise.truth(seen).sum(0) + 1
    return counts / counts.sum()
