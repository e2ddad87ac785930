"""What a file of unknown layout says about some images. It is only compared with their folders, never learnt."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dubio._data.images import IMAGE_SUFFIXES, Stored, has_image_suffix
from dubio._data.readers.arrow import PARQUET_SUFFIXES, read_parquet
from dubio._data.readers.label_columns import find_label_columns
from dubio._data.readers.mturk import with_mturk_columns
from dubio._data.readers.table_sources import TABLE_SUFFIXES, open_table
from dubio._data.readers.votes import votes_by_row
from dubio._data.table_files import (
    LABEL_HEADERS,
    PATH_HEADERS,
    TEXT_SUFFIXES,
    header_key,
    matching_columns,
    read_bytes,
)
from dubio._data.tables import Table, is_image_cell, path_text, table_of_records
from dubio._data.text import cell_text
from dubio._errors import DubioError

LISTING_SUFFIXES = (*TABLE_SUFFIXES, ".xml", ".yaml", ".yml", ".lst", ".dat")
_MOST_ROWS, _PROBED_ROWS, _HEAD_BYTES = 5_000, 20, 1_000_000
# The columns by which dubio's predictions, label issues, image issues, cleaned tables and samples are known.
_OWN_COLUMNS = (
    {"confidence", "status"},
    {"given", "suggested"},
    {"issue", "related"},
    {"originallabel", "labelsource"},
    {"sampleposition"},
)

# It gives the class folder of the image that a path in a file leads to, or an empty name.
FolderFinder = Callable[[str, Path], str]


class Listing(NamedTuple):
    """Each list has an item for each row that leads to an image."""

    files: list[Path]
    folders: list[str]
    labels: list[str] | None  # if the file says which its labels are
    columns: dict[str, list[str]]  # or else all the other columns
    rows: int  # the estimate for the whole file, of which only some rows are looked at
    is_table: bool = True  # Training can read it.
    path_column: str | None = None  # if training would not find it
    text: str = ""  # its start, if it names images in a layout that is not understood


def read_listing(file: Path, root: Path, folder_of: FolderFinder) -> Listing | None:
    """None if the file lists none of the images, or is one that dubio wrote."""
    if file.suffix.lower() == ".csv" and file.stem.lower().startswith("corrections"):
        return None
    try:
        with file.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
    except OSError:
        return None
    text = head.replace(b"\0", b"").decode(errors="replace")
    if len(head) == _HEAD_BYTES and file.suffix.lower() in TEXT_SUFFIXES and not _may_list_images(text):
        return None  # A table of pixels or features would only cost time.
    for read in (_as_table, _as_nested_json):
        with suppress(DubioError):
            if (table := read(file, root)) and _is_own(table):
                return None
            if table and (found := _from_table(table, file, folder_of)):
                return found._replace(is_table=read is _as_table)
    words = dict.fromkeys(re.findall(r"[\w./\\-]+", text))
    names = [word for word in words if has_image_suffix(word)][:_MOST_ROWS]
    folders = [folder for name in names if (folder := folder_of(name, file))]
    return Listing([file], folders, None, {}, len(folders), is_table=False, text=text) if folders else None


def _may_list_images(text: str) -> bool:
    header = re.split(r"[,;|\t]", text.partition("\n")[0].replace('"', ""))
    return bool(matching_columns(header, PATH_HEADERS)) or any(suffix in text.lower() for suffix in IMAGE_SUFFIXES)


def _is_own(table: Table) -> bool:
    return any(own <= set(map(header_key, table.columns)) for own in _OWN_COLUMNS)


def _as_table(file: Path, root: Path) -> Table | None:
    if file.suffix.lower() in PARQUET_SUFFIXES:
        return read_parquet([file], root)[0]
    if file.suffix.lower() not in TABLE_SUFFIXES:
        return None
    table = with_mturk_columns(open_table(file))
    is_nested = any(isinstance(cell, dict) for row in table.rows[:1] for cell in row)
    return None if is_nested and file.suffix.lower() == ".json" and table.answers is None else table


def _from_table(table: Table, file: Path, folder_of: FolderFinder) -> Listing | None:
    """A sample of the rows is enough to tell whether labels follow the folders."""
    rows = sorted(random.Random(0).sample(range(len(table.rows)), min(len(table.rows), _MOST_ROWS)))
    sample = replace(
        table,
        rows=[table.rows[row] for row in rows],
        void_rows=frozenset(place for place, row in enumerate(rows) if row in table.void_rows),
    )

    def folders_in(column: int, step: int = 1) -> list[str]:
        cells = sample.values(column)[::step]
        return [folder_of(cell.name if isinstance(cell, Stored) else path_text(cell), file) for cell in cells]

    usual: list[int] = []
    with suppress(DubioError):
        usual = [table.path_column()]
    for paths in dict.fromkeys([*usual, *_distinct_columns(sample)]):
        if any(folders_in(paths, 1 if paths in usual else 1 + len(rows) // _PROBED_ROWS)):
            break
    else:
        return None
    folders = folders_in(paths)
    found = [row for row, folder in enumerate(folders) if folder]
    labels = _labels(sample, paths, found)
    columns = {} if labels else _other_columns(sample, paths, found)
    count, name = len(found) * len(table.rows) // len(rows), None if paths in usual else table.columns[paths]
    return Listing([file], [folders[row] for row in found], labels, columns, count, path_column=name)


def _distinct_columns(table: Table) -> Iterator[int]:
    """Those that may hold names without an extension. A class number may also be the name of a file."""
    first = replace(table, rows=table.rows[:_PROBED_ROWS])
    for column, name in enumerate(table.columns):
        if name.strip() and len(set(first.texts(column))) == len(first.rows):
            yield column


def _labels(table: Table, paths: int, rows: list[int]) -> list[str] | None:
    """Each row's leading label, if the headers or the layout say which columns hold them."""
    with suppress(DubioError):
        found = find_label_columns(table, [paths], rows, optional=True)
        header = [table.columns[column] for column in found.columns]
        is_known = table.labels_in or table.answers or matching_columns(header, LABEL_HEADERS)
        if header and (found.form != "names" or is_known):
            votes = votes_by_row(table, found, [""] * len(table.rows), set())
            return ["|".join(max(votes[row], key=lambda vote: vote.vote_count or 0).labels) for row in rows]
    return None


