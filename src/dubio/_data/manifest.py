"""The manifest that every reader gives: the images and labels that DATA lists, and the classes in them."""

import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dubio._console import counted, quoted, some_of
from dubio._data.faults import describe_faults
from dubio._data.image_stats import NO_STATS, ImageStats
from dubio._data.images import Examined, ImageSource
from dubio._data.known_files import KnownFiles
from dubio._data.tables import Table
from dubio._data.text import as_number, class_key, natural_key, tidy
from dubio._errors import DubioError
from dubio._settings import MAX_CLASSES

LOOSE = "not in a class folder"


class TableRow(NamedTuple):
    """Where a table lists an image."""

    table: Table
    number: int
    path_column: int
    label_columns: list[int]  # There are several if they are one-hot.
    split_column: int | None = None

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
    tags: list[str] | None = None  # The labels, if the source gave them as a list, which may be empty.
    row: TableRow | None = None
    unmapped: str | None = None  # The label before --label-map renamed it.
    left_out: bool = False  # --label-map has taken its label away.
    checked: bool = False
    in_bulk: bool = False  # whether that check only accepted a suggestion together with others
    original: str | None = None  # The label before a correction replaced it.
    digest: str = ""
    pixel_digest: str = ""
    stats: ImageStats = NO_STATS
    examined: Examined | str | None = None  # What the image holds, or why it cannot be read.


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
    # Each list holds names that the source gives as different classes, such as those of the folders in one folder.
    class_lists: list[list[str]] = field(default_factory=list)
    # Labels that may be no classes because of where they came from, by the reason.
    suspects: dict[str, set[str]] = field(default_factory=dict)
    label_map: dict[str, str] = field(default_factory=dict)  # The --label-map that has been applied.
    multi_label: bool = False  # Each label is a set of tags, as `_tag_sets.py` writes it.
    known: KnownFiles | None = None  # those of an earlier run

    def skip(self, reason: str, condition: Callable[[Entry], bool]) -> None:
        self.skipped += [(entry.name, reason) for entry in self.entries if condition(entry)]
        self.entries = [entry for entry in self.entries if not condition(entry)]

    def explanation(self) -> str:
        """Why too little is left to work with."""
        return "\n".join([self.advice, *describe_faults(self.skipped)]).strip()


def label_key(label: str) -> str:
    """As `class_key`, but a single letter keeps its case, because `A` and `a` are often two classes."""
    name = tidy(label)
    return unicodedata.normalize("NFKC", name) if len(name) == 1 and name.isalpha() else class_key(label)


def spelling_key(manifest: Manifest) -> Callable[[str], str]:
    """As `label_key`, but names that the source gives as different classes, such as two folders, stay different."""
    clashing: set[str] = set()
    for names in manifest.class_lists:
        uses = Counter(map(label_key, set(map(tidy, names))))
        clashing.update(key for key, count in uses.items() if count > 1)
    return lambda label: tidy(label) if label_key(label) in clashing else label_key(label)


def map_options(pairs: Iterable[tuple[str, str]]) -> str:
    """The options that rename these labels, quoted for a shell."""
    return " ".join(f"--label-map {shlex.quote(f'{tidy(old)}={tidy(new)}')}" for old, new in pairs)


class ClassFinder:
    """Finds the known class that a label means, though a spreadsheet has turned `007` into `7`, or `2` into `2.0`."""

    def __init__(self, classes: Iterable[str]) -> None:
        self._by_key: defaultdict[object, dict[object, str]] = defaultdict(dict)
        for name in classes:
            self._by_key[tidy, tidy(name)][tidy(name)] = name
            self._by_key[label_key, label_key(name)][label_key(name)] = name
            if (number := as_number(name)) is not None:
                self._by_key[as_number, number][label_key(name)] = name

    def find(self, label: str) -> str | None:
        for key in (tidy, label_key, as_number):
            if len(found := self._by_key.get((key, key(label)), {})) == 1:
                return next(iter(found.values()))
        return None

    def spell(self, label: str) -> str:
        """The label as its class is spelt, or as it is if it names no known class."""
        return tidy(self.find(label) or label)


def unify_spellings(manifest: Manifest) -> None:
    """Give each class one spelling: the commonest in the training labels as they came."""
    uses = Counter((entry.label, entry.split == "train" and not entry.checked) for entry in manifest.entries)
    spellings: defaultdict[str, list[str]] = defaultdict(list)
    key = spelling_key(manifest)
    for label, _ in sorted(uses, key=lambda use: (not use[1], -uses[use], use[0])):
        spellings[key(label)].append(label)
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


def refuse_lookalikes(manifest: Manifest, classes: Sequence[str]) -> None:
    """Stop at a label that may or may not be the saved model's class of nearly that name, such as `a` and `A`."""
    key, by_key = spelling_key(manifest), {class_key(name): name for name in classes}
    known = set(map(key, classes))
    labels = sorted({tidy(entry.label) for entry in manifest.entries}, key=natural_key)
    if alike := {label: name for label in labels if key(label) not in known and (name := by_key.get(class_key(label)))}:
        raise DubioError(
            f"The model knows {quoted(dict.fromkeys(alike.values()), 30)}, and {manifest.origin} has "
            f"{quoted(alike, 30)}, which may be other classes. If training renamed them, pass the same --label-map. "
            f"If they are the model's classes: {map_options(alike.items())}. "
            f"To leave them out: {map_options((label, '') for label in alike)}."
        )


def match_classes(manifest: Manifest, classes: Sequence[str]) -> None:
    """Respell labels as a saved model has them, and skip the images of classes that it does not know."""
    refuse_lookalikes(manifest, classes)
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
