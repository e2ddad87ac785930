"""Learning from images that a person says fit no class."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import expit

from dubio._arrays import TINY, Array, like, unit
from dubio._head_cache import HeadCache
from dubio._large import by_rows, rows_of, stacked
from dubio._ood.neighbours import MAX_REFERENCES, ClassSupport, References, class_residuals

# A training image is a suspect from this many robust deviations above the median, or from halfway to the examples.
_FEWEST_DEVIATIONS, _STEEPNESS = 4.0, 2.0
# The second round takes the first one's suspects for examples. With more, they spread into a known class.
_ROUNDS = 2
# Without any such images among clothing photos, about this share of them still looked like five examples.
_ORDINARY_SUSPECTS = 0.012
# Unlabelled images that look like the examples join them, if there are far more than false alarms would explain.
_LEAST_ALIKE = 0.1
# Damping 8 to 64 directions caught as much of left-out garments. With more than 8, held-out images that helped to find
# the directions set too strict a threshold. The shrinkage is a multiple of the mean variance.
_STYLE_AXES, _SHRINKAGE = 8, 3.0


@dataclass(frozen=True)
class SupportWithExamples(ClassSupport):
    """It damps the directions in which the known classes vary most, such as backgrounds.

    A few examples would otherwise stand for the way that they were photographed as much as for what they show.
    """

    style: Array  # [width, axes]

    def _tests(self, features: Array) -> Array:
        return super()._tests(_damped(features, self.style))


@dataclass(frozen=True)
class Examples:
    features: Array  # [examples, width]
    labelled: bool  # whether any had a label in the training data, where more may then hide
    unlabelled: Array  # [images, width]; the features of the run's images without a label

    def __len__(self) -> int:
        return len(self.features)


def fit_with_examples(
    features: Array,
    labels: Array,
    groups: Array,
    probes: Array,
    checked: Array,
    examples: Examples,
    random: np.random.Generator,
    cache: HeadCache | None = None,
) -> tuple[ClassSupport, Array]:
    """Also returns each training image's chance to fit no class. The `checked` ones have a class."""
    seed, given = random.integers(2**32), examples.features
    for done in range(_ROUNDS + 1):
        own = np.random.default_rng(seed), cache if not done else None
        detector, chances = _fit(features, labels, groups, probes, checked, examples, *own)
        if done == _ROUNDS or not len(examples.unlabelled):
            break
        if (alike := detector.like_examples(examples.unlabelled)).mean() < _LEAST_ALIKE:
            break
        examples = replace(examples, features=np.vstack([given, examples.unlabelled[alike]]))
    return detector, chances


def _fit(
    features: Array,
    labels: Array,
    groups: Array,
    probes: Array,
    checked: Array,
    examples: Examples,
    random: np.random.Generator,
    cache: HeadCache | None,
) -> tuple[ClassSupport, Array]:
    """The examples are one more class of the regression.

    A training image that is likely to be of it speaks less for the class of its label, and is no false alarm.
    """
    count, none = len(features), np.zeros(len(examples), bool)
    features, groups = (
        stacked(features, examples.features.astype(features.dtype)),
        np.append(groups, np.full(len(none), -1)),
    )
    labels, probes = np.append(labels, np.full(len(none), labels.max() + 1)), np.append(probes, none)
    chances, cache = np.append(np.zeros(count), ~none), cache or HeadCache()
    if examples.labelled:  # Their like may hide in a class, and the damping would then take them for its style.
        plain = References.cached(features, labels, groups, probes, random, cache)
        for _ in range(_ROUNDS):
            scores = plain.left_out(features, chances)
            chances[:count] = np.where(checked, 0, _suspicion(scores[:count], scores[count:]))
        chances[:count] *= max(0, 1 - _ORDINARY_SUSPECTS * np.sum(~checked) / (chances[:count].sum() + TINY))

    def damped_references() -> tuple[Array, References]:
        some = random.permutation(np.flatnonzero(chances < 0.5))[:MAX_REFERENCES]
        style = _style(unit(rows_of(features, some).astype(np.float32)), labels[some])
        damped = by_rows(lambda rows: _damped(rows, style), features)
        return style, References(damped, labels, groups, probes, random)

    style, references = cache.get("damped references", (features, groups, probes), damped_references)
    targets = (labels[references.rows, None] == np.unique(labels)) * (1 - chances[references.rows, None])
    targets[:, -1] = chances[references.rows]
    support = references.detector(targets, ordinary=chances < 0.5)
    parts = {each.name: getattr(support, each.name) for each in fields(support)}
    return SupportWithExamples(**parts, style=style), chances[:count]


def _style(points: Array, labels: Array) -> Array:
    """The main axes of the variation within classes, scaled so that `_damped` partly whitens them."""
    from sklearn.utils.extmath import randomized_svd  # Slow to import, and predicting has no need of it.

    residuals = class_residuals(points, labels)
    _, sizes, axes = randomized_svd(residuals, _STYLE_AXES, random_state=0)
    usual = _SHRINKAGE * np.square(residuals).sum() / points.shape[1] + TINY
    return (axes.T * np.sqrt(1 - 1 / np.sqrt(1 + sizes**2 / usual))).astype(np.float32)


def _damped(features: Array, style: Array) -> Array:
    return features - features @ like(features, style) @ like(features, style.T)


def _suspicion(scores: Array, of_examples: Array) -> Array:
    median = np.median(scores)
    deviation = 1.48 * np.median(np.abs(scores - median)) + TINY
    bar = max(_FEWEST_DEVIATIONS * deviation, (np.median(of_examples) - median) / 2)
    return expit(_STEEPNESS * (scores - median - bar) / deviation)
