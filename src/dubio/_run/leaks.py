"""Which images are not new to a run, and why. They would flatter a score, a tuning or a certificate."""

from enum import IntEnum

import numpy as np

from dubio._arrays import Array
from dubio._audit.leaks import find_leaks
from dubio._audit.pictures import Pictures
from dubio._data.dataset import LabelledImages
from dubio._processes import from_main
from dubio._run.run import Run


class Leak(IntEnum):
    """An image gets the first of these reasons that holds."""

    TRAINED = 1
    TUNED = 2
    GROUP = 3  # Training or tuning had another image of its group.
    COPY = 4  # Training had a copy of it, or another shot.
    NONE = 0


TOOK_PART = Leak.TRAINED, Leak.TUNED


def recorded_leaks(run: Run, images: LabelledImages) -> Array:
    """Each image's `Leak`, as far as its digests and its group tell. This needs no features, and finds no `COPY`."""
    reasons = {
        Leak.TRAINED: run.training_images.includes(images),
        Leak.TUNED: np.array([digest in run.tuned_on for digest in images.pixel_digests], bool),
        Leak.GROUP: np.array([name in run.known_groups for name in images.group_names], bool),
    }
    return np.select(list(reasons.values()), list(reasons), Leak.NONE)


def leaks_among(run: Run, images: LabelledImages, features: Array) -> Array:
    """Each image's `Leak`."""

    def find() -> Array:
        leaks = recorded_leaks(run, images)
        if (new := leaks == Leak.NONE).any() and (index := run.index()):
            leaks[new] = np.where(find_leaks(index, Pictures.of(images.take(new)), features[new]), Leak.COPY, Leak.NONE)
        return leaks

    return from_main(find)
