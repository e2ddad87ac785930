"""What DATA lists, before any image is opened."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from dubio._data.cells import cell_text
from dubio._data.images import IMAGE_SUFFIXES, ImageSource
from dubio._data.sources import as_list, column_images, in_memory_image, is_in_memory
from dubio._data.tables import read_table
from dubio._data.text import counted, fold, some_of
from dubio._errors import DubioError


@dataclass(slots=True)
class Entry:
    name: str
    source: ImageSource
    label: str
    split: str = "train"
    group: str = ""
    reviewed: bool = False
    digest: str = ""


@dataclass
class Inventory:
    """Each step of reading narrows `entries` and records what it left out."""

    origin: str
    layout: str
    folder: Path = field(default_factory=Path)
    entries: list[Entry] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    advice: str = ""  # What to try if too little is left to work with.

    def skip(self, reason: str, condition: Callable[[Entry], bool]) -> None:
        self.skipped += [(entry.name, reason) for entry in self.entries if condition(entry)]
        self.entries = [entry for entry in self.entries if not condition(entry)]

    def explanation(self) -> str:
        """Why too little is left to work with."""
        return "\n".join([self.advice, *describe_skipped(self.skipped)]).strip()


def describe_skipped(skipped: list[tuple[str, str]]) -> list[str]:
    """A line for each reason."""
    by_reason = defaultdict(list)
    for name, reason in skipped:
        by_reason[reason].append(name)
    return [f"Skipped {len(names):,} ({reason}): {some_of(names)}" for reason, names in by_reason.items()]


def table_inventory(
    source: Path | pd.DataFrame, path_column: str | None, label_column: str | None, group: str | None
) -> Inventory:
    table = read_table(source, [path_column, label_column, group])
    taken = [] if group is None else [table.named_column(group, "--group")]
    groups = table.texts(taken[0]) if taken else [""] * len(table.rows)
    paths = table.path_column(path_column)
    labels = table.label_column(label_column, [*taken, paths])
    if labels == paths:
        raise DubioError(f"'{table.columns[paths]}' cannot hold both paths and labels. {table.columns_found()}")

    layout = f"a table with paths in '{table.columns[paths]}' and labels in '{table.columns[labels]}'"
    inventory = Inventory(table.name, layout, table.file.parent if table.file else Path(), notes=list(table.notes))
    inventory.advice = (
        f"It was read as {layout} (see --path-column and --label-column). "
        f"Paths are looked up from {inventory.folder.absolute()}."
    )
    for row, (image, label) in enumerate(zip(column_images(table, paths), table.texts(labels), strict=True)):
        if "\n" in label and any(suffix in label.lower() for suffix in IMAGE_SUFFIXES):
            raise DubioError(f'{table.where(row)}: the label runs on over the next rows. Close or remove its ".')
        if image is None:
            inventory.skipped.append((table.where(row), "no path"))
        else:
            inventory.entries.append(Entry(*image, label, group=fold(groups[row])))
    return inventory


def sequence_inventory(images: object, labels: object) -> Inventory:
    items = as_list(images, "a folder, a table or a sequence of images")
    if labels is None:
        raise DubioError("A sequence of images needs `labels`, with one label for each image.")
    values = as_list(labels, "a sequence of labels")
    if len(items) != len(values):
        raise DubioError(f"There are {counted(len(items), 'image')} but {counted(len(values), 'label')}.")
    inventory = Inventory("the data", "a sequence of images with labels")
    for position, (item, value) in enumerate(zip(items, values, strict=True)):
        if isinstance(item, str | os.PathLike):
            entry = Entry(item if isinstance(item, str) else Path(item).as_posix(), Path(item), _label_text(value))
        else:
            entry = Entry(str(position), in_memory_image(item, position), _label_text(value))
        inventory.entries.append(entry)
    return inventory


def _label_text(value: object) -> str:
    if not (is_in_memory(value) or isinstance(value, list | tuple)):
        return cell_text(value)
    array = np.asarray(value)
    if array.size != 1:
        raise DubioError("Each image takes one label. For one-hot labels, pass `labels.argmax(1)`.")
    return cell_text(array.item())
