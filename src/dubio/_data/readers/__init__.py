"""Choosing the reader for a source. Readers list images, and leave checking them to a later step."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dubio._console import note, quoted
from dubio._data.images import ImageSource, has_image_suffix, looks_like_image
from dubio._data.labels import clear_minus_one
from dubio._data.manifest import Manifest
from dubio._data.paths import existing_path, exists, expanded, files_under, is_folder, is_path
from dubio._data.readers.arrow import ArrowTable
from dubio._data.readers.folders import add_unread, read_folder
from dubio._data.readers.joining import join_sources, join_splits
from dubio._data.readers.metadata import has_classes, metadata_tables, split_by_folder
from dubio._data.readers.options import ReadOptions
from dubio._data.readers.other_labels import compare_with_files
from dubio._data.readers.sequences import (
    as_list,
    in_memory_image,
    is_in_memory,
    is_one_image,
    is_pair,
    is_torch_dataset,
    read_sequence,
    read_torch_dataset,
)
from dubio._data.readers.table_sources import TABLE_SUFFIXES, is_table_in_memory, open_tables
from dubio._data.readers.tables import list_table_images, read_table_rows
from dubio._data.split_names import SPLITS, unknown_split
from dubio._data.splits import describe_known_groups
from dubio._data.tables import Table, with_rows
from dubio._data.unlabelled import UNLABELLED, random_key
from dubio._errors import DubioError
from dubio._settings import user_path

_Images = list[tuple[str, ImageSource]]


def read_manifest(data: object, labels: object, options: ReadOptions) -> Manifest:
    """Read one source of labelled images, or a list of them."""
    if labels is not None and (is_path(data) or is_table_in_memory(data)):
        raise DubioError("A folder or table brings its own labels. Leave out `labels`, or use --label-column.")
    several = labels is None and isinstance(data, list | tuple) and len(data) > 0 and all(map(is_source, data))
    sources = [_opened(each) for each in (data if several else [data])]  # type: ignore[attr-defined]
    parts, from_tables = zip(*(_read_source(source, labels, options) for source in sources), strict=True)
    if not any(from_tables):
        options.refuse_for(parts[0].origin)
    manifest = parts[0]
    if len(parts) > 1:
        manifest = join_sources(list(parts), [each.as_posix() if isinstance(each, Path) else "" for each in sources])
    elif from_tables[0] and len({entry.split for entry in manifest.entries}) == 1:  # The caller has chosen this split.
        for entry in manifest.entries:
            entry.split = "train"
    if not options.multi_label:
        clear_minus_one(manifest, options.mapped)
    return manifest


def list_images(
    inputs: object,
    *,
    path_column: str | None = None,
    image_root: str | os.PathLike[str] | None = None,
    one_of_each: str | None = None,
    known_groups: frozenset[str] = frozenset(),
) -> tuple[list[str], list[ImageSource]]:
    """The name for each image's `path` cell, and its source. Among several inputs, a missing file is listed too.

    If a table has the column `one_of_each`, one random image stands for those with the same value in it, unless
    that is one of the `known_groups`.
    """
    root = image_folder(image_root)
    options = ReadOptions(path_column, image_root=root, default_group=one_of_each, known_groups=known_groups)
    single = is_path(inputs) or is_source(inputs) or (is_in_memory(inputs) and is_one_image(inputs))
    found: _Images = []
    for item in [inputs] if single else as_list(inputs, "`images` to be paths, a table, a data set or images"):
        item = item[0] if is_pair(item) else item
        if is_path(item) and not (single or _is_table_file(item) or exists(expanded(item))):
            found.append((os.fspath(item), expanded(item)))
        elif is_path(item) or is_source(item):
            found += _list_source(_opened(item), options)
        else:
            found.append((str(len(found)), in_memory_image(item, len(found))))
    if not found:
        raise DubioError("No images were given. Pass image files, a folder or a table of paths.")
    if not single and len(found) == 3 and getattr(inputs, "ndim", 0) == 3:
        note("An array of shape [3, height, width] is three grey images. If it is one, put its channels last.")
    return [name for name, _ in found], [source for _, source in found]


def image_folder(image_root: object) -> Path | None:
    if image_root is None:
        return None
    if not (folder := existing_path(user_path("image_root", image_root))).is_dir():
        raise DubioError(f"--image-root must be a folder, and {folder} is a file.")
    return folder


def is_source(value: object) -> bool:
    """Whether it holds many images. A path that is no image's is taken to, so that a misspelt folder is named."""
    if is_path(value):
        path = expanded(value)
        return _is_table_file(path) or is_folder(path) or not (path.suffix or exists(path))
    return is_table_in_memory(value) or is_torch_dataset(value)


