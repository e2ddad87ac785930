"""The images to predict, from files, folders, tables or memory. Nothing is decoded here."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dubio._data.images import ImageSource, looks_like_image
from dubio._data.rows import TEXT_SUFFIXES, UNSUPPORTED_SUFFIXES, WORKBOOK_SUFFIXES
from dubio._data.sources import as_list, column_images, in_memory_image, is_in_memory
from dubio._data.tables import read_table
from dubio._data.walking import existing_path, files_under
from dubio._errors import DubioError


def list_images(inputs: object, *, path_column: str | None = None) -> tuple[list[str], list[ImageSource]]:
    """The name for each image's `path` cell, and its source."""
    found: list[tuple[str, ImageSource]] = []
    for item in [inputs] if _is_single(inputs) else as_list(inputs, "paths, a table or images"):
        if isinstance(item, pd.DataFrame):
            found += _in_table(item, path_column)
        elif isinstance(item, str | os.PathLike):
            found += _at_path(existing_path(item), path_column)
        else:
            found.append((str(len(found)), in_memory_image(item, len(found))))
    if not found:
        raise DubioError("No images were given. Pass image files, a folder or a table of paths.")
    return [name for name, _ in found], [source for _, source in found]


def _is_single(inputs: object) -> bool:
    if isinstance(inputs, str | os.PathLike | pd.DataFrame | Image.Image):
        return True
    if not is_in_memory(inputs):
        return False
    array = np.asarray(inputs)
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))


def _at_path(path: Path, path_column: str | None) -> list[tuple[str, ImageSource]]:
    if path.is_dir():
        files = list(filter(looks_like_image, files_under(path)))
        if not files:
            raise DubioError(f"There are no images in {path} or its subfolders. Check the path.")
        return [(file.as_posix(), file) for file in files]
    if path.suffix.lower() in TEXT_SUFFIXES + WORKBOOK_SUFFIXES + UNSUPPORTED_SUFFIXES:
        return _in_table(path, path_column)
    return [(path.as_posix(), path)]


def _in_table(source: Path | pd.DataFrame, path_column: str | None) -> list[tuple[str, ImageSource]]:
    table = read_table(source, [path_column])
    column = table.path_column(path_column)
    images = [image for image in column_images(table, column) if image is not None]
    if not images:
        raise DubioError(f"The column '{table.columns[column]}' of {table.name} is empty. Check --path-column.")
    return images
