"""Writing a corrected data set, as a table or as class folders."""

import csv
import io
import json
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dubio._console import progress, quoted
from dubio._data.consensus import consensus, tag_consensus
from dubio._data.faults import UnreadableImageError
from dubio._data.images import ImageSource, Stored, open_image
from dubio._data.manifest import Entry, TableRow
from dubio._data.paths import is_file
from dubio._data.readers.table_sources import TABLE_SUFFIXES
from dubio._data.table_files import header_key
from dubio._data.tables import (
    CLEAN_LABEL,
    ORIGINAL,
    SOURCE,
    LabelSource,
    is_image_cell,
    path_text,
    without_added,
    write_csv,
)
from dubio._data.text import cell_text, class_key, folder_for_class, is_reserved
from dubio._errors import DubioError
from dubio._files import creating_folder, replacing_file, writing
from dubio._tag_sets import tags_in

_UNFIT_FOLDER = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|\.$')
_HEADER_CHARACTERS = 1_000_000
_SPLIT, _GROUP = ("split", 0), "group"


@dataclass(frozen=True)
class Cleaned:
    entry: Entry
    label: str
    original: str
    source: LabelSource
    kept: bool = True
    split: str = ""  # if the splits are drawn anew
    group: int | None = None


def check_destination(out: Path, data: Path | None) -> None:
    """Only an earlier cleaned table is replaced, and nothing is written among the images."""
    if data and out.resolve().is_relative_to(data.resolve()):
        raise DubioError(f"{out} would change {data}, which dubio only reads. Choose another --out.")
    with writing(out):
        if is_table(out) and out.exists():
            if not _was_cleaned(out):
                raise DubioError(f"{out} exists, and `dubio clean` did not write it. Choose another --out.")
        elif out.suffix.lower() in TABLE_SUFFIXES and not is_table(out):
            raise DubioError(f"A table is written as CSV. Pass --out {out.with_suffix('.csv')}.")
        elif out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise DubioError(f"{out} exists. Give --out a new folder, or a file whose name ends in .csv.")


def _was_cleaned(file: Path) -> bool:
    with file.open(encoding="utf-8", errors="replace", newline="") as text:
        try:
            header = next(csv.reader(io.StringIO(text.read(_HEADER_CHARACTERS), newline="")), [])
        except csv.Error:
            return False
    return 0 < len(without_added(header)) < len(header)


def is_table(out: Path) -> bool:
    return out.suffix.lower() == ".csv"


def write_table(rows: list[Cleaned], out: Path, *, multi_label: bool = False) -> None:
    several_splits = len({each.entry.split for each in rows}) > 1
    several_tables = len({id(each.entry.row.table) for each in rows if each.entry.row}) != 1
    votes = defaultdict(list)
    for vote in rows:
        if place := vote.entry.row:
            votes[id(place.table), place.number].append(vote)
    listed = {key: _together(own, tag_consensus if multi_label else consensus) for key, own in votes.items()}
    firsts = {id(row.table): row for each in reversed(rows) if (row := each.entry.row)}
    # A row that lists no usable image is still the user's, and stays as it is.
    lines = [
        (first._replace(number=number), listed.get((key, number)))
        for key, first in reversed(firsts.items())
        for number in range(len(first.table.rows))
    ]
    like = lines[0][0] if lines else None
    written = _tag_writer(rows) if multi_label else str
    redrawn, records = any(each.split for each in rows), []
    group = _unused(_GROUP, "", {name.casefold() for row in firsts.values() for name in row.table.columns})
    for row, each in [*lines, *((None, each) for each in rows if not each.entry.row)]:
        if each is None or each.kept:
            cells = _cells(row, like, each, out, written if multi_label else None)
            if redrawn:
                cells = _with_split(cells, row or like, (each.split or each.entry.split) if each else "")
            elif each and several_splits and several_tables:
                cells.setdefault(_SPLIT, each.entry.split)
            if each and each.group is not None:
                cells[group, 0] = str(each.group)
            records.append((cells, (written(each.original), each.source) if each else ("", "")))
    columns = list(dict.fromkeys(key for cells, _ in records for key in cells))
    headers = [name for name, _ in columns]
    headers += [_unused(name, "", set(map(str.casefold, headers))) for name in (ORIGINAL, SOURCE)]
    body = [[*(cells.get(key, "") for key in columns), *added] for cells, added in records]
    with replacing_file(out) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_csv(pd.DataFrame(body, columns=pd.Index(headers, dtype=object), dtype=object), file)


