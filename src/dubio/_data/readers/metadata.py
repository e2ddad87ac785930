"""Tables that lie in a folder of images, and may know its labels better than its subfolders do."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dubio._console import quoted
from dubio._data.finding import path_parts
from dubio._data.manifest import Manifest
from dubio._data.paths import list_folder
from dubio._data.readers.folders import split_folders
from dubio._data.readers.options import ReadOptions
from dubio._data.readers.table_sources import TABLE_SUFFIXES, open_table
from dubio._data.table_files import LABEL_HEADERS, header_key, matching_columns
from dubio._data.tables import Table, path_text
from dubio._data.text import class_key, fold
from dubio._errors import DubioError

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")
_PART = re.compile(r"(?:.*[ _-])?(?:images?|imgs?|photos?|data|part|batch|fold|shard|chunk|folder|set)[ _-]*\d*")
# A larger table is mostly one of pixels or features, and reading it would only cost time.
_MOST_BYTES = 30_000_000
_LEAST_AGREEMENT = 0.8


def metadata_tables(root: Path, options: ReadOptions) -> list[Table]:
    """The tables that Hugging Face and Roboflow keep beside the images. Each split may have its own."""
    splits = split_folders(list_folder(root)[0], options)
    tables = []
    for folder, split in {root: "train", **splits}.items():
        for file in [folder / name for name in _METADATA if (folder / name).is_file()][:1]:
            with suppress(DubioError):  # The folder is then read without it, and the advice names it.
                table = open_table(file, list(options.columns.values()))
                tables += [replace(table, split=split)] if "filename" in map(header_key, table.columns) else []
    return tables


def split_by_folder(manifest: Manifest, root: Path, options: ReadOptions) -> None:
    """One table above the split folders lists the images of them all."""
    splits = split_folders(list_folder(root)[0], options)
    for entry in manifest.entries:
        if isinstance(entry.source, Path) and entry.split == "train":
            entry.split = next((splits[folder] for folder in entry.source.parents if folder in splits), "train")


def has_classes(manifest: Manifest) -> bool:
    """Whether its folders can be classes, unlike `images_part_1` and `images_part_2`."""
    labels = {entry.label for entry in manifest.entries}
    return len(labels) > 1 and not all(_PART.fullmatch(fold(label)) for label in labels)


def compare_with_tables(manifest: Manifest, root: Path, options: ReadOptions) -> None:
    """Stop if a table lists these images and their folders are not its labels. Name it if only some differ."""
    folders = {entry.label for entry in manifest.entries}
    if len(folders) < 2 or options.mapped.intersection(map(fold, folders)):
        return
    places = [root, *split_folders(list_folder(root)[0], options)]
    for file in (file for place in places for file in list_folder(place)[1] if file.suffix.lower() in TABLE_SUFFIXES):
        listed = _listed(file, manifest)
        if 2 * len(listed) < sum(entry.split == "train" for entry in manifest.entries):
            continue
        pairs = {(class_key(folder), label) for folder, label in listed if label}
        own, others = {folder for folder, _ in pairs}, {label for _, label in pairs}
        mixed = len(pairs) > len(own)  # Some folder holds images of more than one label.
        unrelated = mixed and own.isdisjoint(others) and (len(own) == 1 or _mostly_differ(listed))
        if unrelated or not has_classes(manifest):
            first = min(folders)
            raise DubioError(
                f"{file} lists the images in {root}, whose folders {quoted(sorted(folders), 3)} do not look like its "
                f"labels. Pass that table instead, with --label-column if it asks for one. If the folders are the "
                f"classes, say so with --label-map {quoted([f'{first}={first}'])}."
            )
        if any(folder != label for folder, label in pairs):
            manifest.notes.append(f"{file} has other labels for some images. It was not read: pass it to use those.")


def _mostly_differ(listed: list[tuple[str, str]]) -> bool:
    """Whether the labels are more than other names for the folders, with a few mistakes or with finer classes."""
    counts = Counter(listed)
    in_commonest: Counter[str] = Counter()
    for (_, label), count in counts.items():
        in_commonest[label] = max(in_commonest[label], count)
    return in_commonest.total() < _LEAST_AGREEMENT * len(listed)


def _listed(file: Path, manifest: Manifest) -> list[tuple[str, str]]:
    """The folder and the table's label, if it has a column called that, of each image that the table lists."""
    try:
        if not file.is_file() or file.stat().st_size > _MOST_BYTES:
            return []
        table = open_table(file)
        paths = table.values(table.path_column())
    except DubioError:
        return []
    columns = matching_columns(table.columns, LABEL_HEADERS)
    labels = map(class_key, table.texts(columns[0])) if columns else [""] * len(paths)
    folders: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for entry in manifest.entries:
        *parents, name = path_parts(entry.name)
        for key in ((parents[-1], name), (name,), (name.rpartition(".")[0],)):
            folders[key].add(entry.label)
    keys = (path_parts(path_text(path)) for path in paths)
    found = (folders.get(key[-2:]) or folders.get(key[-1:], set()) for key in keys)
    return [(min(own), label) for own, label in zip(found, labels, strict=True) if len(own) == 1]
