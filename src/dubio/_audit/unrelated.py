"""Generated pictures of nothing. They show how alike a backbone finds images that have no subject in common."""

import numpy as np
from PIL import Image, ImageDraw

from dubio._data.dataset import LabelledImages
from dubio._data.images import examine
from dubio._data.manifest import Entry

_SIDE = 224


def unrelated_pictures() -> LabelledImages:
    """Two each of clouds, overlapping discs, stripes and scribbles. A data set can resemble only some of them."""
    random = np.random.default_rng(0)
    pictures = [np.asarray(draw(random)) for draw in (_clouds, _discs, _stripes, _scribbles) for _ in range(2)]
    found = zip(pictures, map(examine, pictures), strict=True)
    entries = [Entry("", each, "", digest=own.digest, pixel_digest=own.digest, stats=own.stats) for each, own in found]
    return LabelledImages.of(entries)


def _clouds(random: np.random.Generator) -> Image.Image:
    layers = (Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8)) for cells in (3, 9, 27))
    return Image.fromarray(np.mean([np.asarray(each.resize((_SIDE, _SIDE))) for each in layers], 0).astype(np.uint8))


def _discs(random: np.random.Generator) -> Image.Image:
    draw = ImageDraw.Draw(image := Image.new("RGB", (_SIDE, _SIDE), _colour(random)))
    for radius in np.geomspace(_SIDE / 3, 4, 60).tolist():
        draw.circle(random.uniform(0, _SIDE, 2).tolist(), radius, _colour(random))
    return image


def _stripes(random: np.random.Generator) -> Image.Image:
    phase = np.tensordot(random.uniform(-0.2, 0.2, 2), np.indices((_SIDE, _SIDE)), 1)
    return Image.fromarray(np.where(np.sin(phase)[..., None] > 0, _colour(random), _colour(random)).astype(np.uint8))


def _scribbles(random: np.random.Generator) -> Image.Image:
    draw = ImageDraw.Draw(image := Image.new("RGB", (_SIDE, _SIDE), _colour(random)))
    draw.line(random.uniform(0, _SIDE, 40).tolist(), _colour(random), 3)
    return image


def _colour(random: np.random.Generator) -> tuple[int, ...]:
    return tuple(random.integers(0, 256, 3).tolist())