def write_folders(rows: list[Cleaned], out: Path) -> list[tuple[str, str]]:
    """Copy each image once, into the class that its rows agree on. Returns the images that cannot be read."""
    images: defaultdict[tuple[str, str], list[Cleaned]] = defaultdict(list)
    for each in filter(lambda each: each.kept, rows):
        images[each.split or each.entry.split, each.entry.name].append(each)
    spellings: dict[str, str] = {}
    labels = {key: _together(votes).label for key, votes in images.items()}
    labels = {key: spellings.setdefault(class_key(label), label) for key, label in labels.items()}
    if unfit := sorted(set(filter(_UNFIT_FOLDER.search, labels.values()))):
        raise DubioError(f"No folder can be called {quoted(unfit)}. Give --out a name that ends in .csv instead.")
    several_splits = len({split for split, _ in images}) > 1 or any(each.split for each in rows)
    taken: defaultdict[Path, set[str]] = defaultdict(set)
    faults = []
    with creating_folder(out) as root, progress("Copying images", len(images)) as advance:
        for (split, name), votes in images.items():
            folder = root / (split if several_splits else "") / folder_for_class(labels[split, name])
            folder.mkdir(parents=True, exist_ok=True)
            try:
                _copy(votes[0].entry.source, name, folder, taken[folder])
            except UnreadableImageError as error:
                faults.append((name, error.reason))
            advance(1)
    return faults


def _tag_writer(rows: list[Cleaned]) -> Callable[[str], str]:
    """It joins tags as the user's table does, unless that would not read back."""
    cells = [row.cells()[column] for each in rows if (row := each.entry.row) for column in row.label_columns[:1]]
    texts = [cell for cell in cells if isinstance(cell, str) and not cell.startswith(("[", "{"))]
    mark = next((mark for mark in "|;," if any(mark in text for text in texts)), "|")
    tags = {tag for each in rows for label in (each.label, each.original) for tag in tags_in(label)}
    if mark == "|" or any(set(tag) & {mark, ";", "|"} for tag in tags):
        return str
    return lambda label: mark.join(tags_in(label)) or label


def _together(votes: list[Cleaned], consensus: Callable[[Sequence[Entry]], str] = consensus) -> Cleaned:
    """One result for the votes of a row or an image. A tie has no label."""
    kept = [each for each in votes if each.kept]
    if len(votes) == 1 or not kept:
        return votes[0]
    label = consensus([replace(each.entry, label=each.label, checked=each.source == "checked") for each in kept])
    original = consensus([replace(each.entry, label=each.original, checked=False) for each in kept])
    source: LabelSource = "given" if class_key(label) == class_key(original) else "suggested"
    source = "checked" if any(each.source == "checked" for each in kept) else source
    return replace(kept[0], label=label, original=original, source=source if label else "")


