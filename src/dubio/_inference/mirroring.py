"""Finding out whether left and right matter, before training or any view mirrors an image."""

import numpy as np
from scipy.special import bdtr

from dubio._arrays import TINY, Array
from dubio._data.dataset import LabelledImages
from dubio._data.splits import content_folds
from dubio._inference.features import FeatureExtractor
from dubio._processes import agreed
from dubio._ridge import Ridge

_MOST_FITTED, _MOST_MIRRORED, _FEWEST_MIRRORED = 1000, 256, 40
# Mirroring this share of the images adds little to the time that a frozen backbone takes.
_MIRRORED_SHARE = 1 / 8
_FOLDS = 5
_PENALTIES = (0.001, 0.03, 1.0)  # of a feature vector's squared length
_FALSE_ALARMS = 0.005


def accuracy_lost_to_mirroring(extractor: FeatureExtractor, images: LabelledImages) -> tuple[float, float] | None:
    """A linear probe's accuracy on held-out images and on their mirror images, if chance cannot explain the fall.

    This is McNemar's exact test. Wrong labels only weaken it, as they favour neither side.
    """
    sample = images.take(_by_turns(images)[:_MOST_FITTED])
    tried = min(len(sample), _MOST_MIRRORED, max(_FEWEST_MIRRORED, int(_MIRRORED_SHARE * len(images))))
    if len(np.unique(sample.groups)) < 2 or len(np.unique(sample.labels)) < 2:
        return None
    whole, folds = extractor.of(sample)[:, 0], content_folds(sample.pixel_digests, sample.groups, _FOLDS, seed=0)
    probes = _Probes(whole, sample.labels, folds)
    # All are mirrored only if the first few show a fall that would count, were it to last.
    for count in sorted({min(tried, max(_FEWEST_MIRRORED, tried // 4)), tried}):
        mirrored = extractor.of(sample.take(range(count)), mirrored=True)[:, 0]
        before, after = agreed([probes.answers(each) == sample.labels[:count] for each in (whole[:count], mirrored)])
        lost, gained = (round(np.sum(each) * tried / count) for each in (before & ~after, after & ~before))
        if bdtr(gained, lost + gained, 0.5) > _FALSE_ALARMS:
            return None
    return before.mean(), after.mean()


def _by_turns(images: LabelledImages) -> Array:
    """A row of each distinct image, with the classes taking turns, as left and right may matter to only two.

    The order follows content and the labels before any correction, so that training again finds it in the cache.
    """
    rows = images.distinct()[0]
    classes = np.unique(np.array(images.originals, object)[rows], return_inverse=True)[1]
    order = np.lexsort((np.array(images.pixel_digests)[rows], classes))
    place_in_class = np.arange(len(rows)) - np.searchsorted(classes[order], classes[order])
    return rows[order[np.argsort(place_in_class, kind="stable")]]


class _Probes:
    """Ridge regressions on standardised features, each without one fold."""

    def __init__(self, features: Array, labels: Array, folds: Array) -> None:
        self._centre, self._spread = features.mean(0, np.float64), features.std(0, np.float64) + TINY
        self._folds, self._classes = folds, np.unique(labels)
        inputs, targets = (features - self._centre) / self._spread, (labels[:, None] == self._classes).astype(float)
        kernel = inputs @ inputs.T / inputs.shape[1] + 1  # Adding 1 gives them a bias.
        penalty = min(_PENALTIES, key=lambda each: np.square(Ridge(kernel, each).left_out(targets) - targets).sum())
        self._weights, self._biases = {}, {}
        for fold in np.unique(folds):
            others = folds != fold
            shares = Ridge(kernel[np.ix_(others, others)], penalty).solve(targets[others])
            self._weights[fold], self._biases[fold] = inputs[others].T @ shares / inputs.shape[1], shares.sum(0)

    def answers(self, features: Array) -> Array:
        """For the first images or their mirror images, each by the regression that has not learnt it."""
        inputs = zip((features - self._centre) / self._spread, self._folds, strict=False)
        return self._classes[[np.argmax(row @ self._weights[fold] + self._biases[fold]) for row, fold in inputs]]
