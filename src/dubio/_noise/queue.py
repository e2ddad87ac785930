"""Which images a person should look at next: suspect labels, spot checks, and images that have no label."""

import numpy as np

from dubio._arrays import Array, margins, unit
from dubio._noise.constants import SPOT_CHECK_EVERY

# Why a card is shown, as users read it.
FLAGGED, SPOT_CHECK, DOUBTFUL, UNLABELLED = "flagged", "spot check", "doubtful", "unlabelled"
BULK = "bulk"


def reason_for(flagged: bool, is_spot_check: bool) -> str:
    return SPOT_CHECK if is_spot_check else FLAGGED if flagged else DOUBTFUL


def with_spot_checks(chosen: Array, random_order: Array, done: int, count: int) -> tuple[Array, Array]:
    """At most `count` of the `chosen` cards, of which every third gives way to the next in the random order.

    Also returns which are spot checks. `done` cards came before, so that asking for one at a time gives the same mix.
    """
    cards, lists = dict[int, bool](), (iter(chosen[:count].tolist()), iter(random_order[:count].tolist()))
    for position in range(done + 1, done + 1 + min(count, len(chosen))):
        for is_spot_check in (True, False) if position % SPOT_CHECK_EVERY == 0 else (False,):
            if (card := next((each for each in lists[is_spot_check] if each not in cards), None)) is not None:
                cards[card] = is_spot_check
                break
    return np.array(list(cards), np.int64), np.array(list(cards.values()), bool)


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
