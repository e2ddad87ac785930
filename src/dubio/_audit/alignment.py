"""Laying one image over another.

A search over crops, turns and mirror images gives a first guess. Inverse compositional Lucas-Kanade (Baker and
Matthews, 2004) refines it into an affine warp, from coarse to fine.
"""

import functools

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.resampling import blurred, centres, grid, sampled, sampler_at, shrunk

# Only the middle of one image is sought in the other, as the frames of a burst differ at their edges.
_MIDDLE = 0.8
_ZOOMS, _SHIFT = (1.0, 0.87, 0.76, 0.66, 0.57), 0.1
_CELLS, _SEARCHED_SIDE = 8, 16
# A symmetric thing looks much like its mirror image at first, so guesses are followed up while they fit nearly best.
_GUESSES, _CLOSE_SECOND = 3, 0.1
_STEPS, _LONGEST_STEP = 4, 0.15
_MOST_SHEAR, _LEAST_ZOOM, _MOST_ZOOM = 0.35, 0.45, 1.4
# The eight ways to mirror and turn an image, as matrices on (x, y), in the order of `_turned`.
_TURNS = np.array(
    [[[x, 0], [0, y]] for x in (1, -1) for y in (1, -1)] + [[[0, x], [y, 0]] for y in (1, -1) for x in (1, -1)],
    np.float32,
)


def aligned(grey: Array) -> tuple[Array, Array, Array]:
    """From [2, pairs, side, side]: the pairs that fit, which image is the scene and which its part, and the warps."""
    small = shrunk(grey, _SEARCHED_SIDE)
    small = small - 0.9 * blurred(small, 4)
    scenes, warps = _guesses(small)
    order, kept = np.stack([scenes, 1 - scenes]), np.arange(grey.shape[1]).repeat(_GUESSES)
    for side, least in constants.LEAST_CORRELATION.items():
        if side == _SEARCHED_SIDE:
            both = small[order, kept]
        else:
            both = shrunk(grey[order, kept], min(side, grey.shape[-1]))
            both = both - blurred(both, 6)
        warps, fit = refined(both, warps)
        np.maximum.at(best := np.full(grey.shape[1], least), kept, fit)
        rising = fit.argsort()
        good = rising[((fit > least) & (fit >= best[kept] - _CLOSE_SECOND))[rising]]
        kept, order, warps = kept[good], order[:, good], warps[good]
        if not len(kept):
            break
    last = list({pair: place for place, pair in enumerate(kept.tolist())}.values())
    return kept[last], order[:, last], warps[last]


def _guesses(images: Array) -> tuple[Array, Array]:
    """From [2, pairs, side, side]: which image holds the other [pairs × guesses], and where [pairs × guesses, 2, 3].

    They are the crops with the highest normalised cross-correlation, each for another image or turn.
    """
    (spans, samplers), (_, pairs, side, _) = _spans(), images.shape
    middle = sampler_at(_MIDDLE * centres(_CELLS), side, 2 * _MIDDLE / _CELLS)
    parts = _turned((middle @ images @ middle.T)[::-1])
    parts = _standardised(parts.reshape(2, pairs, len(_TURNS), -1)).reshape(parts.shape)
    # A crop is rows @ image @ columns.T, so the sums over all crops need the rows and the columns only one at a time.
    narrowed = (samplers.reshape(-1, side) @ images.mT).reshape(2, pairs, len(spans), _CELLS, side)
    widened = (parts.mT.reshape(-1, _CELLS) @ samplers).reshape(len(spans), 2, pairs, len(_TURNS), -1)
    products = widened.transpose(1, 2, 3, 0, 4) @ narrowed.reshape(2, pairs, 1, len(spans), -1).mT
    grams = (narrowed.mT.copy() @ narrowed).reshape(2, pairs, len(spans), -1)
    squares = (samplers.mT @ samplers).reshape(len(spans), -1) @ grams.mT
    spreads = np.sqrt((squares - (samplers.sum(1) @ narrowed.sum(3).mT / _CELLS) ** 2).clip(1))
    scores = (products / spreads[:, :, None]).reshape(2, pairs, len(_TURNS), -1)
    best = np.argsort(-np.hstack(list(scores.max(3))), axis=1)[:, :_GUESSES].ravel()
    scene, turn = np.divmod(best, len(_TURNS))
    down, across = np.divmod(scores[scene, np.arange(pairs).repeat(_GUESSES), turn].argmax(1), len(spans))
    zoom, centre = np.stack([spans[across], spans[down]], -1).transpose(1, 0, 2)
    return scene, np.concatenate([zoom[..., None] * _TURNS[turn], centre[..., None]], -1)


