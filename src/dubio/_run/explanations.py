"""Why a run gave an answer: where in the image it found the class, and the training images that are most like it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dubio._arrays import Array, logsumexp
from dubio._data.images import ImageSource, load_images, on_scale
from dubio._inference.heat_maps import heat_mapper
from dubio._run.run import Run
from dubio._tta.tiles import pooled_over_tiles, tiled

_STEP = 1e-6  # of a finite difference in float64, as a share of the largest feature
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Explanation:
    heat: Array  # [side, side] over the whole image; higher where a part speaks for the answer
    similarities: Array  # the cosine to each image of the run's index; empty if it has none


def explain(run: Run, sources: Sequence[ImageSource], answers: Array, device: str) -> Iterator[Explanation | None]:
    """`answers` are the classes to explain. An image that cannot be read gets None."""
    index, tiles, mapper = run.index(), run.backbone.tiles, heat_mapper(run.backbone, device)
    loaded = load_images((on_scale(each, run.pixel_scale) for each in sources), run.backbone.image_size, ahead=8)
    for pixels, answer in zip(loaded, answers.tolist(), strict=True):
        if pixels is None:
            yield None
            continue
        images = tiled(np.moveaxis(pixels, 2, 0)[None] / np.float32(255), tiles)
        maps, features = mapper(np.ascontiguousarray(images), partial(log_odds_gradient, run, answer))
        pooled = pooled_over_tiles(features, tiles)[0]
        yield Explanation(_joined(maps, tiles), index.similarities(pooled) if index else np.zeros(0))


def log_odds_gradient(run: Run, answer: int, features: Array) -> Array:
    """The gradient of the answer's log-odds at the features [passes, width] of an image and its tiles.

    Finite differences work for every kind of head, and cost little beside the backbone.
    """

    def log_odds(rows: Array) -> Array:
        logits = run.calibration.logits(run.head.rows(rows)[:, :-1])
        return logits[:, answer] - (0 if run.settings.multi_label else logsumexp(np.delete(logits, answer, 1), 1))

    pooled = features.max(0, keepdims=True).astype(np.float64)
    step, width = _STEP * (np.abs(pooled).max() or 1), pooled.shape[1]
    starts = range(0, width, _ROWS_AT_ONCE)
    moved = [log_odds(pooled + step * np.eye(min(_ROWS_AT_ONCE, width - each), width, each)) for each in starts]
    largest = features == pooled  # A pooled feature comes from the pass in which it is largest.
    return ((np.concatenate(moved) - log_odds(pooled)) / step * largest / largest.sum(0)).astype(np.float32)


def _joined(maps: Array, tiles: int) -> Array:
    """The whole image's map, enlarged and added to the mosaic of its tiles' maps."""
    if tiles == 1:
        return maps[0]
    rows, columns = maps.shape[1:]
    mosaic = maps[1:].reshape(tiles, tiles, rows, columns).swapaxes(1, 2).reshape(tiles * rows, tiles * columns)
    return mosaic + maps[0].repeat(tiles, 0).repeat(tiles, 1)