def _cells(
    row: TableRow | None, like: TableRow | None, each: Cleaned | None, out: Path, with_tags: Callable[[str], str] | None
) -> dict[tuple[str, int], str]:
    """A row's cells by their column's name and its number among those of that name. `like` is a row of the table."""
    shape = row or like
    keys = list(_keys(shape.table.columns if shape else ["path", "label"]))
    paths, labels = (shape.path_column, shape.label_columns) if shape else (0, [1])
    form = shape.table.form if shape else "names"
    values = row.cells() if row else [""] * len(keys)
    if any(map(is_image_cell, values)) or (each and not isinstance(each.entry.source, Path)):
        raise DubioError("These images are not files, so a table cannot list them. Give --out a folder instead.")
    cells = dict(zip(keys, map(_written, values), strict=True)) | {keys[paths]: path_text(values[paths])}
    if each is None:
        return cells
    if isinstance(file := each.entry.source, Path):
        home = row.table.file.parent if row and row.table.file else None
        # A path that led from the table to its image must still do so from the new place.
        # Each split may have a folder of its own, so an image in a new split needs its whole path too.
        if row is None or each.split or (home and home / cells[keys[paths]] == file != out.parent / cells[keys[paths]]):
            cells[keys[paths]] = _relative(file, out.parent)
    named = set(map(class_key, tags_in(each.label) if with_tags else [each.label]))
    each = replace(each, label=with_tags(each.label)) if with_tags else each
    if form == "names" and labels:
        # A rejected answer is no label, but it is still the user's record.
        void = row is not None and row.number in row.table.void_rows and not each.label
        return cells if void else cells | {keys[labels[0]]: each.label}
    if form == "one-hot" and each.source != "given":
        cells |= {keys[column]: str(int(class_key(keys[column][0]) in named)) for column in labels}
    name = CLEAN_LABEL if any(header_key(name) == "label" for name, _ in keys) else "label"
    return cells | {(name, 0): each.label}


def _with_split(cells: dict[tuple[str, int], str], row: TableRow | None, split: str) -> dict[tuple[str, int], str]:
    """The table's own column of splits becomes `split`. A row without an image keeps its value there."""
    old = list(_keys(row.table.columns))[row.split_column] if row and row.split_column is not None else _SPLIT
    cells = {_SPLIT if key == old else key: cell for key, cell in cells.items()}
    return cells | {_SPLIT: split} if split else cells


def _written(value: object) -> str:
    """A cell as pandas or a JSON parser reads it back."""
    if isinstance(value, float | np.floating) and not np.isnan(value):
        return str(value)
    if isinstance(value, list | tuple | dict | np.ndarray):
        with suppress(RecursionError, TypeError, ValueError):  # JSON cannot hold every value of Python.
            return json.dumps(value, ensure_ascii=False, default=_plain)
    return cell_text(value)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else cell_text(value)


def _keys(columns: list[str]) -> Iterator[tuple[str, int]]:
    seen: Counter[str] = Counter()
    for name in columns:
        yield name, seen[name]
        seen[name] += 1


def _relative(file: Path, folder: Path) -> str:
    real = file.parent.resolve() / file.name
    try:
        return Path(os.path.relpath(real, folder.resolve())).as_posix()
    except ValueError:  # They are on different drives.
        return real.as_posix()


def _unused(stem: str, suffix: str, taken: set[str]) -> str:
    stem = "_" + stem if is_reserved(stem + suffix) else stem
    name, number = stem + suffix, 1
    while name.casefold() in taken:
        name = f"{stem}_{(number := number + 1)}{suffix}"
    taken.add(name.casefold())
    return name


def _copy(source: ImageSource, name: str, folder: Path, taken: set[str]) -> None:
    content = source.fetch(source.row) if isinstance(source, Stored) else source
    if isinstance(content, Path):
        if not is_file(content):
            raise UnreadableImageError(name, "file not found")
        shutil.copyfile(content, folder / _unused(content.stem, content.suffix, taken))
        return
    plain = Path(re.sub(r"[^\w.-]", "_", name).lstrip(".") or "image")
    if isinstance(content, bytes):
        open_image(content, 1)  # It raises if these are no image's bytes.
        (folder / _unused(plain.stem, plain.suffix or _suffix(content), taken)).write_bytes(content)
    else:
        open_image(content, 1).save(folder / _unused(plain.stem, ".png", taken))


def _suffix(content: bytes) -> str:
    try:
        return f".{Image.open(io.BytesIO(content)).format}".lower()
    except OSError:  # Only dubio's other decoders know it, and they go by the content.
        return ""
