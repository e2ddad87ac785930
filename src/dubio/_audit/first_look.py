"""Whether two aligned thumbnails share detail that is their own.

A form's print or a solar cell's bus bars are in many images, and so are no evidence. Each image's rivals are neighbours
too far down its list to show the same thing. Whatever a mix of them explains is taken out of both images, and what
remains is correlated: a partial correlation.
"""

import numpy as np

from dubio._arrays import Array
from dubio._audit.resampling import blurred, exposed_alike, laid_over, shrunk

_DETAIL = (1.3, 4)  # the widths, in pixels, between which it lies
_FAINTEST = 0.5  # of 255; less is a sensor's or a JPEG's noise


def detail_of(grey: Array) -> Array:
    """It is scaled to one strength everywhere, so that a bold outline cannot outvote a faint print."""
    band = blurred(grey, _DETAIL[0]) - blurred(grey, _DETAIL[1])
    return band / np.sqrt(blurred(band**2, 1.5 * _DETAIL[1]) + _FAINTEST**2)


def shared_detail(other: Array, warp: Array, grey: Array) -> tuple[Array, Array]:
    """In the second image's frame: the detail [2, pixels] of both where they overlap, and a mask of those pixels."""
    laid, inside = laid_over(other, warp)
    return detail_of(np.stack([laid, grey]))[:, inside], inside


def correlation(pair: Array) -> float:
    """One pixel's worth of disagreement is added, so that two images without detail do not match."""
    products = pair @ pair.T + np.eye(2)
    return float(products[0, 1] / np.sqrt(products[0, 0] * products[1, 1]))


def own_detail(pair: Array, rivals: Array) -> tuple[float, float]:
    """The partial correlation, and the share of the second image's detail that its `rivals` [count, pixels] explain."""
    own = pair - np.linalg.solve(rivals @ rivals.T + np.eye(len(rivals)), rivals @ pair.T).T.astype(np.float32) @ rivals
    return correlation(own), float(1 - (own[1] @ own[1] + 1) / (pair[1] @ pair[1] + 1))


def colour_mismatch(scene: Array, warp: Array, part: Array) -> float:
    """The angle between their colours where it is large. Some grey is added, as black has no direction."""
    both = exposed_alike(np.stack([laid_over(scene, warp)[0], part]))
    colours = shrunk(both, 16)[..., 2:-2, 2:-2].reshape(2, 3, -1) + 20
    first, second = colours / np.linalg.norm(colours, axis=1, keepdims=True)
    return float(np.sqrt(np.quantile(np.square(first - second).sum(0), 0.96)))
