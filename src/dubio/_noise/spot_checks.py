"""Intervals that rest on the spot checks alone, and hold whatever the model believes.

Spot checks go down one random order of all images, so every image has the same chance, and the first n of that order
are a simple random sample. The model only splits the images into two strata, where it expects a mistake and where it
does not. A good model so narrows an interval, and a bad one cannot make it wrong.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from dubio._arrays import TINY, Array, pick
from dubio._large import cells_of
from dubio._noise.binomial import interval
from dubio._noise.constants import SPOT_CHECK_EVERY
from dubio._noise.labels import UNCHECKED, Labels, Shown, design_effect

_TAIL = 0.025


@dataclass(frozen=True)
class Interval:
    """An end that nothing supports is None."""

    estimate: float
    low: float | None = None
    high: float | None = None


def random_sample(labels: Labels) -> Array:
    """The start of the random order that the spot checks have covered.

    An image there that was checked for another reason belongs to it too, as it would have been drawn. So does one that
    was skipped or added later, and it counts against each end of an interval. The sample ends where the spot checks
    lead such gaps by the most. If every image is checked, it is all of them.
    """
    order, looked = np.argsort(labels.review.places, kind="stable"), labels.checked != UNCHECKED
    lead = np.where(looked, labels.review.shown == Shown.RANDOM, -1)[order].cumsum()
    return order if looked.all() else order[: np.argmax(np.append(0, lead))]


def selection_doubt(labels: Labels) -> Array:
    """[images]: from 0 to 1, how likely a check is to have been recorded only because it found a mistake.

    That is always possible where the user brought it. Of the cards that were offered, a known share are spot checks, so
    the sample's size shows whether all cards were answered.
    """
    looked, sample = labels.checked != UNCHECKED, random_sample(labels)
    offered = looked & (labels.review.shown != Shown.BY_USER)
    found = 2 * looked[sample].sum() - len(sample) + labels.review.without_class
    expected = offered.sum() // SPOT_CHECK_EVERY
    return np.where(offered, max(0, 1 - found / expected) ** 2 if expected else 0.0, 1.0)


def wrong_share(scores: Array, expectations: Array, labels: Labels) -> Interval:
    """The share of the labels that are wrong now. One that a check has replaced no longer is.

    `scores` [votes] are the chances that they are, and `expectations` is a posterior that has seen no spot check.
    """
    estimate, sample = float(np.average(scores, weights=labels.weight)), random_sample(labels)
    if not len(sample):
        return Interval(estimate)
    # The sample tells how many were wrong before anyone looked. Those that the checks found are then taken off.
    accepted, looked = labels.review.accepted[labels.image], labels.checked != UNCHECKED
    before, votes = np.where(accepted == UNCHECKED, labels.label, accepted), labels.summed(np.ones(len(scores)))
    wrong = np.where(looked, labels.summed(before != labels.checked[labels.image]) / (votes + TINY), np.nan)
    expected = labels.summed(1 - cells_of(expectations, labels.image, before)) > votes / 2
    ends = _bounds(wrong, votes, expected, labels, np.sqrt(1 - len(sample) / len(labels)))
    ends -= _without_class(labels) * votes.mean()
    low, high = ((ends - wrong[looked] @ votes[looked]).clip(0, votes[~looked].sum()) / votes.sum()).tolist()
    return Interval(min(max(estimate, low), high), low, high)


def accuracy(estimate: float, answers: Array, expectations: Array, labels: Labels, class_weights: Array) -> Interval:
    """The share of right answers on new images like these. Each image weighs as its true class does."""
    sample, looked = random_sample(labels), labels.checked != UNCHECKED
    if not len(sample):
        return Interval(estimate)
    wrong = np.where(looked, answers != labels.checked, np.nan)
    weights = np.where(looked, class_weights[labels.checked], expectations @ class_weights)
    expected = pick(expectations, answers) < 0.5
    # The images are themselves a sample, and a smaller one if they come in groups.
    dependence = design_effect(np.where(looked, wrong, expected), labels.groups)
    spread = np.sqrt(1 + len(sample) / len(labels) * (dependence - 1))
    errors = _bounds(wrong, weights, expected, labels, spread, len(labels) / dependence)
    high, low = (1 - errors / (weights.sum() + _without_class(labels) * weights.mean())).clip(0, 1).tolist()
    return Interval(min(max(estimate, low), high), low, high)


def checks_for(half_width: float, scores: Array, flagged: Array, sampled: int) -> float:
    """About how many more checks give the wrong share an interval of this half-width, if the `scores` are right."""
    counts = np.bincount(flagged, minlength=2)
    strata = [(count / len(scores), scores[flagged == stratum].mean()) for stratum, count in enumerate(counts) if count]
    size = float(sampled + 1)
    while size < len(scores):
        distances = sum(np.square(share * _distances(rate, rate, share * size)) for share, rate in strata)
        if np.sqrt(distances * (1 - size / len(scores))).mean() <= half_width:
            break
        size *= 1.05
    return SPOT_CHECK_EVERY * (min(size, len(scores)) - sampled)


def _without_class(labels: Labels) -> int:
    return labels.review.without_class + len(labels.review.chosen_without_class)


def _bounds(
    wrong: Array, weights: Array, expected: Array, labels: Labels, spread: float, independent: float = np.inf
) -> Array:
    """The lowest and highest total weight of the mistakes. `wrong` is from 0 to 1, and NaN where nobody has looked.

    Each stratum has Clopper and Pearson's bounds for its effective size (Korn and Graubard, 1998). Their distances from
    its rate add in squares (Zou and Donner, 2008), and `spread` scales the sum. The strata's shares are known from that
    many `independent` images. Cards that fit no class have left the images, and are put back here as mistakes.
    """
    sample, review = random_sample(labels), labels.review
    reach = np.inf if len(sample) == len(labels) else review.places[sample].max()
    gone = np.full(review.without_class + np.sum(review.chosen_without_class <= reach), weights.mean())
    totals = np.bincount(expected, weights, 2) + np.array([_without_class(labels) * weights.mean(), 0])
    rates, distances = np.tile([0.0, 1.0], (2, 1)), np.zeros((2, 2))  # [strata, ends]
    for stratum, extra in enumerate((gone, gone[:0])):
        drawn = sample[expected[sample] == stratum]
        own, values = np.append(weights[drawn], extra), np.append(wrong[drawn], np.ones(len(extra)))
        if own.any():
            low, high = rates[stratum] = [np.average(np.nan_to_num(values, nan=gap), weights=own) for gap in (0, 1)]
            distances[stratum] = totals[stratum] * _distances(low, high, own.sum() ** 2 / (own @ own))
    between = np.square(ndtri(_TAIL) * (rates[1] - rates[0])) * totals.prod() / independent
    return totals @ rates + np.sqrt(np.square(spread * distances).sum(0) + between) * [-1, 1]


def _distances(low: float, high: float, size: float) -> Array:
    """How far Clopper and Pearson's bounds lie below the rate `low` and above the rate `high`."""
    lowest, highest = interval(low * size, high * size, size, _TAIL)
    return np.array([low - lowest, highest - high])
