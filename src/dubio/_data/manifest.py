"""The manifest that every reader gives: the images and labels that DATA lists, and the classes in them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dubio._console import counted, quoted, some_of
from dubio._data.faults import describe_faults
from dubio._data.glance import UNSEEN, Glance
from dubio._data.images import ImageSource
from dubio._data.tables import Table
from dubio._data.text import as_number, class_key, fold, natural_key, tidy
from dubio._errors import DubioError
from dubio._settings import MAX_CLASSES

LOOSE = "not in a class folder"


class TableRow(NamedTuple):
    """Where a table lists an image."""

    table: Table
    number: int
    path_column: int
    label_columns: list[int]  # There are several if they are one-hot.

    def cells(self) -> list[object]:
        cells, width = list(self.table.rows[self.number]), len(self.table.columns)
        return cells[:width] + [""] * (width - len(cells))


@dataclass(slots=True)
class Entry:
    name: str
    source: ImageSource
    label: str
    split: str = "train"
    group: str = ""
    annotator: str = ""
    vote_count: int | None = None  # How many people gave this label, if the table counts them and does not name them.
    several: bool = False  # The source gave more than one label, and `label` joins them.
    row: TableRow | None = None
    left_out: bool = False  # --label-map has taken its label away.
    checked: bool = False
    original: str | None = None  # The label before a correction replaced it.
    digest: str = ""
    pixel_digest: str = ""
    glance: Glance = UNSEEN


@dataclass
class Manifest:
    """Each step of reading narrows `entries` and records what it left out."""

    origin: str
    layout: str
    folders: list[Path] = field(default_factory=list)  # Its relative paths start from these.
    entries: list[Entry] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    unread: list[Entry] = field(default_factory=list)  # Images that a reader found and left out of `entries`.
    notes: list[str] = field(default_factory=list)
    advice: str = ""  # What to try if too little is left to work with.

    def skip(self, reason: str, condition: Callable[[Entry], bool]) -> None:
        self.skipped += [(entry.name, reason) for entry in self.entries if condition(entry)]
        self.entries = [entry for entry in self.entries if not condition(entry)]

    def explanation(self) -> str:
        """Why too little is left to work with."""
        return "\n".join([self.advice, *describe_faults(self.skipped)]).strip()


class ClassFinder:
    """Finds the known class that a label means, though a spreadsheet has turned `007` into `7`, or `2` into `2.0`."""

    def __init__(self, classes: Iterable[str]) -> None:
        self._by_key: defaultdict[object, dict[object, str]] = defaultdict(dict)
        for name in classes:
            self._by_key[fold, fold(name)][fold(name)] = name
            self._by_key[class_key, class_key(name)][class_key(name)] = name
            if (number := as_number(name)) is not None:
                self._by_key[as_number, number][class_key(name)] = name

    def find(self, label: str) -> str | None:
        for key in (fold, class_key, as_number):
            if len(found := self._by_key.get((key, key(label)), {})) == 1:
                return next(iter(found.values()))
        return None


def unify_spellings(manifest: Manifest) -> None:
    """Give each class one spelling: the commonest in the training labels as they came."""
    uses = Counter((entry.label, entry.split == "train" and not entry.checked) for entry in manifest.entries)
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    for label, _ in sorted(uses, key=lambda use: (not use[1], -uses[use], use[0])):
        spellings[class_key(label)].append(label)
    if len(spellings) > MAX_CLASSES:
        raise DubioError(
            f"There are {len(spellings):,} classes in {manifest.origin}, over the limit of {MAX_CLASSES:,}. "
            f"{manifest.advice}".strip()
        )
    names = {label: tidy(labels[0]) for labels in spellings.values() for label in labels}
    for entry in manifest.entries:
        entry.label = names[entry.label]
    if merged := [quoted(dict.fromkeys(labels)) for labels in spellings.values() if len(set(labels)) > 1]:
        manifest.notes.append(f"Spellings taken as one class: {some_of(f'({labels})' for labels in merged)}.")


def match_classes(manifest: Manifest, classes: Sequence[str]) -> None:
    """Respell labels as a saved model has them, and skip the images of classes that it does not know."""
    known = ClassFinder(classes)
    names = {label: known.find(label) for label in {entry.label for entry in manifest.entries}}
    if unknown := sorted((label for label, name in names.items() if name is None), key=natural_key):
        if len(unknown) == len(names):
            raise DubioError(
                f"The model does not know the classes in {manifest.origin}: {quoted(unknown)}. "
                f"It knows {quoted(classes, 20)}. Use those names, or rename yours with --label-map OLD=NEW."
            )
        manifest.notes.append(f"The model does not know {quoted(unknown)}. It knows {quoted(classes, 20)}.")
        manifest.skip("class unknown to the model", lambda entry: names[entry.label] is None)
    for entry in manifest.entries:
        entry.label = names[entry.label] or ""


def training_classes(manifest: Manifest) -> list[str]:
    """The classes that have training images, of which there must be two."""
    classes = sorted({entry.label for entry in manifest.entries if entry.split == "train"}, key=natural_key)
    if not classes:
        raise DubioError(f"There are no training images in {manifest.origin}. {manifest.explanation()}".strip())
    if len(classes) == 1:
        raise DubioError(
            f"There is only one class in {manifest.origin}, {quoted(classes)}, and training needs at least two. "
            f"{manifest.explanation()}".strip()
        )
    return classes


def compare_splits(manifest: Manifest, classes: list[str]) -> None:
    """Report the classes that val or test lack, and skip the images of those that train lacks."""
    trained = set(classes)
    for split in ("val", "test"):
        present = {entry.label for entry in manifest.entries if entry.split == split}
        if extra := sorted(present - trained, key=natural_key):
            manifest.notes.append(f"In {split} but not in train, so left out: {quoted(extra)}.")
        if present and (missing := [name for name in classes if name not in present]):
            manifest.notes.append(f"No {split} images of {counted(len(missing), 'class')}: {quoted(missing)}.")
    manifest.skip("class not in train", lambda entry: entry.label not in trained)
