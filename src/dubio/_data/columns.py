"""A table's other columns, in which the audit looks for shortcuts and weak slices."""

import re
from collections import defaultdict
from collections.abc import Sequence

from dubio._data.manifest import Entry, TableRow
from dubio._data.table_files import header_key
from dubio._data.tables import is_image_cell
from dubio._data.text import cell_text, class_key, fold, tidy

_MOST_COLUMNS = 50
_ABOUT_LABELS = re.compile(r"label|class|categor|target")


def other_columns(entries: Sequence[Entry]) -> dict[str, dict[str, str]]:
    """By its name, each column's text for each image's name. Columns that only say again what is known are left out."""
    tables: defaultdict[int, list[tuple[Entry, TableRow]]] = defaultdict(list)
    for entry in entries:
        if entry.row:
            tables[id(entry.row.table)].append((entry, entry.row))
    columns: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for rows in tables.values():
        first = rows[0][1]
        used = {first.path_column, first.split_column, *first.label_columns}
        for column, (name, cell) in list(enumerate(zip(first.table.columns, first.cells(), strict=True)))[
            :_MOST_COLUMNS
        ]:
            if column not in used and not is_image_cell(cell) and not _ABOUT_LABELS.search(header_key(name)):
                values = first.table.values(column)
                texts = [tidy(cell_text(values[row.number])) for _, row in rows]
                if not _says_nothing_new([entry for entry, _ in rows], texts):
                    columns[name] |= zip((entry.name for entry, _ in rows), texts, strict=True)
    return dict(columns)


def _says_nothing_new(entries: list[Entry], texts: list[str]) -> bool:
    """Whether it is the group or the annotator, or names the classes."""
    pairs, distinct = list(zip(entries, texts, strict=True)), set(texts) - {""}
    classes = set(map(class_key, {entry.unmapped or entry.label for entry in entries}))
    return (
        all(fold(text) == entry.group for entry, text in pairs)
        or all(text == tidy(entry.annotator) for entry, text in pairs)
        or (classes <= set(map(class_key, distinct)) and not all(map(str.isdecimal, classes)))
    )
