"""Groups of images that belong together, and splits and folds that never divide one."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import scipy  # It loads each part on first use.

from dubio._console import counted, some_of
from dubio._data.manifest import Entry, Manifest
from dubio._data.text import fold


def number_groups(entries: list[Entry]) -> np.ndarray:
    """One id for all images joined by content or group value, directly or through others."""
    keyings = [entry.pixel_digest for entry in entries], [entry.group for entry in entries]
    return _components(len(entries), [_numbered(keys) for keys in keyings])


def _numbered(keys: list[str]) -> np.ndarray:
    """An empty key gets -1."""
    first = {"": -1}
    return np.fromiter((first.setdefault(key, index) for index, key in enumerate(keys)), np.int64, len(keys))


def _components(count: int, numberings: Sequence[np.ndarray]) -> np.ndarray:
    """Join the positions that have an equal number in any of the numberings. -1 joins nothing."""
    links = []
    for numbers in numberings:
        keyed = np.flatnonzero(numbers >= 0)
        _, first, kind = np.unique(numbers[keyed], return_index=True, return_inverse=True)
        links.append([keyed, keyed[first[kind]]])
    ends = np.hstack(links)
    graph = scipy.sparse.coo_array((np.ones(ends.shape[1]), ends), (count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


def joined_groups(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """One id for all images that either numbering joins, directly or through others."""
    return _components(len(groups), [groups, others])


def first_of_each(groups: np.ndarray) -> np.ndarray:
    """Copies and the images of a group are not independent, so the first of each stands for them."""
    return np.isin(np.arange(len(groups)), np.unique(groups, return_index=True)[1])


def keep_groups_in_one_split(manifest: Manifest, groups: np.ndarray) -> list[str]:
    """Move and name the val images that overlap train. Test is the user's yardstick, so it is only reported."""
    grouped = list(zip(manifest.entries, groups.tolist(), strict=True))
    in_train = {group for entry, group in grouped if entry.split == "train"}
    moved = [entry for entry, group in grouped if entry.split == "val" and group in in_train]
    for entry in moved:
        entry.split = "train"
    if names := list(dict.fromkeys(entry.name for entry in moved)):
        manifest.notes.append(
            f"Moved {counted(len(names), 'image')} from val to train, which has the same content or group: "
            f"{some_of(names, 3)}."
        )
    if leaked := list(
        dict.fromkeys(each.name for each, group in grouped if each.split == "test" and group in in_train)
    ):
        manifest.notes.append(
            f"Test scores will look too good, as train has copies of {counted(len(leaked), 'test image')}: "
            f"{some_of(leaked, 3)}."
        )
    return [entry.name for entry in moved]


def describe_known_groups(count: int, column: str | None) -> str:
    return (
        f"Training or tuning had the same '{column}' as {counted(count, 'image')} here, so those do not count as new. "
        "If an equal value means another group here, give these groups other values."
    )


def find_conflicts(entries: list[Entry]) -> list[list[int]]:
    """The sets of identical images whose labels differ. Different annotators' votes are free to."""
    copies = defaultdict(list)
    for index, entry in enumerate(entries):
        copies[entry.pixel_digest, fold(entry.annotator)].append(index)
    return [indices for indices in copies.values() if len({entries[index].label for index in indices}) > 1]


def content_keys(digests: Sequence[str] | np.ndarray, seed: int) -> np.ndarray:
    """A random number for each image, which depends only on its pixel digest and the seed."""
    hashes = b"".join(hashlib.blake2b(f"{seed} {digest}".encode(), digest_size=8).digest() for digest in digests)
    return np.frombuffer(hashes, "<u8")


def stratified_parts(labels: np.ndarray, groups: np.ndarray, keys: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A part for each image, so that each part gets about its share of every class, and no group is divided.

    The groups come in the order of their lowest key. Each goes to the part that is furthest behind in its classes.
    Images without a label do not count, and a group of only those goes to the first part.
    """
    group, lowest = _lowest_keys(groups, keys)
    known, shape = labels >= 0, (len(lowest), labels.max(initial=0) + 1)
    counts = scipy.sparse.csr_array((np.ones(known.sum()), (group[known], labels[known])), shape)
    totals, owed, parts = counts.sum(0), np.zeros((len(shares), shape[1])), np.zeros(len(lowest), np.int64)
    for each in np.argsort(lowest).tolist():
        own = slice(*counts.indptr[each : each + 2])
        classes, sizes = counts.indices[own], counts.data[own]
        owed[:, classes] += shares[:, None] * sizes
        parts[each] = np.where(shares > 0, owed[:, classes] @ (sizes / totals[classes]), -np.inf).argmax()
        owed[parts[each], classes] -= sizes
    return parts[group]


def content_folds(digests: Sequence[str] | np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """A fold number for each image, which follows from the lowest content key in its group.

    Neither labels nor other groups play a part, so the folds are only about equal in size, and some may be empty.
    """
    group, lowest = _lowest_keys(groups, content_keys(digests, seed))
    fold = (lowest % folds).astype(np.int64)
    if len(np.unique(fold)) == 1:  # Holding that fold out would leave nothing to learn from.
        fold = np.argsort(np.argsort(lowest)) % folds
    return fold[group]


def _lowest_keys(groups: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's group, numbered from 0, and each group's lowest key."""
    names, group = np.unique(groups, return_inverse=True)
    lowest = np.full(len(names), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(lowest, group, keys)
    return group, lowest
