"""Names and image sources from a table's column, or from what a Python caller passes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dubio._data.cells import cell_text
from dubio._data.finder import find_files
from dubio._data.images import ImageSource
from dubio._data.pixels import array_problem
from dubio._data.tables import Table
from dubio._errors import DubioError


def column_images(table: Table, column: int) -> list[tuple[str, ImageSource] | None]:
    """A name and a source for each row, or None where the cell is empty."""
    values = table.values(column)
    written = {row: cell_text(value) for row, value in enumerate(values) if not is_in_memory(value)}
    written = {row: text for row, text in written.items() if text.strip()}
    files = dict(zip(written, find_files(list(written.values()), table.file), strict=True))
    images: list[tuple[str, ImageSource] | None] = []
    for row, value in enumerate(values):
        if is_in_memory(value):
            images.append((str(row), in_memory_image(value, row)))
        else:
            images.append((written[row], files[row]) if row in written else None)
    return images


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
