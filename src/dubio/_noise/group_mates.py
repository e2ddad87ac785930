"""What the other labels in an image's group say about its own, as with several exposures of one part.

The head never sees those, since a group is held out as one. Members that agree prove nothing, as they are often
labelled together and share their mistakes. So they count only against a label that they outvote.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from dubio._arrays import Array, normalised
from dubio._noise.labels import Labels


def support_from_mates(labels: Labels, classes: int) -> Callable[[slice], Array | float]:
    """For some of the images, [images, classes]: a factor of at least 1 on each class's odds against the given one.

    A group's classes follow a Dirichlet-multinomial distribution, whose concentration is fitted to how often two
    members agree. In groups that mix classes freely it is large, and the factor near 1.
    """
    given, group = labels.plurality, np.unique(labels.groups, return_inverse=True)[1]
    voted = np.isin(np.arange(len(labels)), labels.image)
    counts = sparse.csr_array((voted.astype(np.float32), (group, given)), (group.max(initial=0) + 1, classes))
    if not (paired := voted & (counts.sum(1)[group] > 1)).any():
        return lambda _: 1.0
    agreeing, others = counts[group, given] - voted, counts.sum(1)[group] - voted
    shares = (counts.sum(0) + 1) / (counts.sum() + classes)
    chance = shares @ shares
    # One group's worth of chance agreement is added, so that a few groups cannot seem to be pure.
    agreement = ((agreeing[paired] / others[paired]).sum() + 2 * chance) / (paired.sum() + 2)
    purity = max(agreement - chance, 1e-6) / (1 - chance)

    def support(images: slice) -> Array:
        mates = counts[group[images]].toarray()
        mates[own := (np.arange(len(mates)), given[images])] = agreeing[images]
        lift = normalised(mates + (1 / purity - 1) * shares) / shares
        return np.where(mates > mates[own][:, None] + 1, np.maximum(lift / lift[own][:, None], 1), 1).astype(np.float32)

    return support
