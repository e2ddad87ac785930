"""Reading label tables, and writing CSV files that read back the same."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TextIO

import numpy as np
import pandas as pd
from PIL import Image

from dubio._console import quoted
from dubio._data.images import Stored, has_image_suffix
from dubio._data.table_files import (
    HEADER_SEARCH_ROWS,
    LABEL_HEADERS,
    PATH_HEADERS,
    WORKBOOK_SUFFIXES,
    Form,
    Row,
    check_counts,
    find_header,
    matching_columns,
    parse_form,
    read_rows,
)
from dubio._data.text import cell_text, fold, protect
from dubio._errors import DubioError

# `dubio clean` ends a table with the first two. It uses the third for the labels if `label` has another use.
ORIGINAL, SOURCE, CLEAN_LABEL = "original_label", "label_source", "clean_label"
LabelSource = Literal["given", "checked", "suggested", ""]  # in the column SOURCE; empty if there is no label
STATUSES, UNREADABLE = ("ok", "unsure", "unfamiliar"), "unreadable"  # in the `status` column of predictions
_NEEDS_QUOTES = re.compile(r'[,;|"\t\r\n]|^[\s\ufeff]')


@dataclass(frozen=True)
class Table:
    """A file's cells are text. Other sources may hold images, numbers and lists. Columns go by position."""

    name: str
    file: Path | None
    columns: list[str]
    rows: Sequence[Sequence[object]]
    lines: Sequence[int]
    notes: list[str] = field(default_factory=list)
    unit: str = "line"  # This is what `lines` counts.
    # A source with a schema of its own knows these, where the headers may not tell.
    labels_in: str | None = None
    annotators_in: str | None = None
    split: str = "train"
    paths_in: str | None = None
    # A labelling tool's export says these.
    answers: tuple[str, ...] | None = None  # The columns that may hold people's answers.
    imported: frozenset[str] = frozenset()  # The columns that surely hold no answers.
    void_rows: frozenset[int] = frozenset()  # Their answers are missing or were rejected.
    checked_rows: frozenset[int] = frozenset()  # Their answers are marked as the truth.
    form: Form = "names"  # It is known once the labels have been read.

    @property
    def has_own_images(self) -> bool:
        return any(map(self._is_stored, range(len(self.columns))))

    @property
    def is_cleaned(self) -> bool:
        return without_added(self.columns) != self.columns

    def values(self, column: int) -> list[object]:
        return [row[column] if column < len(row) else "" for row in self.rows]

    def texts(self, column: int) -> list[str]:
        return [cell_text(value) for value in self.values(column)]

    def where(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def named_column(self, name: str, option: str) -> int:
        found = [i for i, column in enumerate(self.columns) if column == name]
        found = found or [i for i, column in enumerate(self.columns) if fold(column) == fold(str(name))]
        if not found:
            raise DubioError(f"{self.name} has no column '{name}' ({option}). {self.columns_found()}")
        if len(found) > 1:
            raise DubioError(f"{self.name} has {len(found)} columns called '{name}'. Rename all but one.")
        return found[0]

    def path_column(self, name: str | None = None, cure: str = "Name it with --path-column.") -> int:
        if (name := self.paths_in if name is None else name) is not None:
            return self.named_column(name, "--path-column")
        stored = [column if self._is_stored(i) else "" for i, column in enumerate(self.columns)]
        # A path beside stored images is only where they came from.
        if len(own_images := matching_columns(stored, PATH_HEADERS)) == 1:
            return own_images[0]
        with_images = self.image_columns()
        by_name = matching_columns([c if i in with_images else "" for i, c in enumerate(self.columns)], PATH_HEADERS)
        by_name_alone = matching_columns(self.columns, PATH_HEADERS)
        called_path = matching_columns(self.columns, PATH_HEADERS[:1])
        only = [0] if len(self.columns) == 1 else []
        return self._one_of(called_path or by_name or with_images or by_name_alone or only, "image paths", cure)

    def image_columns(self) -> list[int]:
        return [i for i in range(len(self.columns)) if any(map(_is_image_or_its_name, self._first(i)))]

    def label_column(self, taken: Sequence[int]) -> int:
        found = self.label_columns(taken)
        if self.answers is not None and not found:
            raise DubioError(
                f"No column of {self.name} holds people's answers. {self.columns_found()} Export answered tasks as "
                "JSON or, to use a column that was imported with the images, name it with --label-column."
            )
        return self._one_of(found, "labels", "Name it with --label-column.")

    def label_columns(self, taken: Sequence[int]) -> list[int]:
        """The columns that fit best, of those that have no other use."""
        free = [column if i not in taken else "" for i, column in enumerate(without_added(self.columns))]
        others = [i for i, column in enumerate(free) if column.strip()]
        known = [i for i in others if free[i] == self.labels_in]
        if self.answers is not None:
            return known or [i for i in others if free[i] in self.answers]
        return known or matching_columns(free, LABEL_HEADERS) or (others if len(others) == 1 else [])

    def not_relabelled(self, rows: Iterable[int]) -> frozenset[int]:
        """Those of the rows to which `dubio clean` has given no label."""
        sources = self.texts(len(self.columns) - 1) if self.is_cleaned else None
        return frozenset(row for row in rows if not (sources and sources[row]))

    def checks_by_clean(self, column: int) -> dict[int, str]:
        """The original label of each row that `dubio clean` marked as checked, if this is the column that it wrote.

        That is the one which mostly has the original labels. Nobody has checked another, such as a class's number.
        """
        if not self.is_cleaned or column >= len(without_added(self.columns)):
            return {}
        originals, sources = (self.texts(len(self.columns) - each) for each in (2, 1))
        same = [fold(new) == fold(old) for new, old in zip(self.texts(column), originals, strict=True) if old]
        # A run that began with class names alone has no original labels.
        if not (2 * sum(same) > len(same) if same else self.columns[column] in ("label", CLEAN_LABEL)):
            return {}
        return {row: originals[row] for row, source in enumerate(sources) if source == "checked"}

    def columns_found(self) -> str:
        return f"Its columns are {quoted(filter(None, self.columns), 20)}."

    def _is_stored(self, column: int) -> bool:
        return any(isinstance(value, Stored) for value in self._first(column))

    def _first(self, column: int) -> list[object]:
        return [row[column] for row in self.rows[:HEADER_SEARCH_ROWS] if column < len(row)]

    def _one_of(self, found: list[int], content: str, cure: str) -> int:
        if len(found) == 1:
            return found[0]
        names = [self.columns[i] for i in found]
        if len(set(names)) == 1:
            raise DubioError(f"{self.name} has {len(found)} columns called '{names[0]}'. Rename all but one.")
        raise DubioError(f"Cannot tell which column of {self.name} holds the {content}. {self.columns_found()} {cure}")


def without_added(columns: list[str]) -> list[str]:
    """The columns before the two that `dubio clean` adds each time, which are numbered if their names are taken."""
    while re.fullmatch(rf"{ORIGINAL}(_[0-9]+)?\0{SOURCE}(_[0-9]+)?", "\0".join(columns[-2:])):
        columns = columns[:-2]
    return columns


def is_image_cell(value: object) -> bool:
    if isinstance(value, bytes):  # NumPy and HDF5 give paths as bytes too.
        return b"\0" in value or b"\n" in value
    if isinstance(value, dict):  # This is how pandas reads Hugging Face's images.
        return bool(value.get("bytes"))
    return isinstance(value, Stored | Image.Image) or getattr(value, "ndim", 0) >= 2


def path_text(value: object) -> str:
    return cell_text(value.get("path") if isinstance(value, dict) else value)


def _is_image_or_its_name(value: object) -> bool:
    # A web address may go on after the extension.
    return is_image_cell(value) or has_image_suffix(text := path_text(value)) or has_image_suffix(text.split("?")[0])


def read_table(source: Path | pd.DataFrame, named: Sequence[str] = ()) -> Table:
    """`named` holds the columns that the user asked for, which help to find the header under a title."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    return _from_file(source, [each for name in named for each in parse_form(str(name))[1]])


def table_of_records(path: Path, records: Sequence[Mapping[str, object]], numbers: Sequence[int]) -> Table:
    columns = list(dict.fromkeys(key for record in records for key in record))
    check_counts(path, len(records), len(records) * len(columns))
    rows = [[record.get(column) for column in columns] for record in records]
    return Table(str(path), path, columns, rows, numbers, unit="item")


def with_rows(table: Table) -> Table:
    if not table.rows:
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


def write_csv(frame: pd.DataFrame, file: TextIO, *, header: bool = True, shown: Callable[[str], str] = str) -> None:
    """Write to a file opened with `newline=""`. Text that a spreadsheet would run gets a leading apostrophe."""
    rows = frame.itertuples(index=False, name=None)
    for row in itertools.chain([tuple(frame.columns)] if header else [], rows):
        file.write(shown(",".join(map(csv_cell, row))) + "\n")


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
    return Table("the DataFrame", None, [str(column) for column in frame.columns], rows, range(len(rows)), unit="row")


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


def text_column(texts: Sequence[str] | np.ndarray) -> pd.Series:
    """Where pyarrow is installed, pandas keeps text as UTF-8, which cannot hold every file name."""
    try:
        return pd.Series(texts, dtype=str)
    except UnicodeEncodeError:
        return pd.Series(texts, dtype=object)
