"""Opening whatever holds rows and columns."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dubio._data.images import has_image_suffix
from dubio._data.paths import files_under
from dubio._data.readers.arrow import (
    PARQUET_SUFFIXES,
    is_hugging_face,
    is_saved_to_disk,
    read_hugging_face,
    read_parquet,
    read_saved,
)
from dubio._data.readers.json_files import JSON_SUFFIXES, read_json
from dubio._data.readers.label_studio import with_label_studio_columns
from dubio._data.table_files import TEXT_SUFFIXES, UNSUPPORTED_SUFFIXES, WORKBOOK_SUFFIXES
from dubio._data.tables import Table, read_table

TABLE_SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, *JSON_SUFFIXES, *PARQUET_SUFFIXES, *UNSUPPORTED_SUFFIXES)
# A data set from the hub may have a picture or two for its README.
_MOST_PICTURES_BESIDE_PARQUET = 5


def is_table_in_memory(value: object) -> bool:
    return isinstance(value, pd.DataFrame) or is_hugging_face(value)


def open_table(source: Path | pd.DataFrame, named: Sequence[str] = ()) -> Table:
    """`named` holds the columns that the user asked for. The table may have no rows."""
    suffix = source.suffix.lower() if isinstance(source, Path) else ""
    if isinstance(source, Path) and suffix in PARQUET_SUFFIXES:
        table = read_parquet([source], source.parent)[0]
    elif isinstance(source, Path) and suffix in JSON_SUFFIXES:
        table = read_json(source)
    else:
        table = read_table(source, named)
    return with_label_studio_columns(table)


def open_tables(source: object, named: Sequence[str]) -> list[Table]:
    """A table for each split of the source, or none if it is a folder of images or no table at all."""
    if is_hugging_face(source):
        return read_hugging_face(source)
    if isinstance(source, Path) and source.is_dir():
        return _in_folder(source)
    return [open_table(source, named)] if isinstance(source, Path | pd.DataFrame) else []


def _in_folder(folder: Path) -> list[Table]:
    if is_saved_to_disk(folder):
        return read_saved(folder)
    shards, pictures = [], 0
    for file in files_under(folder):
        shards += [file] if file.suffix.lower() in PARQUET_SUFFIXES else []
        if (pictures := pictures + has_image_suffix(file.name)) > _MOST_PICTURES_BESIDE_PARQUET:
            return []
    tables = read_parquet(shards, folder) if shards else []
    return tables if not pictures or any(table.has_own_images for table in tables) else []
