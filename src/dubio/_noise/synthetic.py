"""Labels made wrong on purpose, for the demo and for experiments."""

from collections.abc import Mapping

import numpy as np

from dubio._arrays import Array


def symmetric_noise(labels: Array, classes: int, rate: float, seed: int) -> Array:
    """Each label becomes, with chance `rate`, any one of the other classes."""
    random = np.random.default_rng(seed)
    others = (labels + random.integers(1, classes, len(labels))) % classes
    return np.where(random.random(len(labels)) < rate, others, labels)


def asymmetric_noise(labels: Array, mistaken_for: Mapping[int, int], rate: float, seed: int) -> Array:
    """Each label of a listed class becomes, with chance `rate`, the class that it is mistaken for."""
    others = np.array([mistaken_for.get(label, label) for label in labels.tolist()])
    return np.where(np.random.default_rng(seed).random(len(labels)) < rate, others, labels)
