"""Whether val or test differs from train, in its traits, its classes or its features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # It loads each part on first use.

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.graph import directions
from dubio._audit.shortcuts import log_chance_of_excess
from dubio._audit.traits import Traits
from dubio._large import rows_of
from dubio._ridge import Ridge

_FEWEST_IMAGES, _MOST_IMAGES = 20, 2000  # of each split
_PENALTY = 1.0  # times the features' variance


class Difference(NamedTuple):
    trait: str
    in_split: float  # the share of its images that have the trait
    in_train: float


def differing_traits(traits: Traits, in_split: Array, in_train: Array, tested: Array) -> Iterator[Difference]:
    """The clearest of each attribute, by Fisher's exact test with Bonferroni's correction."""
    among = tested & (in_split | in_train)
    counts, sizes = traits.counts(in_split.astype(np.int64), 2, among), np.bincount(in_split[among], minlength=2)
    log_p = log_chance_of_excess(counts, sizes).min(1)
    level = np.log(constants.FALSE_ALARMS / max(1, 2 * len(traits.names)))
    clear = (log_p < level) & (np.ptp(counts / sizes.clip(1), axis=1) >= constants.LEAST_DIFFERENCE)
    for attribute in np.unique(traits.attributes[clear]):
        own = np.flatnonzero(clear & (traits.attributes == attribute))
        best = own[np.lexsort((counts[own, 1] * sizes[0] < counts[own, 0] * sizes[1], log_p[own].round(6)))[0]]
        yield Difference(traits.names[best], *(float(traits.held(best)[each].mean()) for each in (in_split, in_train)))


def separability(features: Array, of_split: Array, of_train: Array) -> float | None:
    """How often a linear model ranks an image of the split above one of train, if that is high and beyond chance.

    The two sides are given as positions. It is fitted on half of each, so that the Mann-Whitney test holds on the rest.
    """
    if min(len(of_split), len(of_train)) < _FEWEST_IMAGES:
        return None
    random = np.random.default_rng(0)
    sides = [directions(rows_of(features, random.permutation(each)[:_MOST_IMAGES])) for each in (of_split, of_train)]
    centred = np.concatenate([each[::2] - each[::2].mean(0) for each in sides]).astype(np.float64)
    covariance = centred.T @ centred / len(centred)
    ridge = Ridge(covariance, _PENALTY * covariance.diagonal().mean() + 1e-12)
    weights = ridge.solve(sides[0][::2].mean(0) - sides[1][::2].mean(0))
    scores = [each[1::2] @ weights for each in sides]
    test = scipy.stats.mannwhitneyu(*scores, alternative="greater")
    area = float(test.statistic / len(scores[0]) / len(scores[1]))
    return area if test.pvalue < constants.FALSE_ALARMS and area >= constants.LEAST_SEPARABILITY else None
