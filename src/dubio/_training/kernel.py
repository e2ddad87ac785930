"""Fitting the kernel map that the linear probe reads its features through."""

from dataclasses import replace

import numpy as np
import torch

from dubio._arrays import Array, unit
from dubio._models.fitted_head import KernelMap

MAX_LANDMARKS = 1024
_SMALLEST_EIGENVALUE = 1e-4


def fit_kernel(features: Array) -> KernelMap:
    """It needs no labels. The coordinates come out centred and uncorrelated, which suits Adam."""
    centre, sample = features.mean(0), features[torch.randperm(len(features)).numpy()[: 8 * MAX_LANDMARKS]]
    landmarks = unit(sample[:MAX_LANDMARKS] - centre)
    wide = torch.from_numpy(landmarks).double()
    values, vectors = torch.linalg.eigh((wide @ wide.T - 1).exp())
    whitening = (vectors * values.clamp(min=_SMALLEST_EIGENVALUE).rsqrt()).float().numpy()
    kernel = KernelMap(centre, landmarks, whitening, np.zeros(len(landmarks), np.float32))
    kernel = replace(kernel, offset=kernel.similarities(sample).mean(0))
    spread = torch.from_numpy((coordinates := kernel(sample)).T @ coordinates).double()
    return replace(kernel, projection=whitening @ torch.linalg.eigh(spread)[1].float().numpy())


def coordinates_of(features: Array, kernel: KernelMap) -> Array:
    coordinates = np.empty((len(features), len(kernel.offset)), np.float32)
    for start in range(0, len(features), MAX_LANDMARKS):
        coordinates[start : start + MAX_LANDMARKS] = kernel(features[start : start + MAX_LANDMARKS])
    return coordinates
