"""Reading a table of paths, or of images, and their labels."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dubio._data.finding import Locator
from dubio._data.images import ImageSource, Stored
from dubio._data.manifest import Entry, Manifest, TableRow
from dubio._data.readers.label_columns import LabelColumns, find_label_columns, named_label_columns, whole_number
from dubio._data.readers.mturk import with_mturk_columns
from dubio._data.readers.options import ReadOptions
from dubio._data.readers.sequences import in_memory_image
from dubio._data.readers.votes import votes_by_row
from dubio._data.split_names import SPLITS, split_of, unknown_split
from dubio._data.table_files import LABEL_HEADERS, header_key, matching_columns
from dubio._data.tables import Table, is_image_cell, path_text
from dubio._data.text import cell_text, fold, tidy
from dubio._errors import DubioError

_SPLIT_HEADERS = {"split", "splits", "set", "subset", "dataset", "partition", "usage", "phase", "datasplit"}
# A yes in such a column, as fastai has, means the first split, and a no the second.
_SPLIT_FLAGS = {"train": ("train", "test"), "val": ("val", "train"), "test": ("test", "train")}
_MOST_SPLIT_NAMES = 20
_NO_FILE = Path(os.devnull, "no path")  # Nothing can lie inside a device.


def read_table_rows(table: Table, options: ReadOptions) -> Manifest:
    table = with_mturk_columns(table)
    default = options.default_annotator if options.default_annotator in table.columns else None
    named = {
        "--group": _group_column(table, options),
        "--annotator": options.annotator or table.annotators_in or default,
    }
    taken = {option: table.named_column(name, option) for option, name in named.items() if name is not None}
    groups, annotators = (table.texts(taken[option]) if option in taken else [""] * len(table.rows) for option in named)
    paths = table.path_column(options.path_column)
    used = [*taken.values(), paths]
    given = None if options.label_column is None else named_label_columns(table, options.label_column)
    split_column, splits = _splits(table, given, used)
    listed = [row for row, value in enumerate(table.values(paths)) if is_image_cell(value) or path_text(value).strip()]
    found = given or find_label_columns(
        table, [*used, *split_column], listed, optional=options.labels_optional, tags=options.multi_label
    )
    if paths in found.columns:
        raise DubioError(f"'{table.columns[paths]}' cannot hold both paths and labels. {table.columns_found()}")
    if options.annotator is not None and found.form in ("counts", "raters"):
        raise DubioError(f"{table.name} has {found.describe(table)}, so no row is one person's. Leave out --annotator.")
    table, votes = replace(table, form=found.form), votes_by_row(table, found, annotators, set(listed))

    locator = Locator(table.file, options.image_root)
    images = _images(table, paths, locator, splits if split_column else None)
    held = "paths" if not any(map(is_image_cell, table.values(paths))) else "images"
    layout = f"a table with {held} in '{table.columns[paths]}' and labels in {found.describe(table)}"
    manifest = Manifest(table.name, layout, [locator.home], notes=[*table.notes, *locator.notes])
    manifest.advice = f"It was read as {layout} (see --path-column and --label-column)."
    if held == "paths":
        manifest.advice += f" Paths are looked up from {locator.home.absolute()}. --image-root names another folder."
    if split_column:
        manifest.notes.append(f"The column '{table.columns[split_column[0]]}' is the split.")
    if table.annotators_in and options.annotator is None:
        manifest.notes.append(f"The column '{table.annotators_in}' says who gave each label.")
    # For tags, `checked` does not say which of a row's tags a person has looked at.
    one_label = found.form == "names" and found.columns and not options.multi_label
    checks = table.checks_by_clean(found.columns[0]) if one_label else {}
    for row, (image, own) in enumerate(zip(images, votes, strict=True)):
        name, source = image or (table.where(row), _NO_FILE)
        place = TableRow(table, row, paths, found.columns, split_column[0] if split_column else None)
        entries = [vote.entry(name, source, splits[row], fold(groups[row])) for vote in own]
        for entry in entries:
            entry.row = place
            if row in checks and tidy(entry.label):
                entry.checked, entry.original = True, tidy(checks[row])
        if image is None:
            manifest.skipped.append((name, "no path"))
            manifest.unread += entries if any(cell_text(cell).strip() for cell in place.cells()) else []
        elif splits[row] not in SPLITS:
            manifest.skipped.append((name, unknown_split(splits[row])))
            manifest.unread += entries
        else:
            manifest.entries += entries
    return manifest


def list_table_images(table: Table, options: ReadOptions) -> Manifest:
    """The same images as `read_table_rows` gives, from a table that needs no labels."""
    table = with_mturk_columns(table)
    paths, locator = table.path_column(options.path_column), Locator(table.file, options.image_root)
    split_column, splits = _splits(table, None, [paths])
    images = _images(table, paths, locator, splits if split_column else None)
    group = _group_column(table, options)
    groups = table.texts(table.named_column(group, "--group")) if group else [""] * len(images)
    entries = [Entry(*image, "", group=fold(own)) for image, own in zip(images, groups, strict=True) if image]
    if not entries:
        raise DubioError(f"The column '{table.columns[paths]}' of {table.name} is empty. Check --path-column.")
    return Manifest(table.name, "a table", entries=entries, notes=[*table.notes, *locator.notes])


def _group_column(table: Table, options: ReadOptions) -> str | None:
    if options.group is not None or options.default_group is None:
        return options.group
    return next((name for name in table.columns if header_key(name) == header_key(options.default_group)), None)


def _images(
    table: Table, column: int, locator: Locator, splits: list[str] | None
) -> list[tuple[str, ImageSource] | None]:
    """A name and a source for each row, or None where the cell is empty."""
    images: list[tuple[str, ImageSource] | None] = [None] * len(table.rows)
    written: defaultdict[str | None, dict[int, str]] = defaultdict(dict)
    for row, value in enumerate(table.values(column)):
        if isinstance(value, Stored):
            images[row] = value.name, value
        elif is_image_cell(value):
            images[row] = str(row), in_memory_image(value, row)
        elif (text := path_text(value)).strip():
            written[splits[row] if splits else None][row] = text
    for split, texts in written.items():  # Each split may have a folder of its own, and use the same names in it.
        for (row, text), file in zip(texts.items(), locator.find(list(texts.values()), split), strict=True):
            images[row] = text, file
    return images


def _splits(table: Table, given: LabelColumns | None, used: Sequence[int]) -> tuple[list[int], list[str]]:
    """The column that holds the split, if one does, and each row's split. An unknown one is left as it is written."""
    labels = given.columns if given else matching_columns(table.columns, LABEL_HEADERS)
    known = (table.labels_in, *(table.answers if table.answers and len(table.answers) == 1 else ()))
    free = [i for i, name in enumerate(table.columns) if i not in (*used, *labels) and name not in known]
    for column in sorted(free, key=lambda i: header_key(table.columns[i]) not in _SPLIT_HEADERS):
        if meanings := _as_splits(header_key(table.columns[column]), table, column):
            return [column], [meanings[text] or table.split for text in table.texts(column)]
    return [], [table.split] * len(table.rows)


def _as_splits(header: str, table: Table, column: int) -> dict[str, str] | None:
    if any(map(is_image_cell, table.values(column)[:1])):
        return None
    if len(texts := set(table.texts(column))) > _MOST_SPLIT_NAMES:
        return None
    flagged = split_of(header.removeprefix("is").removesuffix("image")) if header.startswith("is") else None
    if flagged and set(map(whole_number, texts)) <= {0, 1}:
        return {text: _SPLIT_FLAGS[flagged][not whole_number(text)] for text in texts}
    meanings = {text: split_of(text) or tidy(text) for text in texts}
    values = set(filter(None, meanings.values()))
    known = values.intersection(SPLITS)
    if header in _SPLIT_HEADERS:
        return meanings if "train" in known or len(known) > 1 or (known and known == values) else None
    # `train` may be a vehicle and `valid` a status, so without such a header it takes train and one more split.
    return meanings if "train" in known and len(values - known) <= len(known) > 1 else None
