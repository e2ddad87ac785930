"""Slices of the data on which the held-out model clearly does worse."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # It loads each part on first use.

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.shortcuts import log_tail
from dubio._audit.traits import Traits, independent

_MOST_SLICES = 3
EVERY_CLASS = -1


class WeakSlice(NamedTuple):
    trait: str
    has_trait: bool  # or lacks it
    label: int  # the class to which it is limited, or EVERY_CLASS
    wrong: int
    images: int
    elsewhere: float  # the error rate on the other images of the same classes


def find_weak_slices(traits: Traits, labels: Array, groups: Array, wrong: Array) -> Iterator[WeakSlice]:
    """The slices are the images with each trait and those without it, in each class and in all.

    A slice is compared with the other images of its own classes, or every trait of a hard class would be listed.
    The tests have Bonferroni's correction. A slice that has been found is set aside before the next is sought.
    """
    classes, left, tested = labels.max() + 1, np.ones(len(labels), bool), independent(groups, labels)
    level = np.log(constants.FALSE_ALARMS / max(1, 2 * len(traits.names) * (classes + 1)))
    for _ in range(_MOST_SLICES if traits.names else 0):
        (sizes, all_sizes), (errors, all_errors) = (
            _both_sides(traits, labels, classes, tested & left & chosen) for chosen in (left, wrong)
        )
        elsewhere = _error_rates_elsewhere(sizes, errors, all_sizes, all_errors)
        in_class = log_tail(*np.broadcast_arrays(errors, sizes, all_errors, all_sizes))
        # The binomial tail at the classes' mean error rate is an upper bound on that of the exact test.
        size, count = sizes.sum(1), errors.sum(1)
        overall = scipy.stats.binom.logsf(count - 1, size, sizes @ (all_errors / all_sizes.clip(1)) / size.clip(1))
        rates = np.column_stack([errors / sizes.clip(1), count / size.clip(1)])
        usual = np.column_stack([elsewhere, (sizes * elsewhere).sum(1) / size.clip(1)])
        worse = (rates >= constants.WEAK_RATIO * usual) & (rates - usual >= constants.WEAK_DIFFERENCE)
        log_p = np.where(worse, np.column_stack([in_class, overall]), 0)
        side, label = np.unravel_index(log_p.argmin(), log_p.shape)
        if log_p[side, label] >= level:
            return
        lacks, trait = divmod(int(side), len(traits.names))
        chosen = left & (traits.held(trait) != lacks) & ((labels == label) | (label == classes))
        own, own_errors, every, every_error = (
            np.bincount(labels[each], minlength=classes) for each in (chosen, chosen & wrong, left, left & wrong)
        )
        others = float(np.average(_error_rates_elsewhere(own, own_errors, every, every_error), weights=own))
        limited = EVERY_CLASS if label == classes else int(label)
        yield WeakSlice(traits.names[trait], not lacks, limited, int(own_errors.sum()), int(own.sum()), others)
        left &= ~chosen


def _both_sides(traits: Traits, labels: Array, classes: int, among: Array) -> tuple[Array, Array]:
    """The counts [2 × traits, classes] with each trait and then without it, and those of all images [classes]."""
    held, every = traits.counts(labels, classes, among), np.bincount(labels[among], minlength=classes)
    return np.concatenate([held, every - held]), every


def _error_rates_elsewhere(sizes: Array, errors: Array, all_sizes: Array, all_errors: Array) -> Array:
    """A class that lies wholly in the slice is compared with itself."""
    others = all_sizes - sizes
    return np.where(others > 0, (all_errors - errors) / others.clip(1), errors / sizes.clip(1))
