"""A checked set of labelled images."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dubio._console import counted, some_of
from dubio._data.checks import Check, new_class_names
from dubio._data.depth import PixelScale
from dubio._data.faults import UnreadableImageError, describe_faults
from dubio._data.image_stats import ImageStats
from dubio._data.images import ImageSource, Scaled, load_image, map_ahead
from dubio._data.manifest import Entry
from dubio._data.splits import number_groups
from dubio._data.text import class_key, fold, natural_key
from dubio._errors import DubioError
from dubio._tag_sets import marks_of, tags_in

_CLASSES_SHOWN = 12


@dataclass(frozen=True)
class LabelledImages:
    """A row for each label. An image with several labels has several rows."""

    names: list[str]  # What goes in an output's `path` column.
    sources: list[ImageSource]
    labels: np.ndarray  # int64, an index into the classes, or -1 among images that have none.
    groups: np.ndarray  # int64, equal for images that must stay in one split or fold.
    group_names: list[str]  # The folded value in the --group column; empty if there is none.
    digests: list[str]  # Of the files.
    pixel_digests: list[str]  # Equal for one image, whether it comes as a file or in memory.
    checked: np.ndarray  # bool, true where a correction gave the label, or the data marks it as the truth.
    originals: list[str]  # The label before any correction. It may be empty, or no longer a class.
    annotators: list[str]  # Who gave that label; empty if that is not known.
    stats: list[ImageStats]
    vote_counts: np.ndarray  # int64, how many people gave that label if a table counts them, and otherwise 0.
    tallies: np.ndarray  # int64, equal for the counts that come from one row of a table.

    @classmethod
    def of(cls, entries: Sequence[Entry] = (), classes: Sequence[str] = ()) -> "LabelledImages":
        numbers = {name: number for number, name in enumerate(classes)}
        spellings, annotators = {class_key(name): name for name in classes}, dict[str, str]()
        tallies: dict[object, int] = {}
        entries = _with_checks_spread(entries)
        return cls(
            names=[entry.name for entry in entries],
            sources=[entry.source for entry in entries],
            labels=np.array([numbers.get(entry.label, -1) for entry in entries], dtype=np.int64),
            groups=number_groups(list(entries)),
            group_names=[entry.group for entry in entries],
            digests=[entry.digest for entry in entries],
            pixel_digests=[entry.pixel_digest for entry in entries],
            checked=np.array([entry.checked for entry in entries], dtype=bool),
            originals=[_original(entry, spellings) for entry in entries],
            annotators=[annotators.setdefault(fold(entry.annotator), entry.annotator) for entry in entries],
            stats=[entry.stats for entry in entries],
            vote_counts=np.array([entry.vote_count or 0 for entry in entries], dtype=np.int64),
            tallies=np.array([tallies.setdefault(_tally(entry), len(tallies)) for entry in entries], dtype=np.int64),
        )

    def __len__(self) -> int:
        return len(self.names)

    def __add__(self, others: "LabelledImages") -> "LabelledImages":
        others = replace(others, groups=others.groups + self.groups.max(initial=-1) + 1)
        pairs = zip(vars(self).values(), vars(others).values(), strict=True)
        joined: list[Any] = [own + more if isinstance(own, list) else np.append(own, more) for own, more in pairs]
        return LabelledImages(*joined)

    @property
    def cache_keys(self) -> list[str]:
        """An image's features depend on its data set's scale too."""
        return [
            f"{digest}/{of_pixels}/{source.scale!r}" if isinstance(source, Scaled) else digest
            for source, digest, of_pixels in zip(self.sources, self.digests, self.pixel_digests, strict=True)
        ]

    @property
    def contrasts(self) -> np.ndarray:
        return np.array([each.contrast for each in self.stats])

    def take(self, indices: Sequence[int] | np.ndarray) -> "LabelledImages":
        """The images at these positions, or where this mask is true."""
        wanted = np.asarray(indices)
        chosen = (np.flatnonzero(wanted) if wanted.dtype == bool else wanted).tolist()
        taken: list[Any] = [
            [column[index] for index in chosen] if isinstance(column, list) else column[chosen]
            for column in vars(self).values()
        ]
        return LabelledImages(*taken)

    def people(self) -> np.ndarray:
        """`vote_counts`, averaged over the table rows that count one image's votes, as copies are no second opinion."""
        first, image = self.distinct()
        counted = self.vote_counts > 0
        tallied = np.unique([image[counted], self.tallies[counted]], axis=1)[0]
        return self.vote_counts / np.bincount(tallied, minlength=len(first)).clip(1)[image]

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row of each distinct image, and for each row its image's position among those."""
        positions: dict[str, int] = {}
        image_of_row = np.array(
            [positions.setdefault(digest, len(positions)) for digest in self.pixel_digests], np.int64
        )
        return np.unique(image_of_row, return_index=True)[1], image_of_row

    def load(self, size: int, ahead: int) -> Iterator[np.ndarray]:
        """The pixels of each image in turn. A file that has changed would be cached under the wrong digest."""
        try:
            yield from map_ahead(
                lambda row: load_image(self.sources[row], size, self.digests[row]), range(len(self)), ahead
            )
        except UnreadableImageError as error:
            raise DubioError(f"{error} It could be read a moment ago. Run the command again.") from error


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    images: LabelledImages  # Of all splits.
    split: np.ndarray  # "train", "val" or "test" for each image.
    layout: str
    skipped: list[tuple[str, str]]  # Name and reason.
    conflicts: list[list[int]]  # Positions of identical images whose labels differ.
    notes: list[str]
    scale: PixelScale | None = None  # This is of the images with more than 8 bits. Without it, each has its own.
    # A random part of the images that have no label.
    unlabelled: LabelledImages = field(default_factory=LabelledImages.of)
    unlabelled_count: int = 0  # Of all the training images that have no label.
    without_class: LabelledImages = field(default_factory=LabelledImages.of)  # Checks say that they fit no class.
    dropped: dict[str, str] = field(default_factory=dict)  # The digest of each image that the corrections drop.
    checks: list[Check] = field(default_factory=list)  # All that the run has been given, oldest first.
    named: dict[str, str] = field(default_factory=dict)  # The classes in --classes, with any descriptions.
    moved_to_train: list[str] = field(default_factory=list)  # The val images that overlap train.
    columns: dict[str, dict[str, str]] = field(default_factory=dict)  # A table's other ones, by the image's name.
    multi_label: bool = False  # Each of the `classes` is then a set of tags, as `_tag_sets.py` writes it.

    def __post_init__(self) -> None:
        # Counted votes are many people's, who are free to differ.
        sets = ([index for index in indices if not self.images.vote_counts[index]] for indices in self.conflicts)
        object.__setattr__(self, "conflicts", [each for each in sets if len(set(self.images.labels[each])) > 1])

    def fingerprint(self) -> str:
        """Equal for two data sets that train alike, wherever their files are."""
        images = self.images
        arrays = images.labels, images.groups, images.checked, self.split, images.vote_counts, images.tallies
        columns = [column.tolist() for column in arrays]
        return hashlib.sha256(
            json.dumps(
                [self.classes, self.named, images.digests, images.originals, images.annotators, *columns]
            ).encode()
        ).hexdigest()

    def summary(self) -> str:
        votes = self.images.vote_counts.clip(1)
        sizes = {split: int(votes[self.split == split].sum()) for split in ("train", "val", "test")}
        files, rows = len(set(self.images.names)), int(votes.sum())
        found = f"Found {counted(files, 'image')}{f' with {rows:,} labels' if rows > files else ''} in {self.layout}"
        found = found if rows else "Found no labels"
        if sizes["train"] < rows:
            found += ": " + ", ".join(f"{size:,} {split}" for split, size in sizes.items() if size)
        lines = [found + ".", self._describe_classes(), *describe_faults(self.skipped)]
        if self.unlabelled_count:
            count, example = counted(self.unlabelled_count, "image"), some_of(self.unlabelled.names[:1])
            lines.append(f"No label for {count}, such as {example}. The report will suggest labels.")
        if self.conflicts:
            copies = (some_of((self.images.names[index] for index in indices), 3) for indices in self.conflicts)
            lines.append(f"The same image has different labels: {some_of((f'({names})' for names in copies), 3)}.")
        return "\n".join(lines + self.notes)

    def _describe_classes(self) -> str:
        counts = np.bincount(self.images.labels, self.images.vote_counts.clip(1), len(self.classes)).astype(np.int64)
        names, noun = self.classes, "class"
        if self.multi_label:
            renamed = new_class_names(self.checks)
            names, noun = sorted({tag for label in names for tag in tags_in(label, renamed)}, key=natural_key), "tag"
            counts = counts @ marks_of(self.classes, names, renamed)
        listed = some_of((f"{name} ({n:,})" for name, n in zip(names, counts, strict=True)), _CLASSES_SHOWN)
        unit = "labels" if self.images.vote_counts.clip(1).sum() > len(set(self.images.names)) else "images"
        spread = f"; {counts.min():,} to {counts.max():,} {unit} each" if len(counts) > _CLASSES_SHOWN else ""
        return f"{counted(len(names), noun)}: {listed}{spread}."


def _with_checks_spread(entries: Sequence[Entry]) -> list[Entry]:
    """A check in the data settles the image's other rows, as a correction does. They keep their votes."""
    checks = {(entry.name, entry.pixel_digest): entry.label for entry in entries if entry.checked and entry.label}
    return [
        replace(entry, label=label, original=entry.label, checked=True)
        if not entry.checked and (label := checks.get((entry.name, entry.pixel_digest)))
        else entry
        for entry in entries
    ]


def _tally(entry: Entry) -> object:
    if entry.vote_count is None:
        return None
    return (id(entry.row.table), entry.row.number) if entry.row else entry.name


def _original(entry: Entry, spellings: dict[str, str]) -> str:
    if entry.original is None:
        return "" if entry.checked else entry.label  # A check that came with the data is no vote.
    return spellings.get(class_key(entry.original), entry.original)
