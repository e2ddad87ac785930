"""The promise for tags, each of which is called present, absent or unsure.

On average over images, no more than the accepted share of the tags that are called present are not there, and no more
than that share of the tags that are there are called absent. The second part is about the rarer and the commoner half
of the tags separately, as giving up on rare tags would hardly show in one share of all.

An image's tags are not independent, so each image counts once for each part: as the share of its tags that fail. The
tests for counts hold for such shares too. Their likelihood ratio is convex in the share, so its mean is highest where
every share is 0 or 1 (Hoeffding, 1963).
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from dubio._arrays import TINY, Array, like
from dubio._selective.misses import MissCurves
from dubio._selective.risk import DELTA, LABEL_ONLY, CertifiedRisk, EstimatedRisk, MissLimits, Rule, upper_bound
from dubio._selective.sequential import anytime_bound
from dubio._tag_sets import joined, label_of
from dubio._tta.voting import Answers

RARE, COMMON = -2, -1  # in place of a tag's position, for a limit on half of the tags
_CUTOFFS = np.array([0, *expit(np.linspace(-10, 0, 101))])
_THRESHOLDS = np.array([LABEL_ONLY, *1 - _CUTOFFS[1:]])
_RATES = np.unique(np.round([*np.geomspace(1e-4, 0.9, 50), *np.arange(1, 31) / 100, 0.002, 0.005], 6))
_RUNNERS_UP = 8


@dataclass(frozen=True)
class TagAnswers(Answers):
    """`labels` [images, tags] is true for each tag that is likelier there than not."""

    @classmethod
    def of(cls, logits: Array) -> Self:
        return cls(logits >= 0, 1 / (1 + np.exp(-logits.clip(-60, 60))))

    @property
    def confidence(self) -> Array:
        """The chance that all of an image's tags are right, if its mistakes are independent."""
        return np.exp(np.log(abs(self.probabilities - 0.5) + 0.5).sum(1))

    @property
    def contenders(self) -> Array:
        return np.outer(self.confidence, [1, 0])

    def texts(self, classes: list[str]) -> list[str]:
        return [label_of(itertools.compress(classes, row)) for row in self.labels]

    def runners_up(self, classes: list[str]) -> list[str]:
        """The likeliest of the other tags."""
        orders = np.argsort(np.where(self.labels, 1, -self.probabilities))[:, :_RUNNERS_UP]
        return [
            joined(classes[tag] for tag in order if not row[tag])
            for order, row in zip(orders, self.labels, strict=True)
        ]


@dataclass(frozen=True)
class TagRule:
    """Export traces it."""

    threshold: float  # the lowest probability of a tag that is called present
    cutoffs: Array  # [tags]; a tag is called absent under its own

    @classmethod
    def of(cls, rule: Rule, rare: Array) -> Self:
        cutoffs = np.where(rare, rule.cutoffs.get(RARE, 0.0), rule.cutoffs.get(COMMON, 0.0))
        for tag in rule.cutoffs.keys() - {RARE, COMMON}:
            cutoffs[tag] = min(cutoffs[tag], rule.cutoffs[tag])
        return cls(min(rule.threshold, LABEL_ONLY), cutoffs)

    def calls(self, probabilities: Array, familiar: Array) -> tuple[Array, Array]:
        """[images, tags]: those that are called present, and absent. Every tag of an unfamiliar image is unsure."""
        present, absent = probabilities >= self.threshold, probabilities < like(probabilities, self.cutoffs)
        return present & familiar[:, None], absent & familiar[:, None]

    def settles(self, probabilities: Array, familiar: Array) -> Array:
        """[images]: true where no tag is unsure."""
        present, absent = self.calls(probabilities, familiar)
        return ~np.any(~(present | absent), 1)


def rare_tags(shares: Array) -> Array:
    """[tags]: true for the rarer half."""
    return np.argsort(np.argsort(shares, kind="stable")) < len(shares) // 2


def members_of(limit: int, rare: Array) -> Array:
    """[tags]: those whose misses a limit is about."""
    return rare if limit == RARE else ~rare if limit == COMMON else np.arange(len(rare)) == limit


def estimate_tag_risk(probabilities: Array, truth: Array, dependence: float) -> tuple[EstimatedRisk, MissCurves]:
    """The share of wrong tags at each threshold, and of missed ones at each cutoff, from the chances `truth`.

    The curves have a row for each tag, and then for RARE and COMMON. `dependence` images count as one observation.
    """
    images, tags = np.nonzero(probabilities >= 0.5)
    present, wrong = probabilities[images, tags] >= _THRESHOLDS[:, None], 1 - truth[images, tags]
    counts, errors = (
        np.array([np.bincount(images, x, len(truth)) for x in each]) for each in (present, present * wrong)
    )
    answers = (counts > 0).sum(1)
    errors, sizes = (errors / counts.clip(1)).sum(1) / answers.clip(1), answers / dependence
    bounds = np.where(answers, upper_bound(errors * sizes, sizes), 0)
    risk = EstimatedRisk(len(truth), _THRESHOLDS, answers / len(truth), errors, bounds)

    first_to_miss, rare = np.searchsorted(_CUTOFFS, probabilities, side="right"), rare_tags(truth.mean(0, dtype=float))
    missed = []
    for limit in (*range(len(rare)), RARE, COMMON):
        own = truth[:, (members := members_of(limit, rare))]
        # An image counts as far as it has any of these tags, and those share that weight.
        weights = own * ((1 - np.prod(1 - own, 1)) / (own.sum(1) + TINY))[:, None]
        missed.append(np.bincount(first_to_miss[:, members].ravel(), weights.ravel(), len(_CUTOFFS) + 1).cumsum())
    sizes = np.array(missed)[:, -1:] + TINY
    rates = np.array(missed)[:, :-1] / sizes
    bounds = np.where(_CUTOFFS > 0, upper_bound(rates * sizes / dependence, sizes / dependence), 0)
    shares = np.append(truth.mean(0, dtype=float), sizes[RARE:, 0] / len(truth))
    return risk, MissCurves(rates.astype(np.float32), bounds.astype(np.float32), shares)


