"""Folds for out-of-sample scores."""

from collections import Counter, defaultdict
from collections.abc import Sequence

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

    class_counts = {label: [0] * folds for label in class_sizes}
    fold_sizes = [0] * folds
    fold_of_group = [0] * len(members)
    for group in order:
        crowding = _crowding(members[group], class_counts, class_sizes)
        _, _, fold = min(zip(crowding, fold_sizes, range(folds), strict=True))
        for label in members[group]:
            class_counts[label][fold] += 1
        fold_sizes[fold] += len(members[group])
        fold_of_group[group] = fold
    return np.array(fold_of_group, dtype=np.int64)[group_of_image]


def _crowding(labels: list[int], class_counts: dict[int, list[int]], class_sizes: Counter[int]) -> Sequence[float]:
    """For each fold, how much of these labels' classes it already holds."""
    if len(labels) == 1:
        return class_counts[labels[0]]
    weights = {label: count / class_sizes[label] for label, count in Counter(labels).items()}
    return np.dot(list(weights.values()), [class_counts[label] for label in weights]).tolist()
