"""Reading a table of paths, or of images, and their labels."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from dubio._console import quoted
from dubio._data.finding import Locator
from dubio._data.images import IMAGE_SUFFIXES, ImageSource, Stored
from dubio._data.labels import labels_in
from dubio._data.manifest import Entry, Manifest, TableRow
from dubio._data.readers.options import ReadOptions
from dubio._data.readers.sequences import in_memory_image
from dubio._data.split_names import SPLITS, split_of
from dubio._data.table_files import LABEL_HEADERS, header_key, matching_columns
from dubio._data.tables import Table, is_image_cell, path_text
from dubio._data.text import as_number, fold, tidy
from dubio._errors import DubioError

_SPLIT_HEADERS = {"split", "splits", "set", "subset", "dataset", "partition", "usage", "phase", "datasplit"}
# A yes in such a column, as fastai has, means the first split, and a no the second.
_SPLIT_FLAGS = {"train": ("train", "test"), "val": ("val", "train"), "test": ("test", "train")}
_ANSWERS = {"true": True, "yes": True, "false": False, "no": False, "": False}
_MOST_STRAY = 0.02
_MOST_SPLIT_NAMES = 20


def read_table_rows(table: Table, options: ReadOptions) -> Manifest:
    named = {"--group": options.group, "--annotator": options.annotator or table.annotators_in}
    taken = {option: table.named_column(name, option) for option, name in named.items() if name is not None}
    groups, annotators = (table.texts(taken[option]) if option in taken else [""] * len(table.rows) for option in named)
    paths = table.path_column(options.path_column)
    used = [*taken.values(), paths]
    split_column, splits = _splits(table, options.label_column, used)
    labels, label_columns, holder = _labels(table, options, paths, [*used, *split_column])

    locator = Locator(table.file, options.image_root)
    images = _images(table, paths, locator, splits if split_column else None)
    held = "paths" if not any(map(is_image_cell, table.values(paths))) else "images"
    layout = f"a table with {held} in '{table.columns[paths]}' and labels in {holder}"
    manifest = Manifest(table.name, layout, [locator.home], notes=[*table.notes, *locator.notes])
    manifest.advice = f"It was read as {layout} (see --path-column and --label-column)."
    if held == "paths":
        manifest.advice += f" Paths are looked up from {locator.home.absolute()}. --image-root names another folder."
    if split_column:
        manifest.notes.append(f"The column '{table.columns[split_column[0]]}' is the split.")
    if table.annotators_in and options.annotator is None:
        manifest.notes.append(f"The column '{table.annotators_in}' says who gave each label.")
    for row, (image, own) in enumerate(zip(images, labels, strict=True)):
        label = "|".join(own)
        if "\n" in label and any(suffix in label.lower() for suffix in IMAGE_SUFFIXES):
            raise DubioError(f'{table.where(row)}: the label runs on over the next rows. Close or remove its ".')
        if image is None:
            manifest.skipped.append((table.where(row), "no path"))
        elif splits[row] not in SPLITS:
            manifest.skipped.append((image[0], f"the split {quoted([splits[row]])} is not train, val or test"))
        else:
            entry = Entry(*image, label, splits[row], fold(groups[row]), tidy(annotators[row]), several=len(own) > 1)
            entry.row = TableRow(table, row, paths, label_columns)
            manifest.entries.append(entry)
    return manifest


def list_table_images(table: Table, options: ReadOptions) -> Manifest:
    """The same images as `read_table_rows` gives, from a table that needs no labels."""
    paths, locator = table.path_column(options.path_column), Locator(table.file, options.image_root)
    split_column, splits = _splits(table, None, [paths])
    images = _images(table, paths, locator, splits if split_column else None)
    entries = [Entry(*image, "") for image in images if image is not None]
    if not entries:
        raise DubioError(f"The column '{table.columns[paths]}' of {table.name} is empty. Check --path-column.")
    return Manifest(table.name, "a table", entries=entries, notes=[*table.notes, *locator.notes])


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


def _splits(table: Table, label_column: str | None, used: Sequence[int]) -> tuple[list[int], list[str]]:
    """The column that holds the split, if one does, and each row's split. An unknown one is left as it is written."""
    labels = matching_columns(table.columns, LABEL_HEADERS)
    if label_column is not None:
        labels = [table.named_column(label_column, "--label-column")]
    free = [i for i, name in enumerate(table.columns) if i not in (*used, *labels) and name != table.labels_in]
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
    if flagged and None not in map(_yes_or_no, texts):
        return {text: _SPLIT_FLAGS[flagged][not _yes_or_no(text)] for text in texts}
    meanings = {text: split_of(text) or tidy(text) for text in texts}
    values = set(filter(None, meanings.values()))
    known = values.intersection(SPLITS)
    if header in _SPLIT_HEADERS:
        return meanings if "train" in known or len(known) > 1 or (known and known == values) else None
    # `train` may be a vehicle and `valid` a status, so without such a header it takes train and one more split.
    return meanings if "train" in known and len(values - known) <= len(known) > 1 else None


def _labels(table: Table, options: ReadOptions, paths: int, used: list[int]) -> tuple[list[list[str]], list[int], str]:
    """Each row's labels, their columns, and words for those."""
    name = options.label_column
    if name is None and not table.label_columns(used) and len(one_hot := _one_hot(table, paths, used)) > 1:
        rows, headers = zip(*one_hot.values(), strict=True), [tidy(table.columns[column]) for column in one_hot]
        labels = [list(dict.fromkeys(itertools.compress(headers, row))) for row in rows]
        return labels, list(one_hot), f"the one-hot columns {quoted(headers)}"
    try:
        column = table.label_column(name, used)
    except DubioError:
        if options.labels_optional and name is None and not table.label_columns(used):
            return [[] for _ in table.rows], [], "no column"
        raise
    if column == paths:
        raise DubioError(f"'{table.columns[paths]}' cannot hold both paths and labels. {table.columns_found()}")
    return list(map(labels_in, table.values(column))), [column], f"'{table.columns[column]}'"


def _one_hot(table: Table, paths: int, used: list[int]) -> dict[int, list[bool]]:
    """The columns of 0 and 1. A stray cell must not make its class vanish."""
    found, strays = {}, []
    listed = [is_image_cell(value) or bool(path_text(value).strip()) for value in table.values(paths)]
    for column, header in enumerate(table.columns):
        if column not in used and header.strip() and any(texts := table.texts(column)):
            marks = {text: _yes_or_no(text) for text in set(texts)}
            odd = [row for row, text in enumerate(texts) if marks[text] is None and listed[row]]
            if len(odd) <= 1 + _MOST_STRAY * len(texts) and 2 * len(odd) < len(texts):
                found[column] = [bool(marks[text]) for text in texts]
                strays += [f"{table.where(row)}: {quoted([texts[row]])} in '{header}'" for row in odd[:1]]
    if len(found) > 1 and strays:
        raise DubioError(f"{strays[0]} is neither 0 nor 1. Mend it, or name the column of labels with --label-column.")
    return found


def _yes_or_no(text: str) -> bool | None:
    number = as_number(text)
    return _ANSWERS.get(fold(text)) if number is None else bool(number) if number in (0, 1) else None