def estimated_rules(
    risk: EstimatedRisk, curves: MissCurves, limits: Mapping[int, float], max_error: float
) -> EstimatedRisk:
    """For each of many accepted rates, the loosest rule whose bounds keep it and the `limits` on single tags."""
    rates = np.union1d(_RATES, [max_error])
    accepted = np.column_stack([rates, rates, rates, np.tile([*limits.values()], (len(rates), 1))])
    return replace(_rules(risk, curves, limits, max_error, risk.bounds, curves.bounds, accepted), bounds=rates)


def rules_to_certify(
    risk: EstimatedRisk, curves: MissCurves, limits: Mapping[int, float], max_error: float
) -> EstimatedRisk:
    """Rules from strict to loose, whose threshold and cutoffs relax together. They depend on no sample."""
    accepted = np.column_stack([_RATES, _RATES, _RATES, np.outer(_RATES / max_error, [*limits.values()])])
    return _rules(risk, curves, limits, max_error, risk.errors, curves.expected, accepted)


def _rules(
    risk: EstimatedRisk,
    curves: MissCurves,
    limits: Mapping[int, float],
    max_error: float,
    errors: Array,
    misses: Array,
    accepted: Array,
) -> EstimatedRisk:
    """At each level, the loosest rule at which `errors` and `misses` are `accepted` [levels, promises]."""
    classes, rates = [RARE, COMMON, *limits], np.array([max_error, max_error, *limits.values()])
    kept = np.vstack([errors, misses[classes]]) <= accepted[..., None]
    places = len(_CUTOFFS) - 1 - kept[..., ::-1].argmax(2)
    own, of_misses = places[:, 0], places[:, 1:]
    expected = curves.expected[classes, of_misses].astype(float)
    limited = MissLimits(classes, rates, curves.shares[classes], _CUTOFFS[of_misses], expected)
    columns = risk.thresholds, risk.coverage, risk.errors, risk.bounds
    return EstimatedRisk(risk.images, *(each[own] for each in columns), limits=limited)


@dataclass(frozen=True)
class TagOutcome:
    """The model's probabilities for some images, beside their true tags."""

    probabilities: Array
    familiar: Array
    truth: Array  # [images, tags]
    checked: Array  # false for the images whose tags nobody has confirmed
    rare: Array

    def tallies(self, rule: Rule, limits: Sequence[int]) -> Array:
        present, absent = TagRule.of(rule, self.rare).calls(self.probabilities, self.familiar)
        return tally_calls(present, absent, self.truth, self.checked, self.rare, limits)

    def certify(self, pilot: EstimatedRisk, absent: int = 0) -> CertifiedRisk:
        """As `certify`: an image that is unchecked or `absent` counts as a failure wherever it may be one."""
        assert pilot.limits is not None
        levels = [self.tallies(pilot.rule_at(level), pilot.limits.classes) for level in range(len(pilot.errors))]
        failures, images, unchecked = np.stack(levels, 1)
        wrong, counts = failures + unchecked + absent, images + unchecked + absent
        limits = replace(pilot.limits, missed=wrong[:, 1:], members=counts[:, 1:])
        bounds = anytime_bound(wrong[:, :3], counts[:, :3], DELTA).max(1)
        own = pilot.thresholds, pilot.coverage, pilot.errors, bounds, counts[:, 0], wrong[:, 0]
        return CertifiedRisk(int(self.checked.sum()), *own, limits=limits)


def tally_calls(
    present: Array, absent: Array, truth: Array, checked: Array, rare: Array, limits: Sequence[int]
) -> Array:
    """[3, promises]: the failures, the checked images among which they are, and the others that may be failures."""
    groups = (members_of(limit, rare) for limit in limits)
    parts = [(~truth, present, present), *((absent[:, x], truth[:, x], absent[:, x]) for x in groups)]
    found = []
    for failing, counted, at_risk in parts:
        sizes = counted.sum(1) * checked
        failures = ((failing & counted).sum(1) / sizes.clip(1))[checked].sum()
        found.append([failures, np.count_nonzero(sizes), at_risk[~checked].any(1).sum()])
    return np.transpose(found)


def f1_score(right: Array, answers: Array, images: Array) -> Array:
    """From how often a tag is rightly named, named at all, and there."""
    return 2 * right / np.maximum(answers + images, TINY)
