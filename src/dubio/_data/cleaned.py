"""Writing a corrected data set, as a table or as class folders."""

import io
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from PIL import Image

from dubio._console import progress, quoted
from dubio._data.faults import UnreadableImageError
from dubio._data.images import ImageSource, Stored, open_image
from dubio._data.manifest import Entry, TableRow
from dubio._data.paths import is_file
from dubio._data.readers.table_sources import TABLE_SUFFIXES
from dubio._data.tables import is_image_cell, write_csv
from dubio._data.text import cell_text, class_key
from dubio._errors import DubioError
from dubio._files import creating_folder, replacing_file, writing

ORIGINAL, SOURCE = "original_label", "label_source"
_UNFIT_FOLDER = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|\.$')
_HEADER_BYTES = 100_000


@dataclass(frozen=True)
class Cleaned:
    entry: Entry
    label: str
    original: str
    source: str  # given, checked or suggested; empty if it has no label
    kept: bool = True


def check_destination(out: Path, data: Path | None) -> None:
    """Only an earlier cleaned table is replaced, and nothing is written among the images."""
    if data and out.resolve().is_relative_to(data.resolve()):
        raise DubioError(f"{out} would change {data}, which dubio only reads. Choose another --out.")
    with writing(out):
        if is_table(out) and out.exists():
            with out.open("rb") as existing:
                if f",{SOURCE}".encode() not in existing.readline(_HEADER_BYTES):
                    raise DubioError(f"{out} exists, and `dubio clean` did not write it. Choose another --out.")
        elif out.suffix.lower() in TABLE_SUFFIXES and not is_table(out):
            raise DubioError(f"A table is written as CSV. Pass --out {out.with_suffix('.csv')}.")
        elif out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise DubioError(f"{out} exists. Give --out a new folder, or a file whose name ends in .csv.")


def is_table(out: Path) -> bool:
    return out.suffix.lower() == ".csv"


def write_table(rows: list[Cleaned], out: Path) -> None:
    several_splits = len({each.entry.split for each in rows}) > 1
    several_tables = len({id(each.entry.row.table) for each in rows if each.entry.row}) != 1
    listed = {(id(row.table), row.number): each for each in rows if (row := each.entry.row)}
    firsts = {id(row.table): row for each in reversed(rows) if (row := each.entry.row)}
    # A row that lists no usable image is still the user's, and stays as it is.
    lines = [
        (first._replace(number=number), listed.get((key, number)))
        for key, first in reversed(firsts.items())
        for number in range(len(first.table.rows))
    ]
    like = lines[0][0] if lines else None
    records = []
    for row, each in [*lines, *((None, each) for each in rows if not each.entry.row)]:
        if each is None or each.kept:
            cells = _cells(row, like, each, out)
            if each and several_splits and several_tables:
                cells.setdefault(("split", 0), each.entry.split)
            records.append((cells, (each.original, each.source) if each else ("", "")))
    columns = list(dict.fromkeys(key for cells, _ in records for key in cells))
    headers = [name for name, _ in columns]
    headers += [_unused(name, "", set(map(str.casefold, headers))) for name in (ORIGINAL, SOURCE)]
    body = [[*(cells.get(key, "") for key in columns), *added] for cells, added in records]
    with replacing_file(out) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        write_csv(pd.DataFrame(body, columns=pd.Index(headers, dtype=object), dtype=object), file)


def write_folders(rows: list[Cleaned], out: Path) -> list[tuple[str, str]]:
    """Copy each image once, into the class that most of its rows give it. Returns the images that cannot be read."""
    images: defaultdict[tuple[str, str], list[Cleaned]] = defaultdict(list)
    for each in filter(lambda each: each.kept, rows):
        images[each.entry.split, each.entry.name].append(each)
    if unfit := sorted({each.label for each in rows if each.kept and _UNFIT_FOLDER.search(each.label)}):
        raise DubioError(f"No folder can be called {quoted(unfit)}. Give --out a name that ends in .csv instead.")
    several_splits = len({split for split, _ in images}) > 1
    spellings: dict[str, str] = {}
    taken: defaultdict[Path, set[str]] = defaultdict(set)
    faults = []
    with creating_folder(out) as root, progress("Copying images", len(images)) as advance:
        for (split, name), votes in images.items():
            labels = Counter(spellings.setdefault(class_key(v.label), v.label) for v in votes if v.label)
            folder = root / (split if several_splits else "") / max(labels, key=labels.__getitem__, default="")
            folder.mkdir(parents=True, exist_ok=True)
            try:
                _copy(votes[0].entry.source, name, folder, taken[folder])
            except UnreadableImageError as error:
                faults.append((name, error.reason))
            advance(1)
    return faults


def _cells(row: TableRow | None, like: TableRow | None, each: Cleaned | None, out: Path) -> dict[tuple[str, int], str]:
    """A row's cells by their column's name and its number among those of that name. `like` is a row of the table."""
    shape = row or like
    keys = list(_keys(shape.table.columns if shape else ["path", "label"]))
    paths, labels = (shape.path_column, shape.label_columns) if shape else (0, [1])
    values = row.cells() if row else [""] * len(keys)
    if any(map(is_image_cell, values)) or (each and not isinstance(each.entry.source, Path)):
        raise DubioError("These images are not files, so a table cannot list them. Give --out a folder instead.")
    cells = dict(zip(keys, map(cell_text, values), strict=True))
    if each is None:
        return cells
    if isinstance(file := each.entry.source, Path):
        home = row.table.file.parent if row and row.table.file else None
        # A path that led from the table to its image must still do so from the new place.
        if row is None or (home and home / cells[keys[paths]] == file != out.parent / cells[keys[paths]]):
            cells[keys[paths]] = _relative(file, out.parent)
    if len(labels) == 1:
        return cells | {keys[labels[0]]: each.label}
    one_hot = {keys[column]: str(int(class_key(keys[column][0]) == class_key(each.label))) for column in labels}
    return cells | one_hot | {("label", 0): each.label}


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
