"""Reading a table of paths, or of images, and their labels."""

from pathlib import Path

import pandas as pd

from dubio._data.images import IMAGE_SUFFIXES, ImageSource
from dubio._data.manifest import Entry, Manifest
from dubio._data.paths import find_files
from dubio._data.readers.sequences import in_memory_image, is_in_memory
from dubio._data.tables import Table, read_table
from dubio._data.text import cell_text, fold, tidy
from dubio._errors import DubioError


def read_table_rows(
    source: Path | pd.DataFrame,
    path_column: str | None,
    label_column: str | None,
    group: str | None,
    annotator: str | None,
) -> Manifest:
    table = read_table(source, [path_column, label_column, group, annotator])
    named = {"--group": group, "--annotator": annotator}
    taken = {option: table.named_column(name, option) for option, name in named.items() if name is not None}
    groups, annotators = (table.texts(taken[option]) if option in taken else [""] * len(table.rows) for option in named)
    paths = table.path_column(path_column)
    labels = table.label_column(label_column, [*taken.values(), paths])
    if labels == paths:
        raise DubioError(f"'{table.columns[paths]}' cannot hold both paths and labels. {table.columns_found()}")

    layout = f"a table with paths in '{table.columns[paths]}' and labels in '{table.columns[labels]}'"
    manifest = Manifest(table.name, layout, table.file.parent if table.file else Path(), notes=list(table.notes))
    manifest.advice = (
        f"It was read as {layout} (see --path-column and --label-column). "
        f"Paths are looked up from {manifest.folder.absolute()}."
    )
    for row, (image, label) in enumerate(zip(column_images(table, paths), table.texts(labels), strict=True)):
        if "\n" in label and any(suffix in label.lower() for suffix in IMAGE_SUFFIXES):
            raise DubioError(f'{table.where(row)}: the label runs on over the next rows. Close or remove its ".')
        if image is None:
            manifest.skipped.append((table.where(row), "no path"))
        else:
            manifest.entries.append(Entry(*image, label, group=fold(groups[row]), annotator=tidy(annotators[row])))
    return manifest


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
