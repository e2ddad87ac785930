"""Label issues: the chance that each label is wrong, and what to put in its place."""

from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array, pick
from dubio._noise.model import LabelNoise, Observations

# A model that is scored without having seen an image knows too little of a class as small as this.
FEWEST_TO_CHECK = 5
_FLAG_ABOVE = 0.5
# People who err on hard images tend to pick the class that the model also finds plausible. Such mistakes are partly
# invisible, every score is then too low, and so the bar for a flag is lower too.
_FLAG_ABOVE_IF_HARDNESS_MATTERS = 0.2


@dataclass(frozen=True)
class LabelIssues:
    given: Array
    suggested: Array  # for a flagged label the likeliest other class, and otherwise the given one
    score: Array
    flagged: Array

    def worst_first(self) -> Array:
        return np.argsort(-self.score, kind="stable")


def find_label_issues(noise: LabelNoise, observations: Observations, checked: Array) -> LabelIssues:
    """A label that a person has reviewed is right."""
    posterior, labels = noise.posterior(observations), observations.labels
    score = np.clip(1 - pick(posterior, labels), 0, 1)
    judged = np.bincount(labels)[labels] >= FEWEST_TO_CHECK
    score[~judged] = score[judged].mean() if judged.any() else 0
    score[checked] = 0
    flagged = judged & (score > (_FLAG_ABOVE_IF_HARDNESS_MATTERS if noise.slope > 0 else _FLAG_ABOVE))
    posterior[np.arange(len(labels)), labels] = -1
    return LabelIssues(labels, np.where(flagged, posterior.argmax(1), labels), score, flagged)


def commonest_pairs(pairs: Array, most: int) -> list[tuple[int, int, int]]:
    """From classes [images, 2]: each pair with its number of images."""
    found, counts = np.unique(pairs, axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:most]
    return [(int(found[index, 0]), int(found[index, 1]), int(counts[index])) for index in commonest]


def class_shares(noise: LabelNoise, observations: Observations) -> Array:
    """The estimated share of each true class. One image is added to each, so that none is 0."""
    counts = noise.posterior(observations).sum(0) + 1
    return counts / counts.sum()