def _turned(images: Array) -> Array:
    mirrored = [images, np.flip(images, -2), np.flip(images, -1), np.flip(images, (-2, -1))]
    return np.stack(mirrored + [each.mT for each in mirrored], -3)


@functools.cache
def _spans() -> tuple[Array, Array]:
    """Along one axis: each crop's zoom and centre [spans, 2], and the weights that sample it [spans, cells, side]."""
    reaches = {zoom: round((1 - _MIDDLE * zoom) / _SHIFT) for zoom in _ZOOMS}
    spans = [(zoom, _SHIFT * step) for zoom, reach in reaches.items() for step in range(-reach, reach + 1)]
    samplers = [
        sampler_at(centre + zoom * _MIDDLE * centres(_CELLS), _SEARCHED_SIDE, 2 * zoom * _MIDDLE / _CELLS)
        for zoom, centre in spans
    ]
    return np.array(spans, np.float32), np.stack(samplers)


def refined(both: Array, warps: Array, steps: int = _STEPS) -> tuple[Array, Array]:
    """Better warps from the second of [2, pairs, side, side] into the first, and the correlation that each gives."""
    (scene, part), (pairs, side) = both, both.shape[1:3]
    inner = slice(border := round(side * (1 - _MIDDLE) / 2), side - border)
    points, values = grid(side)[:, inner, inner].reshape(3, -1), part[:, inner, inner].reshape(pairs, -1)
    target = _standardised(values)
    slopes = np.stack(np.gradient(part, 2 / side, axis=(2, 1)), 1)[..., inner, inner].reshape(pairs, 2, 1, -1)
    descent = (slopes / _spread(values)[..., None, None] * points).reshape(pairs, 6, -1)
    # Standardising undoes a change of brightness or contrast, so no step should go toward one.
    descent -= descent.mean(2, keepdims=True) + (descent @ target[..., None]) * target[:, None]
    solver = np.linalg.inv(descent @ descent.mT + 1e-2 * np.eye(6)).astype(np.float32) @ descent

    def seen() -> Array:
        return _standardised(sampled(scene[:, None], warps @ points)[:, 0])

    for _ in range(steps):
        step = (solver @ (seen() - target)[..., None]).reshape(-1, 2, 3).clip(-_LONGEST_STEP, _LONGEST_STEP)
        warps = warps - warps[..., :2] @ step
    return warps, np.where(_plausible(warps), (seen() * target).sum(1), -1)


def _plausible(warps: Array) -> Array:
    """Whether a crop or a moving camera could give the warp."""
    zooms = np.linalg.norm(warps[..., :2], axis=1)
    upright = np.abs((warps[..., 0] * warps[..., 1]).sum(1)) < _MOST_SHEAR * zooms.prod(1)
    return upright & (zooms.min(1) > _LEAST_ZOOM) & (zooms.max(1) < _MOST_ZOOM)


def _spread(values: Array) -> Array:
    return np.linalg.norm(values - values.mean(-1, keepdims=True), axis=-1, keepdims=True) + 1e-3


def _standardised(values: Array) -> Array:
    centred = values - values.mean(-1, keepdims=True)
    return centred / (np.sqrt(np.vecdot(centred, centred))[..., None] + 1e-3)
