"""Out-of-distribution scores from the nearest training images."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dubio._arrays import Array, highest, lengths, like, namespace, unit
from dubio._ood.detector import OodDetector, alarm_threshold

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
    def fit(cls, features: Array, labels: Array, groups: Array, probes: Array, random: np.random.Generator) -> Self:
        """The threshold is set on images where `probes` is true, each judged by references of other groups."""
        shuffled = random.permutation(len(features))
        kept = _by_turns(shuffled, labels)[:MAX_REFERENCES]
        tried = shuffled[probes[shuffled]][:MAX_REFERENCES]
        centre = unit(features[kept]).mean(0)
        offsets = unit(features[kept]) - centre
        targets = (labels[kept, None] == np.unique(labels)).astype(np.float32)
        parts = centre, unit(offsets).astype(np.float16), np.linalg.norm(offsets, axis=1)
        unset = cls(None, *parts, targets, np.zeros(2), np.ones(2))
        kernel = _kernel(unset._wide_references @ unset._wide_references.T)

        numbers = np.unique(groups, return_inverse=True)[1]
        folds = random.permutation(numbers.max() + 1)[numbers] % _FOLDS
        tests = np.empty((len(tried), 2))
        for fold in np.unique(folds[tried]):
            others, own = np.flatnonzero(folds[kept] != fold), folds[tried] == fold
            if not len(others):
                return unset
            weights = _ridge(kernel[np.ix_(others, others)], targets[others])
            part = replace(unset, references=unset.references[others], radii=unset.radii[others], weights=weights)
            tests[own] = part._tests(features[tried[own]])
        medians = np.median(tests, 0)
        spreads = np.maximum(medians - np.quantile(tests, _FALSE_ALARMS, axis=0).diagonal(), 1e-6)
        threshold = alarm_threshold(((tests - medians) / spreads).min(1), sum(_FALSE_ALARMS))
        return cls(threshold, *parts, _ridge(kernel, targets), medians, spreads)

    def _scores(self, features: Array) -> Array:
        tests = self._tests(features)
        return namespace(tests).amin((tests - like(tests, self.medians)) / like(tests, self.spreads), 1)

    def _tests(self, features: Array) -> Array:
        """[images, 2]: minus the mean squared distance to the nearest references, and the best class's support."""
        xp, offsets = namespace(features), unit(features) - like(features, self.centre)
        cosines, radii = unit(offsets) @ like(features, self._wide_references.T), like(features, self.radii)
        nearness = _mean_of_highest(2 * lengths(offsets) * radii * cosines - lengths(offsets) ** 2 - radii**2)
        return xp.stack([nearness, xp.amax(_kernel(cosines) @ like(cosines, self.weights), 1)], 1)

    @cached_property
    def _wide_references(self) -> Array:
        """Converting them takes longer than comparing one image with them."""
        return self.references.astype(np.float32)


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


def _ridge(kernel: Array, targets: Array) -> Array:
    import scipy.linalg  # Slow to import, and predicting has no need of it.

    regularised = kernel + _RIDGE * np.eye(len(kernel), dtype=kernel.dtype)
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(regularised.T, overwrite_a=True), targets)


def _mean_of_highest(values: Array) -> Array:
    return highest(values, min(NEIGHBOURS, values.shape[1])).mean(1)
