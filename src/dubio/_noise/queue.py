"""Which images a person should look at next: suspect labels, spot checks, and images that have no label."""

import numpy as np
from scipy.special import expit, logit

from dubio._arrays import Array, margins, unit

# The queue holds every flagged label, and goes on while one card in twenty is expected to be wrong.
_LOWEST_QUEUED, _FEWEST_QUEUED = 0.05, 24
_SPOT_CHECK_EVERY, _MOST_SPOT_CHECKS = 10, 40


def review_order(score: Array, flagged: Array, shared_error_log_odds: float) -> tuple[Array, Array]:
    """The positions of the labels to review, worst first, and which of those are spot checks.

    The worst labels say little to the noise model, which is nearly sure of them. A check's Fisher information about
    the log-odds of a mistake is p(1 − p), so the labels that are not flagged are sampled in proportion to that. p is
    taken at the range's upper end, which adds `shared_error_log_odds`, as that is what the checks are to rule out.
    """
    order = np.argsort(-score, kind="stable")
    queued = flagged[order] | (score[order] >= _LOWEST_QUEUED) | (np.arange(len(order)) < _FEWEST_QUEUED)
    others = order[~flagged[order] & (np.arange(len(order)) >= _FEWEST_QUEUED)]
    count = min(int(queued.sum()) // (_SPOT_CHECK_EVERY - 1), _MOST_SPOT_CHECKS, len(others))
    chance = expit(logit(score[others].clip(1e-6, 1 - 1e-6)) + shared_error_log_odds)
    information = np.cumsum(chance * (1 - chance))
    # Systematic sampling spreads them evenly. They are shuffled, so that any number of the first is spread too.
    targets = (np.arange(count) + 0.5) / max(count, 1) * information.max(initial=0)
    spots = np.random.default_rng(0).permutation(np.unique(others[np.searchsorted(information, targets)]))
    suspects = order[queued & ~np.isin(order, spots)]
    places = np.minimum((_SPOT_CHECK_EVERY - 1) * np.arange(1, len(spots) + 1), len(suspects))
    merged = np.insert(suspects, places, spots)
    return merged, np.isin(merged, spots)


def labelling_order(probabilities: Array, features: Array, most: int) -> Array:
    """The positions of the images whose labels would teach the most, best first.

    This is margin sampling (Scheffer et al., 2001), with each image discounted by its likeness to those before it, so
    that a round is not spent on one kind of doubt.
    """
    directions = unit(features - features.mean(0))
    doubt, likeness, chosen = 1 - margins(probabilities), np.zeros(len(features)), list[int]()
    for _ in range(min(most, len(features))):
        worth = doubt * (1 - likeness).clip(0)
        worth[chosen] = -1
        chosen.append(int(worth.argmax()))
        likeness = np.maximum(likeness, directions @ directions[chosen[-1]])
    return np.array(chosen, np.int64)
