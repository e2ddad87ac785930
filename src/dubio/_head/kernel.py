"""The kernel map that the head reads its features through. It needs no labels."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from dubio._arrays import Array, unit
from dubio._large import rows_of
from dubio._models.fitted_head import KernelMap

MAX_LANDMARKS = 1024
_MOST_SAMPLED = 8 * MAX_LANDMARKS
_JITTER = 1e-4  # It keeps the landmarks' kernel invertible when some are nearly copies.
_LEAST_SHARED = 0.95  # of the landmarks, for an earlier map to serve


def fit_kernel(features: Array, keys: Array) -> KernelMap:
    """The landmarks are the images with the lowest content `keys`. The coordinates are centred and uncorrelated."""
    sample = rows_of(features, np.argsort(keys)[:_MOST_SAMPLED])
    landmarks = unit(sample[:MAX_LANDMARKS] - (centre := sample.mean(0)))
    identity = np.eye(len(landmarks), dtype=np.float32)
    wide = landmarks.astype(np.float64)
    factor = scipy.linalg.cholesky(np.exp(wide @ wide.T - 1) + _JITTER * identity, check_finite=False)
    whitening = scipy.linalg.lapack.dtrtri(factor)[0].astype(np.float32)
    kernel = KernelMap(centre, landmarks, whitening, identity[0])
    offset = (similarities := kernel.similarities(sample)).mean(0)
    whitened = (similarities - offset) @ whitening
    axes = scipy.linalg.eigh(whitened.T @ whitened, driver="evd", check_finite=False)[1]
    return replace(kernel, projection=whitening @ axes, offset=offset)


def still_suits(kernel: KernelMap, features: Array, keys: Array) -> bool:
    """Whether it has nearly the landmarks that a new map would get."""
    if features.shape[1] != len(kernel.centre):
        return False
    wanted = unit(rows_of(features, np.argsort(keys)[:MAX_LANDMARKS]) - kernel.centre)
    shared = {row.tobytes() for row in wanted} & {row.tobytes() for row in kernel.landmarks}
    return len(shared) >= _LEAST_SHARED * max(len(wanted), len(kernel.landmarks))
