"""Reading the paths, images and torchvision-style data sets that a Python caller passes."""

import io
import threading
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from PIL import Image

from dubio._console import counted, progress
from dubio._data.decoding import array_problem
from dubio._data.faults import UnreadableImageError
from dubio._data.images import ImageSource, PlainSource, Stored, digests_of, has_image_suffix
from dubio._data.labels import labels_in
from dubio._data.manifest import Entry, Manifest
from dubio._data.paths import is_path
from dubio._data.tables import is_image_cell
from dubio._data.text import cell_text
from dubio._errors import DubioError

_CHANNELS = (1, 3, 4)
_TRIED_TWICE = 8


def read_sequence(images: object, labels: object, *, labels_optional: bool = False, tags: bool = False) -> Manifest:
    """Read images with `labels`, or pairs of an image and its label."""
    if labels is None and is_torch_dataset(images):
        return read_torch_dataset(images, tags=tags)
    items = as_list(images, "`data` to be a folder, a table, a data set or a sequence of images")
    if labels is None and labels_optional and not any(map(is_pair, items)):
        labels = [None] * len(items)
    if labels is None:
        if not (items and all(map(is_pair, items))):
            raise DubioError("A sequence of images needs `labels`, with one label for each image.")
        items, labels = [item[0] for item in items], [item[1] for item in items]
    names = list(labels.columns) if tags and isinstance(labels, pd.DataFrame) else []
    values = as_list(np.asarray(labels) if names else labels, "`labels` to be a sequence of labels")
    if len(items) != len(values):
        raise DubioError(f"There are {counted(len(items), 'image')} but {counted(len(values), 'label')}.")
    manifest = Manifest("the data", "a sequence of images with labels")
    for position, (item, value) in enumerate(zip(items, values, strict=True)):
        manifest.entries.append(Entry(*_named(item, position), "" if tags else _label_text(value)))
    return _with_tags(manifest, values, names) if tags else manifest


def read_torch_dataset(dataset: Any, *, labelled: bool = True, tags: bool = False) -> Manifest:
    whole, positions = dataset, list(range(len(dataset)))
    while hasattr(whole, "dataset") and hasattr(whole, "indices"):  # This is a `Subset`.
        whole, positions = whole.dataset, [int(whole.indices[position]) for position in positions]
    manifest = Manifest("the data set", "a data set of images with labels")
    if _lists_files(whole):
        pairs = [whole.samples[position] for position in positions]
        if whole.transform is not None:
            manifest.notes.append("The data set's files are read as they are, without its transform.")
    else:
        pairs = _stored_pairs(dataset, labelled)
    names = dict(enumerate(getattr(whole, "classes", None) or []))
    if getattr(whole, "target_transform", None) is not None:  # Its numbers are then no longer those of the classes.
        names = {}
    manifest.class_lists.append(list(map(cell_text, names.values())))
    if tags:
        manifest.entries = [Entry(*_named(image, position), "") for position, (image, _) in enumerate(pairs)]
        return _with_tags(manifest, [value for _, value in pairs], list(names.values()))
    for position, (image, value) in enumerate(pairs):
        label = _label_text(value)
        label = cell_text(names.get(int(label), label)) if label.isdecimal() and not isinstance(value, str) else label
        manifest.entries.append(Entry(*_named(image, position), label))
    return manifest


def is_torch_dataset(value: object) -> bool:
    """Whether it gives its items by position, and is none of the containers that hold them all already."""
    containers = (str, list, tuple, Mapping, pd.Series, pd.Index, pd.DataFrame)
    return (
        isinstance(value, Sized)
        and hasattr(value, "__getitem__")
        and not (isinstance(value, containers) or is_in_memory(value))
        and (not isinstance(value, Iterable) or (len(value) > 0 and is_pair(value[0])))
    )


def is_pair(item: object) -> TypeGuard[Sequence[Any]]:
    """Whether it is an image and its label, and not two images."""
    if not (isinstance(item, tuple | list) and len(item) == 2 and (is_path(item[0]) or is_in_memory(item[0]))):
        return False
    return not (is_image_cell(item[1]) or (is_path(item[1]) and has_image_suffix(str(item[1]))))


def is_in_memory(value: object) -> bool:
    return isinstance(value, Image.Image | bytes | bytearray | memoryview | io.BufferedIOBase) or _is_array(value)


def is_one_image(value: object) -> bool:
    """Whether something in memory is an image, and not a batch. NumPy's [3, height, width] is three grey images."""
    if not _is_array(value):
        return True
    shape = _to_numpy(value).shape
    return len(shape) == 2 or (len(shape) == 3 and (shape[2] in _CHANNELS or (_is_tensor(value) and shape[0] == 3)))


