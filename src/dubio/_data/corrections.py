"""Labels that a person has checked, laid over those in DATA."""

import functools
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from dubio._console import counted, quoted, some_of
from dubio._data.checking import file_digests
from dubio._data.consensus import consensus
from dubio._data.finding import FileFinder, TakenFiles, Uploads, is_upload, path_parts, shared_tail, spelled
from dubio._data.images import ImageSource
from dubio._data.manifest import ClassFinder, Entry, Manifest
from dubio._data.own_files import refuse_as_corrections
from dubio._data.paths import existing_path, is_file
from dubio._data.readers.label_columns import LabelColumns, find_label_columns
from dubio._data.readers.mturk import with_mturk_columns
from dubio._data.readers.table_sources import open_table
from dubio._data.readers.votes import votes_by_row
from dubio._data.table_files import LABEL_HEADERS, header_key, matching_columns
from dubio._data.tables import Table, path_text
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
    refuse_as_corrections(table)
    known = ClassFinder({entry.label for entry in manifest.entries if entry.label}.union(named))
    bases = [Path(), *manifest.folders, *([table.file.parent] if table.file else [])]
    matcher = _Matcher(manifest.entries, FileFinder(bases), earlier)
    labels = _labels_by_entry(with_mturk_columns(table), manifest, matcher, known)
    outcomes: Counter[str] = Counter()
    for index, label in labels.items():
        entry = manifest.entries[index]
        if label:
            outcome = "confirmed" if class_key(label) == class_key(entry.label) else "changed"
            outcomes[outcome if tidy(entry.label) else "added"] += entry.vote_count or 1
        if not entry.checked:  # A check that is replaced does not become a vote.
            entry.original = tidy(entry.label)
        entry.label, entry.checked, entry.several = label, True, False
    emptied = {id(entry): entry for index, entry in enumerate(manifest.entries) if labels.get(index) == ""}
    sources = {entry.name: entry.source for entry in emptied.values()}
    digests = dict(zip(sources, file_digests(list(sources.values())), strict=True))
    manifest.skip(DROPPED, lambda entry: id(entry) in emptied)

    added = f"{outcomes['added']:,} added, " if outcomes["added"] else ""
    manifest.notes += table.notes
    manifest.notes.append(
        f"Corrections: {counted(outcomes['changed'], 'label')} changed, {outcomes['confirmed']:,} confirmed, "
        f"{added}{counted(len(sources), 'image')} dropped."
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
        self._uploads = Uploads(entry.source for entry in entries if isinstance(entry.source, Path))
        self._taken = TakenFiles("Write each path as label_issues.csv has it.")

    def match(self, written: str, where: str) -> list[int]:
        if named := self._by_name.get(written) or self._by_name.get(written.strip()):
            return named
        files = self._uploads.candidates(written) or self._finder.candidates(written)
        listed = [file for file in files if os.path.realpath(file) in self._by_file]
        if len(listed) == 1:
            if is_upload(written):
                self._taken.add(written, listed[0])
            return self._by_file[os.path.realpath(listed[0])]
        digest = self._earlier().get(written) or (next(file_digests(files)) if len(files) == 1 else "")
        if found := self._by_digest.get(digest) if digest else None:
            return self._noted("content", written, found)
        if listed:
            raise DubioError(f"{where}: {quoted([written])} could be {listed[0]} or {listed[1]}. Write its full path.")
        # Where the content is known and is not in the data, a file of the same name is another image.
        if not digest and (found := self._ending_like(spelled(written))):
            self._taken.add(written, Path(self._entries[found[0]].name))
            return self._noted("the end of the path", written, found)
        example = f", such as {quoted([self._entries[0].name])}" if self._entries else ""
        raise DubioError(
            f"{where}: {quoted([written])} matches no image in the data. "
            f"Write paths in --corrections as label_issues.csv has them{example}, or remove the row. "
            "If the image has been renamed, keep the corrections in the folder of the run that they are from. "
            "If it is a photo that the data does not list, pass its folder as --unlabelled."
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
    """An empty label drops the image. In a table of votes it is no vote, and a tie changes nothing."""
    paths = table.path_column(cure="In a --corrections file, call it 'path'.")
    found, names = _label_columns(table, paths), list(map(path_text, table.values(paths)))
    voted = table.annotators_in is not None or table.answers is not None or found.form != "names"
    people = table.texts(table.columns.index(table.annotators_in)) if table.annotators_in else [""] * len(names)
    skipped = {name for name, _ in manifest.skipped}
    rows: defaultdict[int, list[Entry]] = defaultdict(list)
    for row, votes in enumerate(votes_by_row(table, found, people, set(range(len(names))))):
        written, where = names[row], table.where(row)
        if written in skipped or not (any(vote.labels for vote in votes) or (written.strip() and not voted)):
            continue
        for vote, index in itertools.product(votes, matcher.match(written, where)):
            if len(vote.labels) > 1:
                raise DubioError(f"{where}: {quoted([written])} has the labels {quoted(vote.labels)}. Keep one.")
            text = "".join(vote.labels)
            label, earlier = tidy(known.find(text) or text), rows[index]
            if earlier and not voted and class_key(earlier[0].label) != class_key(label):
                raise DubioError(
                    f"{where}: {quoted([written])} is corrected twice, to {quoted([earlier[0].label, label])}. "
                    "Keep one of the rows."
                )
            earlier.append(replace(vote.entry(written, Path()), label=label))
    labels = {index: consensus(own) for index, own in rows.items()}
    if not voted:
        return labels
    if tied := dict.fromkeys(rows[index][0].name for index, label in labels.items() if not label):
        manifest.notes.append(f"{counted(len(tied), 'image')} had tied answers, and no correction: {some_of(tied, 3)}.")
    return {index: label for index, label in labels.items() if label}


def _label_columns(table: Table, paths: int) -> LabelColumns:
    if table.answers is not None:
        answers = table.label_columns([paths])
        if len(answers) == 1 or len(table.void_rows) == len(table.rows):
            return LabelColumns("names", answers[:1])
        raise DubioError(
            f"Cannot tell which column of {table.name} (--corrections) holds the answers. {table.columns_found()} "
            "Keep only the paths and the answers of the answered tasks, in columns called 'path' and 'label'."
        )
    labels = [1 - paths] if table.columns == ["1", "2"] else matching_columns(table.columns, LABEL_HEADERS)
    message = (
        f"{table.name} (--corrections) needs one column called 'label'. {table.columns_found()} "
        "Keep only the rows you have checked, and put the right class in a 'label' column: rename 'suggested' "
        "if you start from label_issues.csv. An empty label drops the image."
    )
    if not labels:
        raise DubioError(message)
    # Beside `given`, the corrections of two classes would look one-hot.
    if len(labels) == 1 and header_key(table.columns[labels[0]]) == "label":
        return LabelColumns("names", labels)
    try:
        return find_label_columns(table, [paths], range(len(table.rows)), optional=False)
    except DubioError as error:  # Its cures are options that only DATA has.
        raise DubioError(f"{message} Remove the other columns.") from error


def _real_file(source: ImageSource) -> str | None:
    return os.path.realpath(source) if isinstance(source, Path) and is_file(source) else None
