"""Traits that give an image's class away, such as its size. A model can learn those instead of the subject."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # It loads each part on first use.

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.traits import Traits, independent

_MOST_OF_AN_ATTRIBUTE = 20
_SMALLEST = 1e-300


class Shortcut(NamedTuple):
    trait: str
    classes: Array  # those in which the trait is common
    images: Array  # true for their images that have it
    inside: float  # the share of those classes' images that have it
    outside: float  # the share of the others'


def find_shortcuts(traits: Traits, labels: Array, groups: Array) -> Iterator[Shortcut]:
    """A trait must be far commoner in some classes than in the others, and more so than chance allows.

    Each trait and class has Fisher's exact test, with Bonferroni's correction for their number. Once a trait has been
    found its images are set aside, so that "JPEG" is not reported only because the other class is PNG.
    """
    classes, labelled = labels.max(initial=0) + 1, labels >= 0
    tested = independent(groups, labels) & labelled
    level = np.log(constants.FALSE_ALARMS / max(1, len(traits.names) * classes))
    for attribute in np.unique(traits.attributes):
        own, left = traits.take(traits.attributes == attribute), labelled.copy()
        for _ in range(_MOST_OF_AN_ATTRIBUTE):
            counts, sizes = (
                own.counts(labels, classes, tested & left),
                np.bincount(labels[tested & left], None, classes),
            )
            log_p = log_chance_of_excess(counts, sizes)
            high = _standing_out(counts, sizes, log_p < level)
            if not high.any():
                break
            # A trait and its opposite are equally clear, and the rarer one is the one to look at.
            best = np.lexsort((counts.sum(1), np.where(high, log_p, 0).min(1).round(6)))[0]
            inside, held = labelled & high[best][labels], own.held(best)
            shares = held[inside].mean(), held[labelled & ~inside].mean()
            yield Shortcut(own.names[best], np.flatnonzero(high[best]), held & inside & left, *map(float, shares))
            left &= ~held


def _standing_out(counts: Array, sizes: Array, high: Array) -> Array:
    """Those of the `high` classes that are far above the rest. In a large data set any difference is beyond chance."""
    share, rest = counts / sizes.clip(1), ((counts * ~high).sum(1) / (~high @ sizes).clip(1))[:, None]
    far = high & (share - rest >= constants.LEAST_DIFFERENCE)
    far &= share * (1 - rest) >= constants.LEAST_ODDS_RATIO * rest * (1 - share)
    return high if (far == high).all() else _standing_out(counts, sizes, far)


def log_chance_of_excess(counts: Array, sizes: Array) -> Array:
    """[traits, classes]: Fisher's one-sided test that a class, of that size, has more of a trait than the others."""
    totals, sizes = np.broadcast_arrays(counts.sum(1, keepdims=True), sizes)
    return log_tail(counts, sizes, totals, np.broadcast_to(sizes.sum(1, keepdims=True), counts.shape))


def log_tail(hits: Array, draws: Array, marked: Array, population: Array) -> Array:
    """The log of the hypergeometric chance of at least that many hits. It is 0 unless they are more than expected."""
    log_p, more = np.zeros(hits.shape), hits * population > draws * marked
    arguments = population[more], marked[more], draws[more]
    chance = scipy.stats.hypergeom.sf(hits[more] - 1, *arguments)
    # Where the tail is too small for a float, its first term is nearly all of it.
    first_term = scipy.stats.hypergeom.logpmf(hits[more], *arguments)
    log_p[more] = np.where(chance > _SMALLEST, np.log(chance.clip(_SMALLEST)), first_term)
    return log_p
