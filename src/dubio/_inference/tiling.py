"""Finding out whether the classes lie in details that the backbone's input is too small for."""

import numpy as np

from dubio._arrays import Array, unit
from dubio._data.dataset import LabelledImages
from dubio._data.faults import UnreadableImageError
from dubio._data.images import open_image
from dubio._inference.features import FeatureExtractor
from dubio._processes import agreed
from dubio._ridge import Ridge

TRIED_TILES = 2
# The sample doubles until the answer is clear. A few classes with several images each tell more than many with one.
_SAMPLES, _MOST_CLASSES, _MEASURED = (96, 192, 384, 768), 12, 9
_LEAST_GAIN = 0.03  # in accuracy; less is not worth five times the time
_RIDGE = 0.3


def accuracy_gained_by_tiles(
    whole: FeatureExtractor, tiled: FeatureExtractor, images: LabelledImages
) -> tuple[float, float] | None:
    """A probe's accuracy on held-out images without tiles and with them, if the gain is clear and worth its cost."""
    commonest = np.argsort(-np.bincount(images.labels), kind="stable")[:_MOST_CLASSES]
    rows = np.unique(images.pixel_digests, return_index=True)[1]  # Training again finds this order in the cache.
    pool = images.take(rows[np.isin(images.labels[rows], commonest)][: _SAMPLES[-1]])
    if not agreed(_have_more_detail(pool.take(range(min(len(pool), _MEASURED))), tiled.image_size)):
        return None
    for size in sorted({min(size, len(pool)) for size in _SAMPLES}):
        sample = pool.take(range(size))
        before, after = agreed([right_when_left_out(each.of(sample)[:, 0], sample.labels) for each in (whole, tiled)])
        if (verdict := worth_it(after - before)) is not None:
            return (before.mean(), after.mean()) if verdict else None
    return None


def worth_it(gains: Array) -> bool | None:
    """None if only more images can tell."""
    gain, error = gains.mean(), gains.std() / np.sqrt(len(gains))
    if gain + error < _LEAST_GAIN:
        return False
    return True if gain >= max(_LEAST_GAIN, 2.5 * error) else None


def right_when_left_out(features: Array, labels: Array) -> Array:
    """1 where kernel ridge regression on all other images gives an image's label, in closed form, and 0 elsewhere."""
    directions, targets = unit(features - features.mean(0, np.float64)), labels[:, None] == np.unique(labels)
    left_out = Ridge(np.exp(directions @ directions.T - 1), _RIDGE).left_out(targets)
    return (left_out.argmax(1) == targets.argmax(1)).astype(float)


def _have_more_detail(images: LabelledImages, side: int) -> bool:
    try:
        return bool(np.median([min(open_image(source, side).size) for source in images.sources]) >= side)
    except UnreadableImageError:  # Extracting its features will say so.
        return False
