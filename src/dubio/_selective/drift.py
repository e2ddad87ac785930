"""Whether a promise still applies: by a batch's answers alone, and by an anytime-valid test on its labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dubio._arrays import TINY, Array, pick
from dubio._console import quoted
from dubio._noise.labels import design_effect
from dubio._noise.truth import NO_LABEL
from dubio._selective.baseline import Baseline
from dubio._selective.risk import CLEAR, DELTA, Rule
from dubio._selective.sequential import log_e_value, log_excess_e_values, log_excess_since, log_start_shares

# A share has changed if it has moved by a small effect (Cohen's h), and by this many standard errors beyond that.
_SMALL_EFFECT, _STANDARD_ERRORS = 0.2, 2.0
_USUALLY_UNFAMILIAR = 0.02
_LEAST_MIX_CHANGE, _SIMULATED = 0.05, 200  # the share of images that changes class, beyond what chance moves
_MORE_ERRORS, _EM_STEPS = 1.25, 50


@dataclass(frozen=True)
class Change:
    kind: Literal["class mix", "answered", "images"]
    harmful: bool  # whether the promise can no longer be relied on
    text: str


@dataclass(frozen=True)
class Tally:
    """The evidence about one promise."""

    missed: str  # the class whose misses are limited, or empty for the error among answers
    rate: float
    failures: float
    images: int  # the checked ones that the promise is about
    unchecked: int  # those that may be failures too
    tags: bool = False  # An image then fails by the share of its tags that do, and `missed` says which tags.

    @property
    def holds(self) -> bool:
        evidence = log_e_value(self.failures + self.unchecked, self.images + self.unchecked, self.rate)
        return bool(evidence >= -math.log(DELTA))


@dataclass(frozen=True)
class Finding:
    """What some batches in a row show."""

    verdict: Literal["holds", "broken", "too few"]
    batches: range
    tests: list[Tally]  # their totals
    broken: Tally | None = None


def changes_in_answers(
    baseline: Baseline, rule: Rule, max_error: float, classes: list[str], labels: Array, ok: Array, familiar: Array
) -> list[Change]:
    """From the batch's answers, and which of them are `ok` and `familiar`."""
    answered = baseline.familiar & rule.accepts(baseline.answers)
    weights, changes = np.ones(len(classes)), []
    if moved := _moved_classes(baseline.labels[baseline.familiar], labels[familiar], classes):
        weights = _class_weights(baseline, labels[familiar])
        before, after = (_error(baseline, answered, each) for each in (np.ones(len(classes)), weights))
        effect = f" By that alone, about {after:.1%} of the answers are wrong, from {before:.1%}." * bool(
            answered.any()
        )
        harmful = after > max(max_error, _MORE_ERRORS * before)
        changes.append(Change("class mix", harmful, f"The class mix has changed: {moved}.{effect}"))
    expected = float(np.average(answered, weights=_mass(baseline, weights)))
    size = len(baseline) / design_effect(answered.astype(float), baseline.groups)
    if direction := _shift(expected, ok, size):
        text = f"It answers {ok.mean():.0%} of these images, where {expected:.0%} would be usual."
        changes.append(Change("answered", direction < 0, text))
    if _shift(usual := max(1 - baseline.familiar.mean(), _USUALLY_UNFAMILIAR), ~familiar, size) > 0:
        text = f"{1 - familiar.mean():.0%} of these images are unfamiliar, where up to {usual:.0%} would be usual."
        changes.append(Change("images", True, text))
    return changes


def tallies(
    answers: Array,
    ok: Array,
    labels: Array,
    absent: int,
    max_error: float,
    limits: dict[int, float],
    classes: list[str],
) -> list[Tally]:
    """An `absent` image cannot be looked at, and may have had any answer."""
    wrong, unchecked = ok & (answers != labels) & (labels != NO_LABEL), ok & (labels == NO_LABEL)
    found = [("", max_error, wrong, ok & ~unchecked, unchecked)]
    found += [
        (classes[each], rate, wrong & (labels == each), labels == each, unchecked & (answers != each))
        for each, rate in limits.items()
    ]
    return [Tally(name, rate, int(a.sum()), int(b.sum()), int(c.sum()) + absent) for name, rate, a, b, c in found]


def first_broken(found: list[Tally], without_label: int) -> Tally | None:
    """For a sample on its own."""
    return judge_batches([found], [without_label]).broken


