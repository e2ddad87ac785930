"""Labels that a person has checked, laid over those in DATA."""

import functools
import os
from collections import defaultdict
from pathlib import Path

import pandas as pd

from dubio._console import counted, quoted
from dubio._data.manifest import Entry, Manifest
from dubio._data.paths import FileFinder, existing_path
from dubio._data.table_files import LABEL_HEADERS, matching_columns
from dubio._data.tables import Table, read_table
from dubio._data.text import fold, tidy
from dubio._errors import DubioError

DROPPED = "dropped by the corrections"


def apply_corrections(manifest: Manifest, corrections: str | os.PathLike[str] | pd.DataFrame) -> None:
    source = corrections if isinstance(corrections, pd.DataFrame) else existing_path(corrections)
    table = read_table(source, may_be_empty=True)
    labels = _labels_by_entry(table, manifest)
    known = {fold(entry.label) for entry in manifest.entries}
    changed = 0
    for index, label in labels.items():
        entry = manifest.entries[index]
        changed += bool(label) and fold(label) != fold(entry.label)
        entry.original, entry.label, entry.checked = tidy(entry.label), label, True
    manifest.skip(DROPPED, lambda entry: entry.checked and not entry.label)

    dropped = sum(not label for label in labels.values())
    manifest.notes += table.notes
    manifest.notes.append(
        f"Corrections: {counted(changed, 'label')} changed, {len(labels) - changed - dropped:,} confirmed, "
        f"{counted(dropped, 'image')} dropped."
    )
    if new := sorted({label for label in labels.values() if label and fold(label) not in known}):
        manifest.notes.append(f"The corrections add new classes: {quoted(new)}. Check the spelling.")


def _labels_by_entry(table: Table, manifest: Manifest) -> dict[int, str]:
    path_column, label_column = _columns(table)
    bases = [Path(), manifest.folder, *([table.file.parent] if table.file else [])]
    matcher = _Matcher(manifest.entries, FileFinder(bases))
    skipped = {name for name, _ in manifest.skipped}
    labels: dict[int, str] = {}
    for row, (written, label) in enumerate(zip(table.texts(path_column), table.texts(label_column), strict=True)):
        if written in skipped or not (written + label).strip():
            continue
        for index in matcher.match(written, table.where(row)):
            if fold(labels.setdefault(index, tidy(label))) != fold(label):
                raise DubioError(
                    f"{table.where(row)}: '{written}' is corrected twice, to {quoted([labels[index], label])}. "
                    "Keep one of the rows."
                )
    return labels


def _columns(table: Table) -> tuple[int, int]:
    paths = table.path_column(cure="In a --corrections file, call it 'path'.")
    labels = [1 - paths] if table.columns == ["1", "2"] else matching_columns(table.columns, LABEL_HEADERS)
    if len(labels) != 1:
        raise DubioError(
            f"{table.name} (--corrections) needs one column called 'label'. {table.columns_found()} "
            "Keep only the rows you have checked, and put the right class in a 'label' column: rename 'suggested' "
            "if you start from label_issues.csv. An empty label drops the image."
        )
    return paths, labels[0]


class _Matcher:
    """Finds entries by name or, failing that, by the file that the name leads to."""

    def __init__(self, entries: list[Entry], finder: FileFinder) -> None:
        self._entries = entries
        self._finder = finder
        self._by_name = defaultdict(list)
        for index, entry in enumerate(entries):
            self._by_name[entry.name].append(index)

    def match(self, written: str, where: str) -> list[int]:
        if named := self._by_name.get(written) or self._by_name.get(written.strip()):
            return named
        files = [file for file in self._finder.candidates(written) if os.path.realpath(file) in self._by_file]
        if len(files) > 1:
            raise DubioError(f"{where}: '{written}' could be {files[0]} or {files[1]}. Write its full path.")
        if not files:
            example = f", such as '{self._entries[0].name}'" if self._entries else ""
            raise DubioError(
                f"{where}: {quoted([written])} matches no image in the data. "
                f"Write paths in --corrections as label_issues.csv has them{example}, or remove the row."
            )
        return self._by_file[os.path.realpath(files[0])]

    @functools.cached_property
    def _by_file(self) -> dict[str, list[int]]:
        by_file = defaultdict(list)
        for index, entry in enumerate(self._entries):
            if isinstance(entry.source, Path) and os.path.isfile(entry.source):  # noqa: PTH113 (never raises)
                by_file[os.path.realpath(entry.source)].append(index)
        return by_file
