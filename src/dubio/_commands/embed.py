"""`Model.embed`: the backbone's features of any images."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from dubio._arrays import Array
from dubio._console import note, progress
from dubio._data.faults import describe_faults
from dubio._data.images import ImageSource, on_scale, try_images
from dubio._processes import require_same_input, shared_in_runs
from dubio._run.run import Run
from dubio._tta.views import NO_CROPS


def embed(run: Run, names: list[str], sources: list[ImageSource], device: str) -> Array:
    extractor, faults = run.extractor(device, read_only=True), list[tuple[str, str]]()
    features = np.full((len(names), run.head.width), np.nan, np.float32)
    require_same_input(names)

    def work(own: Sequence[ImageSource]) -> Iterator[tuple[Array | float, list[str]]]:
        scaled = (on_scale(source, run.pixel_scale) for source in own)
        loaded = try_images(scaled, extractor.image_size, 2 * extractor.batch_size)
        while batch := list(itertools.islice(loaded, extractor.batch_size)):
            pixels = [each.pixels for each in batch if each.pixels is not None]
            digests = [each.digest for each in batch if each.pixels is not None]
            found = iter(extractor.of_views(pixels, [0] * len(pixels), NO_CROPS, digests) if pixels else ())
            yield from ((np.nan if each.pixels is None else next(found), each.faults) for each in batch)

    with progress("Looking at images", len(names)) as advance:
        for row, (found, reasons) in enumerate(shared_in_runs(sources, work, extractor.chunk_size)):
            features[row] = found
            faults += [(names[row], reason) for reason in reasons]
            advance(1)
    for line in describe_faults(faults, "Cannot read"):
        note(line)
    return features
