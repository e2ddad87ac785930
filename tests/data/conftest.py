import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dubio._data.readers.options import ReadOptions
from dubio._data.reading import mapped_manifest
from dubio._data.sample import SavedModel, read_to_tune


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


@pytest.fixture
def read_for_model():
    """Reads data as a saved model with these classes does."""

    def read(data, labels=None, *, classes, scale=None, label_map=None):
        return read_to_tune(mapped_manifest(data, labels, ReadOptions(), label_map), SavedModel(classes, scale))

    return read
