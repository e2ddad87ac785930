"""Images that belong together: copies of one another, or members of one group."""

from collections import defaultdict

import numpy as np

from dubio._data.entries import Entry, Inventory
from dubio._data.text import counted, some_of


def number_groups(entries: list[Entry]) -> np.ndarray:
    """One id for all images joined by content or group value, directly or through others (union-find)."""
    parents = list(range(len(entries)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for keys in ([entry.digest for entry in entries], [entry.group for entry in entries]):
        first: dict[str, int] = {}
        for index, key in enumerate(keys):
            if key:
                parents[root(index)] = root(first.setdefault(key, index))
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(root(index), len(numbers)) for index in range(len(entries))], dtype=np.int64)


def keep_groups_in_one_split(inventory: Inventory, groups: np.ndarray) -> None:
    """Move val images that overlap train into train. The test split is the user's yardstick, so it is only reported."""
    grouped = list(zip(inventory.entries, groups.tolist(), strict=True))
    in_train = {group for entry, group in grouped if entry.split == "train"}
    moved = [entry for entry, group in grouped if entry.split == "val" and group in in_train]
    for entry in moved:
        entry.split = "train"
    if moved:
        inventory.notes.append(
            f"Moved {counted(len(moved), 'image')} from val to train, which has the same content or group: "
            f"{some_of((entry.name for entry in moved), 3)}."
        )
    if leaked := [entry.name for entry, group in grouped if entry.split == "test" and group in in_train]:
        inventory.notes.append(
            f"Test scores will look too good, as train has copies of {counted(len(leaked), 'test image')}: "
            f"{some_of(leaked, 3)}."
        )


def find_conflicts(entries: list[Entry]) -> list[list[int]]:
    """The sets of identical images whose labels differ."""
    copies = defaultdict(list)
    for index, entry in enumerate(entries):
        copies[entry.digest].append(index)
    return [indices for indices in copies.values() if len({entries[index].label for index in indices}) > 1]
