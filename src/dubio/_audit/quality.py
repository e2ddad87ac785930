"""Blank, dark and blurry images. Each is judged against its data set and its class, so night scenes are not dark."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dubio._arrays import TINY, Array
from dubio._audit import constants
from dubio._audit.issues import Kind
from dubio._data.blank import least_contrast
from dubio._data.image_stats import ImageStats


def find_spoilt(stats: Sequence[ImageStats], labels: Array) -> dict[Kind, Array]:
    """For each kind, a score for every image, which is 0 unless it has that fault."""
    measures = ((each.contrast, each.brightness, each.sharpness) for each in stats)
    contrast, brightness, sharpness = np.fromiter(measures, (float, 3), len(stats)).T
    usual_contrast, usual_brightness, usual_sharpness = (
        np.minimum(np.median(each), class_medians(each, labels)) for each in (contrast, brightness, sharpness)
    )

    def below(values: Array, limit: Array, usual: Array) -> Array:
        return np.where(values < limit, 1 - values / (usual + TINY), 0)

    return {
        "blank": below(contrast, least_contrast(usual_contrast), usual_contrast),
        "dark": below(brightness, constants.DARK * usual_brightness, usual_brightness),
        "blurry": below(sharpness, constants.BLURRY * usual_sharpness, usual_sharpness),
    }


def class_medians(values: Array, labels: Array) -> Array:
    """The median of each image's class. An image without a label gets that of all images."""
    return np.where(labels < 0, np.median(values), pd.Series(values).groupby(labels).transform("median"))
