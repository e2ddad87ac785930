"""Folds for out-of-sample scores."""

from collections import Counter, defaultdict

import numpy as np


def assign_folds(labels: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """A fold number for each image: no group is divided, and each class is spread as evenly as that allows.

    A fold is left empty only when there are fewer groups than folds. scikit-learn's `StratifiedGroupKFold` does the
    same job, but refuses tiny classes and is slow with many groups.
    """
    _, group_of_image = np.unique(groups, return_inverse=True)
    label_list = np.asarray(labels).tolist()
    class_sizes = Counter(label_list)
    members: defaultdict[int, list[int]] = defaultdict(list)
    for group, label in zip(group_of_image.tolist(), label_list, strict=True):
        members[group].append(label)

    # Large groups go first, so that the small ones can even out what is left.
    shuffled = np.random.default_rng(seed).permutation(len(members)).tolist()
    order = sorted(shuffled, key=lambda group: (-len(members[group]), members[group][0]))

    class_shares = {label: np.zeros(folds) for label in class_sizes}
    fold_sizes = [0] * folds
    fold_of_group = np.zeros(len(members), dtype=np.int64)
    for group in order:
        shares = {label: count / class_sizes[label] for label, count in Counter(members[group]).items()}
        crowding = np.add.reduce([share * class_shares[label] for label, share in shares.items()]).tolist()
        _, _, fold = min(zip(crowding, fold_sizes, range(folds), strict=True))
        for label, share in shares.items():
            class_shares[label][fold] += share
        fold_sizes[fold] += len(members[group])
        fold_of_group[group] = fold
    return fold_of_group[group_of_image]