def in_memory_image(value: Any, position: int) -> PlainSource:
    if isinstance(value, Image.Image):
        return value
    if isinstance(value, dict) and value.get("bytes"):
        return bytes(value["bytes"])
    if not is_in_memory(value):
        raise DubioError(
            f"Item {position} has the type {type(value).__name__}. Pass paths, bytes, PIL images, arrays or tensors."
        )
    if not _is_array(value):
        return value.getvalue() if isinstance(value, io.BytesIO) else bytes(getattr(value, "read", lambda: value)())
    array = _to_numpy(value)
    if array.ndim == 3 and array.shape[0] in _CHANNELS and array.shape[2] not in _CHANNELS:
        array = np.moveaxis(array, 0, -1)
    if problem := array_problem(array):
        raise DubioError(f"Image {position}: {problem}. Reshape it.")
    return array


def as_list(values: object, expected: str) -> list[Any]:
    if hasattr(values, "batch_sampler") and hasattr(values, "dataset"):
        raise DubioError(f"Expected {expected}, not a DataLoader. Pass its `dataset`.")
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        raise DubioError(f"Expected {expected}, not {type(values).__name__}.")
    return list(_to_numpy(values) if _is_array(values) else values)


def _named(item: Any, position: int) -> tuple[str, ImageSource]:
    if is_path(item):
        return item if isinstance(item, str) else Path(item).as_posix(), Path(item)
    return str(position), item if isinstance(item, Stored) else in_memory_image(item, position)


def _lists_files(dataset: Any) -> bool:
    """torchvision's `ImageFolder` does. A class that gives its items in its own way is asked for them."""
    own_items = type(dataset).__getitem__.__qualname__ != "DatasetFolder.__getitem__"
    return not own_items and hasattr(dataset, "imgs") and dataset.target_transform is None


def _stored_pairs(dataset: Any, labelled: bool) -> list[tuple[Stored, object]]:
    lock = threading.Lock()  # A data set need not be safe across threads.

    def item(row: int) -> tuple[Any, object]:
        with lock:
            found = dataset[row]
        if isinstance(found, tuple | list) and len(found) > labelled:
            return found[0], found[1] if labelled else None
        if labelled:
            raise DubioError(f"Item {row} of the data set is a {type(found).__name__}, not a pair (image, label).")
        return found, None

    def fetch(row: int) -> PlainSource:
        return Path(image) if is_path(image := item(row)[0]) else in_memory_image(image, row)

    def varies(row: int) -> bool:
        with suppress(UnreadableImageError):  # It is reported when the images are checked.
            return digests_of(fetch(row)) != digests_of(fetch(row))
        return False

    if not labelled:
        return [(Stored(fetch, row), None) for row in range(len(dataset))]
    pairs = []
    with progress("Reading labels", len(dataset)) as advance:
        for row in range(len(dataset)):
            pairs.append((Stored(fetch, row), item(row)[1]))
            advance(1)
    if any(map(varies, range(min(len(dataset), _TRIED_TWICE)))):
        raise DubioError(
            "The data set gives another image each time. Leave out its random transforms: dubio has its own."
        )
    return pairs


def _label_text(value: object) -> str:
    if not (_is_array(value) or isinstance(value, list | tuple)):
        return cell_text(value)
    array = _to_numpy(value)
    if array.size != 1:
        raise DubioError(
            "Each image takes one label, unless you train with multi_label=True. "
            "For one-hot labels, pass `labels.argmax(1)`."
        )
    return cell_text(array.item())


def _with_tags(manifest: Manifest, values: list[Any], names: list[Any]) -> Manifest:
    """Rows of 0 and 1 that are all equally long mark the tags. Other lists name them, and `names` are for numbers."""
    values = [_to_numpy(each).tolist() if _is_array(each) else each for each in values]
    lists = [each for each in values if isinstance(each, list | tuple) and not all(map(_is_missing, each or [0]))]
    are_marks = len(set(map(len, lists))) == 1 and len(lists[0]) > 1 and all(x in (0, 1) for y in lists for x in y)
    by_number = {str(number): cell_text(name) for number, name in enumerate(names)}
    for entry, value in zip(manifest.entries, values, strict=True):
        if isinstance(value, str) or _is_missing(value):
            entry.label = cell_text(value)
        elif not isinstance(value, list | tuple) or not all(map(_is_missing, value or [0])):
            tags = labels_in(np.flatnonzero(value) if are_marks else value)
            entry.tags = [by_number.get(tag, tag) for tag in tags]
    return manifest


def _is_missing(value: object) -> bool:
    return not cell_text(value)


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.generic | pd.Series | pd.Index | pd.DataFrame)


def _is_tensor(value: object) -> bool:
    return hasattr(value, "detach")


def _to_numpy(value: Any) -> np.ndarray:
    """A tensor may be on a GPU, part of a graph, or in bfloat16, which NumPy lacks."""
    if not _is_tensor(value):
        return np.asarray(value)
    return (value.float() if "bfloat" in str(value.dtype) else value).numpy(force=True)