def _is_table_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in TABLE_SUFFIXES


def _opened(source: object) -> object:
    return existing_path(source) if is_path(source) else source


def _read_source(source: object, labels: object, options: ReadOptions) -> tuple[Manifest, bool]:
    """The manifest, and whether it comes from tables."""
    if isinstance(source, Path) and not source.is_dir() and has_image_suffix(source.name):
        raise DubioError(f"{source} is one image. Pass a folder of class folders, or a table of paths and labels.")
    if tables := open_tables(source, options.named):
        return _read_tables(tables, source, options), True
    if not isinstance(source, Path):
        return read_sequence(source, labels, labels_optional=options.labels_optional, tags=options.multi_label), False
    manifest = read_folder(source, options)
    tables = metadata_tables(source, options) if options.named or not has_classes(manifest) else []
    if tables:
        manifest = _read_tables(tables, source, options)
        split_by_folder(manifest, source, options)
        manifest.notes.append(f"The labels are those in {', '.join(table.name for table in tables)}.")
    files = list(files_under(source, strict=False))
    add_unread(manifest, source, files, options)
    if not tables:
        compare_with_files(manifest, source, files, options)
    return manifest, bool(tables)


def _read_tables(tables: list[Table], source: object, options: ReadOptions) -> Manifest:
    """A test split may be empty or come without labels, which must not keep the others from being read."""
    first, *rest = sorted(tables, key=lambda table: (table.split != "train", table.split not in SPLITS))
    if first.split not in SPLITS:
        raise DubioError(
            f"None of the splits {quoted(table.split for table in tables)} is train, val or test. "
            "Pass the files, or the data set, of one of them."
        )
    parts = [read_table_rows(with_rows(first), options)]
    for table in rest:
        if table.split not in SPLITS:
            parts.append(_left_out(table, options, unknown_split(table.split)))
        elif table.rows and set(table.columns) >= set(first.columns):
            parts.append(read_table_rows(table, options))
        else:
            try:
                parts.append(read_table_rows(with_rows(table), options))
            except DubioError as error:
                parts[0].notes.append(f"Left out {table.name}. {error}")
                parts.append(_left_out(table, options, UNLABELLED))
    origin = str(source) if isinstance(source, Path) else "the data set" if rest else first.name
    manifest = join_splits(parts, origin)
    manifest.class_lists += [names for table in tables if isinstance(table, ArrowTable) for names in table.class_lists]
    return manifest


def _left_out(table: Table, options: ReadOptions, reason: str) -> Manifest:
    """A manifest that only records the table's images, with their labels if it has any."""
    for read in (read_table_rows, list_table_images):
        with suppress(DubioError):
            part = read(replace(with_rows(table), split="train"), options)
            unread = [replace(entry, split=table.split) for entry in (*part.entries, *part.unread)]
            skipped = [(name, reason) for name in dict.fromkeys(entry.name for entry in unread)]
            return Manifest(table.name, part.layout, skipped=skipped, unread=unread)
    unlisted = [f"Cannot tell which images {table.name} lists, so they are left out."] if table.rows else []
    return Manifest(table.name, "a table", notes=unlisted)


def _list_source(source: object, options: ReadOptions) -> _Images:
    if isinstance(source, Path) and not is_source(source):
        return [(source.as_posix(), source)]
    if tables := open_tables(source, options.named):
        filled = [table for table in tables if table.rows] or [with_rows(tables[0])]
        manifest = join_splits([list_table_images(table, options) for table in filled], "")
    elif isinstance(source, Path):
        if not (files := list(filter(looks_like_image, files_under(source)))):
            raise DubioError(f"There are no images in {source} or its subfolders. Check the path.")
        return [(file.as_posix(), file) for file in files]
    else:
        manifest = read_torch_dataset(source, labelled=False)
    for text in manifest.notes:
        note(text)
    new = [entry for entry in manifest.entries if entry.group not in options.known_groups]
    if known := len(manifest.entries) - len(new):
        cause = describe_known_groups(known, options.default_group)
        if not new:
            raise DubioError(cause)
        note(cause)
    grouped = sorted((entry for entry in new if entry.group), key=lambda entry: random_key(entry.name))
    chosen = {entry.group: entry for entry in grouped}
    if len(chosen) < len(grouped):
        note(f"Each '{options.default_group}' counts once, so {len(chosen):,} of {len(grouped):,} images are used.")
    return [(entry.name, entry.source) for entry in new if chosen.get(entry.group, entry) is entry]
