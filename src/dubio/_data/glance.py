"""What is noted about an image while it is decoded for its check, so that nothing has to decode it again."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from dubio._data.blank import contrast

SIDE, _SMALLEST_SIDE = 96, 8


class Glance(NamedTuple):
    contrast: float


UNSEEN = Glance(np.nan)


def glance_at(image: Image.Image) -> Glance:
    side = int(np.clip(max(image.size), _SMALLEST_SIDE, SIDE))
    return Glance(contrast(np.asarray(image.resize((side, side), Image.Resampling.HAMMING, reducing_gap=2))))
