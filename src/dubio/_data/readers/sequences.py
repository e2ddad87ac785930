"""Reading the paths, PIL images and arrays that a Python caller passes."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dubio._console import counted
from dubio._data.decoding import array_problem
from dubio._data.images import ImageSource
from dubio._data.manifest import Entry, Manifest
from dubio._data.text import cell_text
from dubio._errors import DubioError


def read_sequence(images: object, labels: object) -> Manifest:
    items = as_list(images, "a folder, a table or a sequence of images")
    if labels is None:
        raise DubioError("A sequence of images needs `labels`, with one label for each image.")
    values = as_list(labels, "a sequence of labels")
    if len(items) != len(values):
        raise DubioError(f"There are {counted(len(items), 'image')} but {counted(len(values), 'label')}.")
    manifest = Manifest("the data", "a sequence of images with labels")
    for position, (item, value) in enumerate(zip(items, values, strict=True)):
        if isinstance(item, str | os.PathLike):
            entry = Entry(item if isinstance(item, str) else Path(item).as_posix(), Path(item), _label_text(value))
        else:
            entry = Entry(str(position), in_memory_image(item, position), _label_text(value))
        manifest.entries.append(entry)
    return manifest


def _label_text(value: object) -> str:
    if not (is_in_memory(value) or isinstance(value, list | tuple)):
        return cell_text(value)
    array = np.asarray(value)
    if array.size != 1:
        raise DubioError("Each image takes one label. For one-hot labels, pass `labels.argmax(1)`.")
    return cell_text(array.item())


def is_in_memory(value: object) -> bool:
    return isinstance(value, Image.Image) or (
        hasattr(value, "__array__") and not isinstance(value, np.generic | pd.Series | pd.Index | pd.DataFrame)
    )


def in_memory_image(value: object, position: int) -> ImageSource:
    if isinstance(value, Image.Image):
        return value
    if not is_in_memory(value):
        raise DubioError(f"Item {position} has the type {type(value).__name__}. Pass paths, PIL images or arrays.")
    array = np.asarray(value)
    if problem := array_problem(array):
        raise DubioError(f"Image {position}: {problem}. Reshape it, with the channels last.")
    return array


def as_list(values: object, what: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        raise DubioError(f"Expected {what}, not {type(values).__name__}.")
    return list(np.asarray(values) if is_in_memory(values) else values)
