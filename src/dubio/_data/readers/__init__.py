"""Choosing the reader for a source. Readers list images, and decode none."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dubio._data.images import ImageSource, has_image_suffix, looks_like_image
from dubio._data.manifest import Manifest
from dubio._data.paths import existing_path, files_under
from dubio._data.readers.folders import read_folder
from dubio._data.readers.sequences import as_list, in_memory_image, is_in_memory, read_sequence
from dubio._data.readers.tables import column_images, read_table_rows
from dubio._data.table_files import TEXT_SUFFIXES, UNSUPPORTED_SUFFIXES, WORKBOOK_SUFFIXES
from dubio._data.tables import read_table
from dubio._errors import DubioError


def read_manifest(
    data: object,
    labels: object,
    path_column: str | None,
    label_column: str | None,
    group: str | None,
    annotator: str | None,
) -> Manifest:
    source = existing_path(data) if isinstance(data, str | os.PathLike) else None
    if labels is not None and (source is not None or isinstance(data, pd.DataFrame)):
        raise DubioError("A folder or table brings its own labels. Leave out `labels`, or use --label-column.")
    if isinstance(data, pd.DataFrame):
        return read_table_rows(data, path_column, label_column, group, annotator)
    if source is not None and not source.is_dir():
        if has_image_suffix(source.name):
            raise DubioError(f"{source} is one image. Pass a folder of class folders, or a table of paths and labels.")
        return read_table_rows(source, path_column, label_column, group, annotator)
    named = {"--path-column": path_column, "--label-column": label_column, "--group": group, "--annotator": annotator}
    for option, value in named.items():
        if value is not None:
            raise DubioError(f"{option} names a column, but {source or 'the data'} is not a table. Pass a table.")
    return read_sequence(data, labels) if source is None else read_folder(source)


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
