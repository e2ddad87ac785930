"""Out-of-distribution scores from the nearest training images."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dubio._arrays import Array, highest, lengths, like, namespace, unit
from dubio._head_cache import HeadCache
from dubio._ood.detector import OodDetector, alarm_threshold
from dubio._ridge import Ridge

NEIGHBOURS = 5
# A fixed number of references keeps the search linear in the number of images.
MAX_REFERENCES = 4096
# Among held-out contributors' garments, a sharpness of 1 to 3 caught the most of left-out classes, and 5 far fewer.
SHARPNESS, _RIDGE = 3.0, 1.0
_FOLDS = 5
# The share of held-out images that may fail each test. Another subject lies far out, so the first needs little.
# With these, new contributors' garments raised 0.3% to 1.8% of alarms.
_FALSE_ALARMS = (0.002, 0.008)


@dataclass(frozen=True)
class ClassSupport(OodDetector):
    """The worse of two tests: that some training images are near, and that the near ones speak for one class.

    The first is the distance to the nearest neighbours (Sun et al., 2022), which catches another subject. The second
    is the highest output of a kernel ridge regression on the classes. Unlike a softmax it need not add up to 1, so it
    is low for a new kind of thing that lies beside or between the known ones.
    """

    centre: Array  # [width]; of the features as unit vectors
    references: Array  # [references, width]; the directions from the centre, in float16
    radii: Array  # [references]; the distances from the centre
    weights: Array  # [references, classes]
    medians: Array  # [2]; of each test on held-out images
    spreads: Array  # [2]; from there down to the test's own share of false alarms

    @classmethod
    def fit(
        cls,
        features: Array,
        labels: Array,
        groups: Array,
        probes: Array,
        random: np.random.Generator,
        cache: HeadCache | None = None,
    ) -> Self:
        """The threshold is set on images where `probes` is true, each judged by references of other groups.

        While the images stay the same, a `cache` keeps the references and their factorised kernels.
        """
        references = (cache or HeadCache()).get(
            "references", (features, groups, probes), lambda: _References(features, labels, groups, probes, random)
        )
        targets = (labels[references.rows, None] == np.unique(labels)).astype(np.float32)
        parts = references.centre, references.directions, references.radii, references.ridge.solve(targets)
        if not references.folds:
            return cls(None, *parts, np.zeros(2), np.ones(2))
        tests = np.vstack([fold.tests(targets) for fold in references.folds])
        medians = np.median(tests, 0)
        spreads = np.maximum(medians - np.quantile(tests, _FALSE_ALARMS, axis=0).diagonal(), 1e-6)
        return cls(alarm_threshold(((tests - medians) / spreads).min(1), sum(_FALSE_ALARMS)), *parts, medians, spreads)

    def _scores(self, features: Array) -> Array:
        tests = self._tests(features)
        return namespace(tests).amin((tests - like(tests, self.medians)) / like(tests, self.spreads), 1)

    def _tests(self, features: Array) -> Array:
        """[images, 2]: minus the mean squared distance to the nearest references, and the best class's support."""
        xp, offsets = namespace(features), unit(features) - like(features, self.centre)
        cosines, radii = unit(offsets) @ like(features, self._wide_references.T), like(features, self.radii)
        support = xp.amax(_kernel(cosines) @ like(cosines, self.weights), 1)
        return xp.stack([_nearness(offsets, cosines, radii), support], 1)

    @cached_property
    def _wide_references(self) -> Array:
        """Converting them takes longer than comparing one image with them."""
        return self.references.astype(np.float32)


@dataclass(frozen=True)
class _Fold:
    """Some held-out images, beside the references of other groups."""

    others: Array  # those references' positions
    ridge: Ridge
    kernel: Array  # [images, others]
    nearness: Array  # [images]

    def tests(self, targets: Array) -> Array:
        return np.column_stack([self.nearness, (self.kernel @ self.ridge.solve(targets[self.others])).max(1)])


class _References:
    """The part of fitting `ClassSupport` that a few changed labels leave as it is."""

    def __init__(
        self, features: Array, labels: Array, groups: Array, probes: Array, random: np.random.Generator
    ) -> None:
        shuffled = random.permutation(len(features))
        self.rows, tried = _by_turns(shuffled, labels)[:MAX_REFERENCES], shuffled[probes[shuffled]][:MAX_REFERENCES]
        self.centre = (units := unit(features[self.rows])).mean(0)
        self.directions, self.radii = unit(units - self.centre).astype(np.float16), lengths(units - self.centre)[:, 0]
        wide = self.directions.astype(np.float32)
        kernel = _kernel(wide @ wide.T)
        self.ridge, self.folds = Ridge(kernel, _RIDGE), list[_Fold]()

        numbers = np.unique(groups, return_inverse=True)[1]
        folds = random.permutation(numbers.max() + 1)[numbers] % _FOLDS
        for fold in np.unique(folds[tried]):
            if len(others := np.flatnonzero(folds[self.rows] != fold)):
                offsets = unit(features[tried[folds[tried] == fold]]) - self.centre
                cosines, ridge = unit(offsets) @ wide[others].T, Ridge(kernel[others].take(others, 1), _RIDGE)
                self.folds.append(
                    _Fold(others, ridge, _kernel(cosines), _nearness(offsets, cosines, self.radii[others]))
                )


@dataclass(frozen=True)
class CosineSimilarity(OodDetector):
    """The mean cosine similarity to the nearest training images. Runs of format 1 have it, and `reproduce` uses it."""

    centre: Array  # [width]
    references: Array  # [references, width]; unit vectors in float16

    @classmethod
    def fit(cls, features: Array, labels: Array, groups: Array, probes: Array, random: np.random.Generator) -> Self:
        """It gets no threshold, as only its scores are compared."""
        kept, centre = _by_turns(random.permutation(len(features)), labels)[:MAX_REFERENCES], features.mean(0)
        return cls(None, centre, unit(features[kept] - centre).astype(np.float16))

    def _scores(self, features: Array) -> Array:
        return _mean_of_highest(unit(features - like(features, self.centre)) @ like(features, self._wide_references.T))

    @cached_property
    def _wide_references(self) -> Array:
        return self.references.astype(np.float32)


def _by_turns(shuffled: Array, labels: Array) -> Array:
    """Every class gets references before any gets many."""
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    place_in_class = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(place_in_class / np.sqrt(np.bincount(labels))[labels[by_class]], kind="stable")]


def _kernel(cosines: Array) -> Array:
    return namespace(cosines).exp(SHARPNESS * (cosines - 1))


def _nearness(offsets: Array, cosines: Array, radii: Array) -> Array:
    """Minus the mean squared distance to the nearest references, by the law of cosines."""
    return _mean_of_highest(2 * lengths(offsets) * radii * cosines - lengths(offsets) ** 2 - radii**2)


def _mean_of_highest(values: Array) -> Array:
    return highest(values, min(NEIGHBOURS, values.shape[1])).mean(1)
