"""The tables that give the labels of a folder of images which has no class folders."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dubio._data.manifest import Manifest
from dubio._data.readers.folders import is_part, split_folders
from dubio._data.readers.options import ReadOptions
from dubio._data.readers.table_sources import open_table
from dubio._data.table_files import header_key
from dubio._data.tables import Table
from dubio._errors import DubioError

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")


def metadata_tables(root: Path, options: ReadOptions) -> list[Table]:
    """The tables that Hugging Face and Roboflow keep beside the images. Each split may have its own."""
    splits = split_folders(root, options)
    tables = []
    for folder, split in {root: "train", **splits}.items():
        for file in [folder / name for name in _METADATA if (folder / name).is_file()][:1]:
            with suppress(DubioError):  # The folder is then read without it, and the advice names it.
                table = open_table(file, options.named)
                tables += [replace(table, split=split)] if "filename" in map(header_key, table.columns) else []
    return tables


def split_by_folder(manifest: Manifest, root: Path, options: ReadOptions) -> None:
    """One table above the split folders lists the images of them all."""
    splits = split_folders(root, options)
    for entry in manifest.entries:
        if isinstance(entry.source, Path) and entry.split == "train":
            entry.split = next((splits[folder] for folder in entry.source.parents if folder in splits), "train")


def has_classes(manifest: Manifest) -> bool:
    """Whether its folders can be classes, unlike `images_part_1` and `images_part_2`."""
    labels = {entry.label for entry in manifest.entries}
    return len(labels) > 1 and not all(map(is_part, labels))
