"""Finding out whether left and right matter, before training or any view mirrors an image."""

import numpy as np
from scipy.special import bdtr

from dubio._arrays import Array
from dubio._data.dataset import LabelledImages
from dubio._data.splits import assign_folds
from dubio._inference.features import FeatureExtractor
from dubio._processes import agreed

_MOST_FITTED, _MOST_MIRRORED, _FEWEST_MIRRORED = 1000, 256, 40
# Mirroring this share of the images adds little to the time that a frozen backbone takes.
_MIRRORED_SHARE = 1 / 8
_FOLDS = 5
_PENALTIES = np.logspace(-2, 4, 7)
_FALSE_ALARMS = 0.005


def accuracy_lost_to_mirroring(extractor: FeatureExtractor, images: LabelledImages) -> tuple[float, float] | None:
    """A linear probe's accuracy on held-out images and on their mirror images, if chance cannot explain the fall.

    This is McNemar's exact test. Wrong labels only weaken it, as they favour neither side.
    """
    sample = images.take(_by_turns(images)[:_MOST_FITTED])
    tried = min(len(sample), _MOST_MIRRORED, max(_FEWEST_MIRRORED, int(_MIRRORED_SHARE * len(images))))
    if len(np.unique(sample.groups)) < 2 or len(np.unique(sample.labels)) < 2:
        return None
    whole, folds = extractor.of(sample)[:, 0], assign_folds(sample.labels, sample.groups, _FOLDS, seed=0)
    # All are mirrored only if the first few show a fall that would count, were it to last.
    for count in sorted({min(tried, max(_FEWEST_MIRRORED, tried // 4)), tried}):
        mirrored = extractor.of(sample.take(range(count)), mirrored=True)[:, 0]
        before, after = agreed(_held_out_answers(whole, mirrored, sample.labels, folds) == sample.labels[:count])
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


def _held_out_answers(whole: Array, mirrored: Array, labels: Array, folds: Array) -> Array:
    """The answers [2, images] for the first images and their mirror images, each by a probe that saw neither."""
    from sklearn.linear_model import Ridge, RidgeCV  # It is slow to import, and predicting has no need of it.

    centre, spread = whole.mean(0, np.float64), whole.std(0, np.float64) + 1e-12
    whole, mirrored = (whole - centre) / spread, (mirrored - centre) / spread
    classes = np.unique(labels)
    targets = (labels[:, None] == classes).astype(np.float64)
    penalty = RidgeCV(_PENALTIES).fit(whole, targets).alpha_
    answers = np.empty((2, len(mirrored)), np.int64)
    for fold in np.unique(folds[: len(mirrored)]):
        held = np.flatnonzero(folds[: len(mirrored)] == fold)
        probe = Ridge(penalty).fit(whole[folds != fold], targets[folds != fold])
        answers[:, held] = [classes[probe.predict(each[held]).argmax(1)] for each in (whole, mirrored)]
    return answers
