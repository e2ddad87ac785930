"""Out-of-distribution scores from the nearest training images."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dubio._arrays import Array, highest, lengths, like, namespace, unit
from dubio._head_cache import HeadCache
from dubio._large import rows_of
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
# Examples of images without a class add a third test. Look-alikes lie close to the known classes, so it needs the most.
_FALSE_ALARMS_WITH_EXAMPLES = (0.002, 0.003, 0.015)
# The examples' output counts this many times against the best class's. From 8 to 16, five examples caught the most.
_EXAMPLES_WEIGHT = 8.0


@dataclass(frozen=True)
class ClassSupport(OodDetector):
    """The worse of two tests: that some training images are near, and that the near ones speak for one class.

    The first is the distance to the nearest neighbours (Sun et al., 2022), which catches another subject. The second
    is the highest output of a kernel ridge regression on the classes. Unlike a softmax it need not add up to 1, so it
    is low for a new kind of thing that lies beside or between the known ones.

    If images have been checked as fitting no class, they are the regression's last class, and a third test is that the
    best class's output outweighs theirs.
    """

    centre: Array  # [width]; of the features as unit vectors
    references: Array  # [references, width]; the directions from the centre, in float16
    radii: Array  # [references]; the distances from the centre
    weights: Array  # [references, classes]
    medians: Array  # [tests]; of each test on held-out images
    spreads: Array  # [tests]; from there down to the test's own share of false alarms

    @classmethod
    def fit(
        cls,
        features: Array,
        labels: Array,
        groups: Array,
        probes: Array,
        random: np.random.Generator,
        cache: HeadCache | None = None,
    ) -> "ClassSupport":
        """The threshold is set on images where `probes` is true, each judged by references of other groups.

        While the images stay the same, a `cache` keeps the references and their factorised kernels.
        """
        references = References.cached(features, labels, groups, probes, random, cache)
        return references.detector(labels[references.rows, None] == np.unique(labels))

    def _scores(self, features: Array) -> Array:
        tests = self._tests(features)
        return namespace(tests).amin((tests - like(tests, self.medians)) / like(tests, self.spreads), 1)

    def _tests(self, features: Array) -> Array:
        offsets = unit(features) - like(features, self.centre)
        cosines, radii = unit(offsets) @ like(features, self._wide_references.T), like(features, self.radii)
        outputs = kernel_of(cosines) @ like(cosines, self.weights)
        return _tests(_nearness(offsets, cosines, radii), outputs, self.has_examples)

    def like_examples(self, features: Array) -> Array:
        """Whether each image fails the third test."""
        return self._tests(features)[:, -1] < self.medians[-1] - self.spreads[-1]

    @property
    def has_examples(self) -> bool:
        return len(self.medians) == len(_FALSE_ALARMS_WITH_EXAMPLES)

    @cached_property
    def _wide_references(self) -> Array:
        """Converting them takes longer than comparing one image with them."""
        return self.references.astype(np.float32)


@dataclass(frozen=True)
class _Fold:
    """Some held-out images, beside the references of other groups."""

    images: Array  # their positions
    others: Array  # those references' positions
    ridge: Ridge
    kernel: Array  # [images, others]
    nearness: Array  # [images]


class References:
    """The part of fitting `ClassSupport` that a few changed labels leave as it is.

    An image in a negative group is a reference of every fold.
    """

    def __init__(
        self, features: Array, labels: Array, groups: Array, probes: Array, random: np.random.Generator
    ) -> None:
        shuffled = random.permutation(len(features))
        self.rows, tried = _by_turns(shuffled, labels)[:MAX_REFERENCES], shuffled[probes[shuffled]][:MAX_REFERENCES]
        self.centre = (units := unit(rows_of(features, self.rows))).mean(0)
        self.directions, self.radii = unit(units - self.centre).astype(np.float16), lengths(units - self.centre)[:, 0]
        wide = self.directions.astype(np.float32)
        kernel = kernel_of(wide @ wide.T)
        self.ridge, self.folds = Ridge(kernel, _RIDGE), list[_Fold]()

        numbers = np.unique(groups, return_inverse=True)[1]
        folds = random.permutation(numbers.max() + 1)[numbers] % _FOLDS
        folds[groups < 0] = -1
        for fold in np.unique(folds[tried]):
            if len(others := np.flatnonzero(folds[self.rows] != fold)):
                offsets = unit(rows_of(features, own := tried[folds[tried] == fold])) - self.centre
                cosines, ridge = unit(offsets) @ wide[others].T, Ridge(kernel[others].take(others, 1), _RIDGE)
                nearness = _nearness(offsets, cosines, self.radii[others])
                self.folds.append(_Fold(own, others, ridge, kernel_of(cosines), nearness))

    @classmethod
    def cached(
        cls,
        features: Array,
        labels: Array,
        groups: Array,
        probes: Array,
        random: np.random.Generator,
        cache: HeadCache | None,
    ) -> Self:
        inputs = features, groups, probes
        return (cache or HeadCache()).get("references", inputs, lambda: cls(features, labels, groups, probes, random))

    def detector(self, targets: Array, ordinary: Array | None = None) -> ClassSupport:
        """From `targets` [references, classes]. With `ordinary`, the last class is that of the images without one.

        The threshold is then set on the images where it is true.
        """
        targets, shares = targets.astype(np.float32), _FALSE_ALARMS if ordinary is None else _FALSE_ALARMS_WITH_EXAMPLES
        parts, tests = (self.centre, self.directions, self.radii, self.ridge.solve(targets)), np.zeros((0, len(shares)))
        for fold in self.folds:
            own = _tests(fold.nearness, fold.kernel @ fold.ridge.solve(targets[fold.others]), ordinary is not None)
            tests = np.vstack([tests, own if ordinary is None else own[ordinary[fold.images]]])
        if not len(tests):
            return ClassSupport(None, *parts, np.zeros(len(shares)), np.ones(len(shares)))
        medians = np.median(tests, 0)
        spreads = np.maximum(medians - np.quantile(tests, shares, axis=0).diagonal(), 1e-6)
        return ClassSupport(
            alarm_threshold(((tests - medians) / spreads).min(1), sum(shares)), *parts, medians, spreads
        )

    def left_out(self, features: Array, target: Array) -> Array:
        """The regression's output for each image that it was made from, without that image's own `target`."""
        own, wide = target[self.rows, None].astype(np.float32), self.directions.astype(np.float32)
        outputs, weights = np.empty(len(features)), self.ridge.solve(own)[:, 0]
        outputs[self.rows], others = self.ridge.left_out(own)[:, 0], np.setdiff1d(np.arange(len(features)), self.rows)
        for part in np.array_split(others, 1 + len(others) // MAX_REFERENCES):
            outputs[part] = kernel_of(unit(unit(features[part]) - self.centre) @ wide.T) @ weights
        return outputs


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


def _tests(nearness: Array, outputs: Array, has_examples: bool) -> Array:
    """[images, tests]: the nearness, the best class's support, and perhaps its lead over the examples."""
    xp = namespace(outputs)
    support = xp.amax(outputs[:, :-1] if has_examples else outputs, 1)
    return xp.stack([nearness, support, *([support - _EXAMPLES_WEIGHT * outputs[:, -1]] if has_examples else [])], 1)


def class_residuals(points: Array, labels: Array) -> Array:
    """Each point, less the mean of its class."""
    members = (labels[:, None] == np.unique(labels)).astype(np.float32)
    return points - members @ (members.T @ points / members.sum(0)[:, None])


def kernel_of(cosines: Array) -> Array:
    return namespace(cosines).exp(SHARPNESS * (cosines - 1))


def _nearness(offsets: Array, cosines: Array, radii: Array) -> Array:
    """Minus the mean squared distance to the nearest references, by the law of cosines."""
    return _mean_of_highest(2 * lengths(offsets) * radii * cosines - lengths(offsets) ** 2 - radii**2)


def _mean_of_highest(values: Array) -> Array:
    return highest(values, min(NEIGHBOURS, values.shape[1])).mean(1)