def _other_columns(table: Table, paths: int, rows: list[int]) -> dict[str, list[str]]:
    cells = {name: table.values(column) for column, name in enumerate(table.columns) if column != paths and name}
    return {name: [cell_text(own[row]) for row in rows] for name, own in cells.items() if not is_image_cell(own[0])}


def _as_nested_json(file: Path, root: Path) -> Table | None:
    if file.suffix.lower() != ".json":
        return None
    try:
        content = json.loads(read_bytes(file))
        records = _from_coco(content) or list(_records_in(content, ""))
    except (ValueError, RecursionError):
        return None
    return table_of_records(file, records, range(len(records)))


def _from_coco(content: Any) -> list[dict[str, object]]:
    match content:
        case {"images": list(images), "annotations": list(annotations)}:
            with suppress(KeyError, TypeError):
                names = {each["id"]: each["name"] for each in content.get("categories", [])}
                files = {each["id"]: each["file_name"] for each in images}
                labels = defaultdict(list)
                for each in annotations:
                    labels[files[each["image_id"]]].append(names.get(each["category_id"], each["category_id"]))
                return [{"path": file, "label": max(own, key=own.count)} for file, own in labels.items()]
    return []


def _records_in(value: object, key: str) -> Iterator[dict[str, object]]:
    """A record for each image's name at any depth, with the values beside it or the key that it is listed under."""
    if not isinstance(value, dict | list):
        return
    items = list(value.items()) if isinstance(value, dict) else [(str(place), each) for place, each in enumerate(value)]
    names = {name: each for name, each in items if isinstance(each, str) and has_image_suffix(each)}
    if isinstance(value, list) and len(names) == len(value):
        yield from ({"path": name, "listed under": key} for name in value)
    elif names:
        first = next(iter(names))
        yield dict(_flat(dict(item for item in items if item[0] != first), "")) | {"path": names[first]}
    else:
        for name, each in items:
            if has_image_suffix(name):
                yield dict(_flat(each, "label")) | {"path": name}
            else:
                yield from _records_in(each, name if isinstance(value, dict) else key)


def _flat(value: object, key: str) -> Iterator[tuple[str, object]]:
    """The plain values by their innermost keys. Of a list only the first counts."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _flat(each, name)
    elif isinstance(value, list):
        yield from _flat(value[0], key) if value else ()
    else:
        yield key, value
