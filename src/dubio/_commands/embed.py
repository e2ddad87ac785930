"""`Model.embed`: the backbone's features of any images."""

import itertools

import numpy as np

from dubio._arrays import Array
from dubio._console import note, progress
from dubio._data.faults import describe_faults
from dubio._data.images import ImageSource, on_scale, try_images
from dubio._run.run import Run
from dubio._tta.views import NO_CROPS


def embed(run: Run, names: list[str], sources: list[ImageSource], device: str) -> Array:
    extractor, faults = run.extractor(device, read_only=True), list[tuple[str, str]]()
    features = np.full((len(names), run.head.width), np.nan, np.float32)
    scaled = (on_scale(source, run.pixel_scale) for source in sources)
    loaded = enumerate(try_images(scaled, extractor.image_size, 2 * extractor.batch_size))
    with progress("Looking at images", len(names)) as advance:
        while batch := list(itertools.islice(loaded, extractor.batch_size)):
            faults += [(names[row], reason) for row, each in batch for reason in each.faults]
            if pixels := {row: each.pixels for row, each in batch if each.pixels is not None}:
                digests = [each.digest for row, each in batch if row in pixels]
                features[list(pixels)] = extractor.of_views(list(pixels.values()), [0] * len(pixels), NO_CROPS, digests)
            advance(len(batch))
    for line in describe_faults(faults, "Cannot read"):
        note(line)
    return features
