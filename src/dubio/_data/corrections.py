"""Labels that a person has checked, laid over those in DATA."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import pandas as pd

from dubio._console import counted, quoted, some_of
from dubio._data.checking import file_digests
from dubio._data.finding import FileFinder, path_parts, shared_tail
from dubio._data.images import ImageSource
from dubio._data.manifest import ClassFinder, Entry, Manifest
from dubio._data.paths import existing_path, is_file
from dubio._data.readers.table_sources import open_table
from dubio._data.table_files import LABEL_HEADERS, matching_columns
from dubio._data.tables import Table
from dubio._data.text import class_key, tidy
from dubio._errors import DubioError
from dubio._settings import user_path

DROPPED = "dropped by the corrections"
# It gives the digest that each name had in an earlier run. It is called only if a path leads to no image.
EarlierDigests = Callable[[], Mapping[str, str]]


def apply_corrections(
    manifest: Manifest, corrections: object, earlier: EarlierDigests = dict, named: Iterable[str] = ()
) -> dict[str, str]:
    """Returns the digest of each dropped image, by its name."""
    in_memory = isinstance(corrections, pd.DataFrame)
    source = corrections if in_memory else user_path("corrections", corrections, "a path or a DataFrame")
    table = open_table(existing_path(source) if isinstance(source, Path) else source)  # type: ignore[arg-type]
    known = ClassFinder({entry.label for entry in manifest.entries if entry.label}.union(named))
    bases = [Path(), *manifest.folders, *([table.file.parent] if table.file else [])]
    matcher = _Matcher(manifest.entries, FileFinder(bases), earlier)
    labels = _labels_by_entry(table, manifest, matcher, known)
    changed = added = 0
    for index, label in labels.items():
        entry = manifest.entries[index]
        added += bool(label) and not tidy(entry.label)
        changed += bool(label and tidy(entry.label)) and class_key(label) != class_key(entry.label)
        entry.original, entry.label, entry.checked, entry.several = tidy(entry.label), label, True, False
    sources = {entry.name: entry.source for entry in manifest.entries if entry.checked and not entry.label}
    digests = dict(zip(sources, file_digests(list(sources.values())), strict=True))
    manifest.skip(DROPPED, lambda entry: entry.checked and not entry.label)

    dropped = sum(not label for label in labels.values())
    manifest.notes += table.notes
    manifest.notes.append(
        f"Corrections: {counted(changed, 'label')} changed, {len(labels) - changed - added - dropped:,} confirmed, "
        f"{f'{added:,} added, ' if added else ''}{counted(dropped, 'image')} dropped."
    )
    for way, moves in matcher.moved.items():
        manifest.notes.append(
            f"{counted(len(moves), 'corrected image')} had moved, and went by {way}: {some_of(moves, 3)}."
        )
    if new := sorted({label for label in labels.values() if label and not known.find(label)}):
        manifest.notes.append(f"The corrections add new classes: {quoted(new)}. Check the spelling.")
    return digests


class _Matcher:
    """Finds entries by name, by the file that the name leads to, by content, or by the end of the path."""

    def __init__(self, entries: list[Entry], finder: FileFinder, earlier: EarlierDigests) -> None:
        self._entries, self._finder, self._earlier = entries, finder, functools.cache(earlier)
        self._by_name = self._indexed(entry.name for entry in entries)
        self.moved: defaultdict[str, list[str]] = defaultdict(list)

    def match(self, written: str, where: str) -> list[int]:
        if named := self._by_name.get(written) or self._by_name.get(written.strip()):
            return named
        files = self._finder.candidates(written)
        listed = [file for file in files if os.path.realpath(file) in self._by_file]
        if len(listed) == 1:
            return self._by_file[os.path.realpath(listed[0])]
        digest = self._earlier().get(written) or (next(file_digests(files)) if len(files) == 1 else "")
        if found := self._by_digest.get(digest) if digest else None:
            return self._noted("content", written, found)
        if listed:
            raise DubioError(f"{where}: {quoted([written])} could be {listed[0]} or {listed[1]}. Write its full path.")
        # Where the content is known and is not in the data, a file of the same name is another image.
        if not digest and (found := self._ending_like(written)):
            return self._noted("the end of the path", written, found)
        example = f", such as {quoted([self._entries[0].name])}" if self._entries else ""
        raise DubioError(
            f"{where}: {quoted([written])} matches no image in the data. "
            f"Write paths in --corrections as label_issues.csv has them{example}, or remove the row. "
            "If the image has been renamed, keep the corrections in the folder of the run that they are from."
        )

    def _ending_like(self, written: str) -> list[int]:
        """The entries of the one image whose name ends so, with its folder too if both have one."""
        parts = path_parts(written)
        named = {index: path_parts(self._entries[index].name) for index in self._by_last_part.get(parts[-1:], [])}
        shared = {index: shared_tail(parts, own) for index, own in named.items()}
        best = [i for i, count in shared.items() if count == max(shared.values()) >= min(2, len(parts), len(named[i]))]
        return best if len({named[index] for index in best}) == 1 else []

    def _noted(self, way: str, written: str, found: list[int]) -> list[int]:
        self.moved[way].append(f"{written} is {self._entries[found[0]].name}")
        return found

    @functools.cached_property
    def _by_file(self) -> dict[object, list[int]]:
        return self._indexed(_real_file(entry.source) for entry in self._entries)

    @functools.cached_property
    def _by_digest(self) -> dict[object, list[int]]:
        return self._indexed(file_digests([entry.source for entry in self._entries]))

    @functools.cached_property
    def _by_last_part(self) -> dict[object, list[int]]:
        return self._indexed(path_parts(entry.name)[-1:] for entry in self._entries)

    @staticmethod
    def _indexed(keys: Iterable[object]) -> dict[object, list[int]]:
        positions = defaultdict(list)
        for index, key in enumerate(keys):
            positions[key].append(index)
        return positions


def _labels_by_entry(table: Table, manifest: Manifest, matcher: _Matcher, known: ClassFinder) -> dict[int, str]:
    path_column, label_column = _columns(table)
    skipped = {name for name, _ in manifest.skipped}
    labels: dict[int, str] = {}
    for row, (written, text) in enumerate(zip(table.texts(path_column), table.texts(label_column), strict=True)):
        if written in skipped or not (written + text).strip():
            continue
        label = tidy(known.find(text) or text)
        for index in matcher.match(written, table.where(row)):
            if class_key(labels.setdefault(index, label)) != class_key(label):
                raise DubioError(
                    f"{table.where(row)}: {quoted([written])} is corrected twice, to {quoted([labels[index], label])}. "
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


def _real_file(source: ImageSource) -> str | None:
    return os.path.realpath(source) if isinstance(source, Path) and is_file(source) else None