def judge_batches(batches: Sequence[list[Tally]], without_label: Sequence[int]) -> Finding:
    """The batches are in order of time, each with a tally for every promise.

    However many there are, a promise that is kept is ever called broken with a chance of at most CLEAR, and one that is
    not is ever said to hold with a chance of at most DELTA. An image without a label counts against either verdict,
    so it does not matter why it was left unchecked.
    """
    counts = np.array([[(each.failures, each.images, each.unchecked) for each in batch] for batch in batches])
    promises, shares, in_doubt = batches[0], log_start_shares(len(batches)), False

    def totals(start: int, end: int) -> tuple[range, list[Tally]]:
        sums = zip(promises, counts[start:end].sum(0).tolist(), strict=True)
        return range(start, end), [
            replace(each, failures=a, images=int(b), unchecked=int(c)) for each, (a, b, c) in sums
        ]

    for number, promise in enumerate(promises):
        failures, images, unchecked = counts[:, number].T
        most = images + (np.array(without_label) if promise.missed else unchecked)
        crossed = log_excess_e_values(failures, most, promise.rate) >= -math.log(CLEAR / len(promises))
        end = int(crossed.argmax()) + 1 if crossed.any() else len(batches)
        excess = log_excess_since(failures[:end], most[:end], promise.rate)
        if crossed.any():
            stretch, tests = totals(int((excess + shares[:end]).argmax()), end)
            return Finding("broken", stretch, tests, tests[number])
        # A good record does not vouch for the latest batches if they speak against the promise.
        in_doubt |= bool(excess.max() >= -math.log(DELTA))

    failures, images, unchecked = counts[::-1].cumsum(0)[::-1].transpose(2, 0, 1)
    evidence = log_e_value(failures + unchecked, images + unchecked, np.array([each.rate for each in promises]))
    if len(starts := np.flatnonzero(evidence.min(1) + shares >= -math.log(DELTA))) and not in_doubt:
        return Finding("holds", *totals(int(starts[0]), len(batches)))
    return Finding("too few", *totals(0, len(batches)))


def _shift(before: float, now: Array, size: float) -> int:
    """1 for a clear rise of a share, -1 for a clear fall, and otherwise 0."""
    effect = 2 * (math.asin(math.sqrt(now.mean())) - math.asin(math.sqrt(min(before, 1))))
    return int(np.sign(effect) * (abs(effect) > _SMALL_EFFECT + _STANDARD_ERRORS * math.sqrt(1 / len(now) + 1 / size)))


def _moved_classes(before: Array, now: Array, classes: list[str]) -> str:
    """The answers that have grown and shrunk most, if the total variation is clearly more than chance gives."""
    if not (len(before) and len(now)):
        return ""
    old, new = (np.bincount(each, minlength=len(classes)) / len(each) for each in (before, now))
    pooled, random = np.average([old, new], 0, [len(before), len(now)]), np.random.default_rng(0)
    first, second = (random.multinomial(len(each), pooled, _SIMULATED) / len(each) for each in (before, now))
    if np.abs(new - old).sum() / 2 < np.quantile(np.abs(first - second).sum(1) / 2, 0.99) + _LEAST_MIX_CHANGE:
        return ""
    extremes = (new - old).argmax(), (new - old).argmin()
    return " and ".join(f"{quoted([classes[each]])} from {old[each]:.0%} to {new[each]:.0%}" for each in extremes)


def _class_weights(baseline: Baseline, labels: Array) -> Array:
    """How much commoner each true class is now, by expectation-maximisation on the answers (Saerens et al., 2002)."""
    classes = baseline.truth.shape[1]
    joint, shares = np.full((classes, classes), TINY), np.bincount(labels, minlength=classes) / len(labels)
    np.add.at(joint, baseline.labels, baseline.truth / len(baseline))  # [answer, true class]
    weights, sizes, known = np.ones(classes), joint.sum(0), np.bincount(baseline.labels, minlength=classes) > 0
    for _ in range(_EM_STEPS):
        weights *= (known * shares / (joint @ weights + TINY)) @ joint / sizes
    return weights


def _mass(baseline: Baseline, weights: Array) -> Array:
    """Each image's weight under another class mix. A class that the model lacks stays as common."""
    return baseline.truth @ weights + (1 - baseline.truth.sum(1)).clip(0) + TINY


def _error(baseline: Baseline, answered: Array, weights: Array) -> float:
    mass, right = _mass(baseline, weights), pick(baseline.truth, baseline.labels) * weights[baseline.labels]
    return float(max(0, (mass - right) @ answered / (mass @ answered + TINY)))
