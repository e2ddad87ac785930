import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def make_images():
    """Writes a different tiny image at each path."""
    seeds = itertools.count()

    def make(*paths):
        for path in map(Path, paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng(next(seeds)).integers(0, 256, (4, 4, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(path, format="PNG")

    return make


@pytest.fixture
def labels_of():
    """A data set as `{name: class}`."""
    return lambda data: {name: data.classes[i] for name, i in zip(data.images.names, data.images.labels, strict=True)}
