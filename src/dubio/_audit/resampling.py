"""Batches of square images, blurred, shrunk and warped. Coordinates run from −1 to 1 across an image."""

import functools

import numpy as np

from dubio._arrays import Array

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_WELL_INSIDE = 0.94


def sampled(images: Array, places: Array) -> Array:
    """Bilinear values [batch, channels, points] of images [batch, channels, side, side] at [batch, 2, points]."""
    batch, channels, side, _ = images.shape
    pixels = (places * (side / 2) + (side - 1) / 2).clip(0, side - 1.001)
    corners = np.floor(pixels)
    across, down = (pixels - corners).transpose(1, 0, 2)[:, :, None]
    starts = side**2 * np.arange(batch * channels).reshape(batch, channels, 1)
    index, flat = starts + (corners[:, 1] * side + corners[:, 0]).astype(np.intp)[:, None], images.ravel()
    top, top_right, bottom, bottom_right = (flat[offset:].take(index) for offset in (0, 1, side, side + 1))
    top += across * (top_right - top)
    bottom += across * (bottom_right - bottom)
    return top + down * (bottom - top)


def shrunk(images: Array, side: int) -> Array:
    return _filtered(images, _smoother(side, images.shape[-1], 2 / min(side, images.shape[-1])))


def blurred(images: Array, pixels: float) -> Array:
    side = images.shape[-1]
    return _filtered(images, _smoother(side, side, 2 * pixels / side))


def halved_band(images: Array, widths: tuple[float, float]) -> Array:
    """The detail between two widths in pixels, at every second pixel."""
    side = images.shape[-1]
    fine, coarse = (_filtered(images, _smoother(side // 2, side, 2 * width / side)) for width in widths)
    return fine - coarse


def windowed(images: Array, pixels: int) -> Array:
    """The means in windows of about that width, which overlap by half."""
    side = images.shape[-1]
    return _filtered(images, _smoother(2 * side // pixels, side, 2 * pixels / side))


@functools.cache
def _smoother(count: int, side: int, width: float) -> Array:
    return sampler_at(centres(count), side, width)


def _filtered(images: Array, sampler: Array) -> Array:
    return sampler @ (images.reshape(-1, images.shape[-1]) @ sampler.T).reshape(*images.shape[:-1], -1)


def sampler_at(places: Array, side: int, width: float) -> Array:
    """Gaussian weights [places, side] that average about `width` around each place, along one axis."""
    weights = np.exp(-2 * ((places[:, None] - centres(side)) / width) ** 2)
    weights /= weights.sum(1, keepdims=True)
    return (weights * (weights > 1e-5)).astype(np.float32)  # Denormal numbers would slow every product down.


def centres(count: int) -> Array:
    return (2 * np.arange(count) + 1) / count - 1


@functools.cache
def grid(side: int) -> Array:
    """[3, side, side]: the x, y and 1 of each pixel."""
    return np.stack([*np.meshgrid(centres(side), centres(side)), np.ones((side, side))], dtype=np.float32)


def grey_of(colours: Array) -> Array:
    """From [..., 3, side, side]."""
    return (_LUMA @ colours.reshape(*colours.shape[:-2], -1)).reshape(*colours.shape[:-3], *colours.shape[-2:])


def laid_over(scene: Array, warp: Array) -> tuple[Array, Array]:
    """The scene [..., side, side] in another image's frame, and the pixels that lie well inside both."""
    side = scene.shape[-1]
    places = warp @ grid(side).reshape(3, -1)
    inside = np.maximum(np.abs(places).max(0).reshape(side, side), np.abs(grid(side)[:2]).max(0)) < _WELL_INSIDE
    return sampled(scene.reshape(1, -1, side, side), places[None]).reshape(scene.shape), inside


def inverted(warp: Array) -> Array:
    linear = np.linalg.inv(warp[:, :2])
    return np.column_stack([linear, -linear @ warp[:, 2]])


def exposed_alike(both: Array) -> Array:
    """Brighten the darker of [2, 3, side, side], so that both lose the same highlights."""
    sample = both[..., ::4, ::4]
    levels = (sample * (sample.max(0) < 240)).sum((1, 2, 3), keepdims=True) + 1
    return np.minimum(both * (levels.max(0) / levels), 255)
