"""A world in which the true class of every image is known."""

import numpy as np
from scipy.special import softmax


def calibrated_logits(images, classes, separation, seed, shares=None):
    """Logits whose softmax is the exact chance of each class, and the true classes."""
    random = np.random.default_rng([seed, 1])  # A stream apart from that of label noise with the same seed.
    shares = np.full(classes, 1 / classes) if shares is None else np.asarray(shares)
    true = random.choice(classes, images, p=shares)
    signal = random.normal(size=(images, classes)) + separation * np.eye(classes)[true]
    return separation * signal + np.log(shares), true


def calibrated_probabilities(images, classes, separation, seed, shares=None):
    logits, true = calibrated_logits(images, classes, separation, seed, shares)
    return softmax(logits, axis=1), true


def f1(flagged, wrong):
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum())
