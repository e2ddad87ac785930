"""Reading label tables, and writing CSV files that read back the same."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
from PIL import Image

from dubio._console import quoted
from dubio._data.images import has_image_suffix
from dubio._data.table_files import (
    HEADER_SEARCH_ROWS,
    LABEL_HEADERS,
    PATH_HEADERS,
    WORKBOOK_SUFFIXES,
    Row,
    find_header,
    matching_columns,
    read_rows,
)
from dubio._data.text import cell_text, fold, protect
from dubio._errors import DubioError

_NEEDS_QUOTES = re.compile(r'[,;|"\t\r\n]|^[\s\ufeff]')


@dataclass(frozen=True)
class Table:
    """Cells are text, except that a DataFrame's may be images. Columns are referred to by position."""

    name: str
    file: Path | None
    columns: list[str]
    rows: Sequence[Sequence[object]]
    lines: Sequence[int]
    notes: list[str] = field(default_factory=list)

    def values(self, column: int) -> list[object]:
        return [row[column] if column < len(row) else "" for row in self.rows]

    def texts(self, column: int) -> list[str]:
        return [cell_text(value) for value in self.values(column)]

    def where(self, row: int) -> str:
        return f"{self.name}, {'row' if self.file is None else 'line'} {self.lines[row]}"

    def named_column(self, name: str, option: str) -> int:
        found = [i for i, column in enumerate(self.columns) if column == name]
        found = found or [i for i, column in enumerate(self.columns) if fold(column) == fold(str(name))]
        if not found:
            raise DubioError(f"{self.name} has no column '{name}' ({option}). {self.columns_found()}")
        if len(found) > 1:
            raise DubioError(f"{self.name} has {len(found)} columns called '{name}'. Rename all but one.")
        return found[0]

    def path_column(self, name: str | None = None, cure: str = "Name it with --path-column.") -> int:
        if name is not None:
            return self.named_column(name, "--path-column")
        with_images = [i for i in range(len(self.columns)) if self._holds_images(i)]
        by_name = matching_columns([c if i in with_images else "" for i, c in enumerate(self.columns)], PATH_HEADERS)
        by_name_alone = matching_columns(self.columns, PATH_HEADERS)
        called_path = matching_columns(self.columns, PATH_HEADERS[:1])
        only = [0] if len(self.columns) == 1 else []
        return self._one_of(called_path or by_name or with_images or by_name_alone or only, "image paths", cure)

    def label_column(self, name: str | None, taken: Sequence[int]) -> int:
        if name is not None:
            return self.named_column(name, "--label-column")
        free = [column if i not in taken else "" for i, column in enumerate(self.columns)]
        others = [i for i, column in enumerate(free) if column.strip()]
        found = matching_columns(free, LABEL_HEADERS) or (others if len(others) == 1 else [])
        return self._one_of(found, "labels", "Name it with --label-column.")

    def columns_found(self) -> str:
        return f"Its columns are {quoted(filter(None, self.columns), 20)}."

    def _holds_images(self, column: int) -> bool:
        values = [row[column] for row in self.rows[:HEADER_SEARCH_ROWS] if column < len(row)]
        return any(isinstance(v, Image.Image | np.ndarray) or has_image_suffix(cell_text(v)) for v in values)

    def _one_of(self, found: list[int], content: str, cure: str) -> int:
        if len(found) == 1:
            return found[0]
        names = [self.columns[i] for i in found]
        if len(set(names)) == 1:
            raise DubioError(f"{self.name} has {len(found)} columns called '{names[0]}'. Rename all but one.")
        raise DubioError(f"Cannot tell which column of {self.name} holds the {content}. {self.columns_found()} {cure}")


def read_table(source: Path | pd.DataFrame, named: Sequence[str | None] = (), *, may_be_empty: bool = False) -> Table:
    """`named` holds the columns that the user asked for, which help to find the header under a title."""
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source)
    else:
        table = _from_file(source, [str(name) for name in named if name is not None])
    if not table.rows and not may_be_empty:
        raise DubioError(f"There are no rows in {table.name}. It needs a header and a row for each image.")
    return table


def _from_file(source: Path, names: list[str]) -> Table:
    rows, notes = read_rows(source, names)
    if not rows:
        raise DubioError(f"{source} is empty. It needs a header and a row for each image.")
    header, start = find_header([row.cells for row in rows[:HEADER_SEARCH_ROWS]], names)
    if header is None:
        columns, body = _numbered_columns(rows[start:]), rows[start:]
    else:
        # Files that were joined end to end repeat their header.
        columns, body = rows[header].cells, [row for row in rows[start:] if row.cells != rows[header].cells]
    if source.suffix.lower() not in WORKBOOK_SUFFIXES:
        _check_widths(source, len(columns), body)
    return Table(str(source), source, columns, [row.cells for row in body], [row.line for row in body], notes)


def write_csv(frame: pd.DataFrame, file: TextIO, *, header: bool = True) -> None:
    """Write to a file opened with `newline=""`. Text that a spreadsheet would run gets a leading apostrophe."""
    rows = frame.itertuples(index=False, name=None)
    for row in itertools.chain([tuple(frame.columns)] if header else [], rows):
        file.write(",".join(map(csv_cell, row)) + "\n")


def csv_cell(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.6g}"
    text = protect(cell_text(value))
    # The csv module would leave semicolons and tabs bare, where a spreadsheet may split the cell.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _from_frame(frame: pd.DataFrame) -> Table:
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    rows = list(frame.itertuples(index=False, name=None))
    return Table("the DataFrame", None, [str(column) for column in frame.columns], rows, range(len(rows)))


def _numbered_columns(rows: list[Row]) -> list[str]:
    first = [row.cells for row in rows[:HEADER_SEARCH_ROWS]]
    width = next((len(cells) for cells in first if len(cells) > 1), 1)
    used = {i for cells in first for i, cell in enumerate(cells) if cell.strip()}
    return [str(i + 1) if i in used else "" for i in range(width)]


def _check_widths(path: Path, width: int, rows: list[Row]) -> None:
    for row in rows:
        if any(map(str.strip, row.cells[width:])):
            raise DubioError(
                f"{path}, line {row.line}: {len(row.cells)} cells, but the table has {width} columns. "
                'Put "quotes" around a name that holds the separator, or add the missing header.'
            )
