"""DATA in any of its forms, read into one checked set of labelled images."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dubio._console import counted, progress, some_of
from dubio._data.checking import examine_all
from dubio._data.classes import match_named, named_classes, with_named
from dubio._data.corrections import EarlierDigests, apply_corrections
from dubio._data.depth import Levels, PixelScale, choose_scale
from dubio._data.faults import UnreadableImageError, describe_faults
from dubio._data.glance import SIDE, Glance, glance_at
from dubio._data.images import ImageSource, Scaled, load_image, map_ahead, on_scale, open_image
from dubio._data.labels import doubts_about, map_labels, refuse_several
from dubio._data.manifest import (
    LOOSE,
    Entry,
    Manifest,
    compare_splits,
    match_classes,
    training_classes,
    unify_spellings,
)
from dubio._data.masks import note_on_masks
from dubio._data.readers import image_folder, read_manifest
from dubio._data.readers.options import ReadOptions
from dubio._data.sample import take_unchecked
from dubio._data.split_names import split_of
from dubio._data.splits import find_conflicts, keep_groups_in_one_split, number_groups
from dubio._data.text import cell_text, class_key, fold, natural_key, tidy
from dubio._data.unlabelled import MOST_SUGGESTED, NO_LABEL, add_unlisted, random_key, take_unlabelled
from dubio._errors import ArgumentError, DubioError

_CLASSES_SHOWN = 12


@dataclass(frozen=True)
class LabelledImages:
    """A row for each label. An image with several labels has several rows."""

    names: list[str]  # What goes in an output's `path` column.
    sources: list[ImageSource]
    labels: np.ndarray  # int64, an index into the classes, or -1 among images that have none.
    groups: np.ndarray  # int64, equal for images that must stay in one split or fold.
    digests: list[str]  # Of the files.
    pixel_digests: list[str]  # Equal for one image, whether it comes as a file or in memory.
    checked: np.ndarray  # bool, true where a corrections file gave the label.
    originals: list[str]  # The label before any correction. It may be empty, or no longer a class.
    annotators: list[str]  # Who gave that label; empty if that is not known.
    glances: list[Glance]

    @classmethod
    def of(cls, entries: Sequence[Entry] = (), classes: Sequence[str] = ()) -> "LabelledImages":
        numbers = {name: number for number, name in enumerate(classes)}
        spellings, annotators = {class_key(name): name for name in classes}, dict[str, str]()
        return cls(
            names=[entry.name for entry in entries],
            sources=[entry.source for entry in entries],
            labels=np.array([numbers.get(entry.label, -1) for entry in entries], dtype=np.int64),
            groups=number_groups(list(entries)),
            digests=[entry.digest for entry in entries],
            pixel_digests=[entry.pixel_digest for entry in entries],
            checked=np.array([entry.checked for entry in entries], dtype=bool),
            originals=[_original(entry, spellings) for entry in entries],
            annotators=[annotators.setdefault(fold(entry.annotator), entry.annotator) for entry in entries],
            glances=[entry.glance for entry in entries],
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
        return np.array([glance.contrast for glance in self.glances])

    def take(self, indices: Sequence[int] | np.ndarray) -> "LabelledImages":
        """The images at these positions, or where this mask is true."""
        wanted = np.asarray(indices)
        chosen = (np.flatnonzero(wanted) if wanted.dtype == bool else wanted).tolist()
        return LabelledImages(
            names=[self.names[index] for index in chosen],
            sources=[self.sources[index] for index in chosen],
            labels=self.labels[chosen],
            groups=self.groups[chosen],
            digests=[self.digests[index] for index in chosen],
            pixel_digests=[self.pixel_digests[index] for index in chosen],
            checked=self.checked[chosen],
            originals=[self.originals[index] for index in chosen],
            annotators=[self.annotators[index] for index in chosen],
            glances=[self.glances[index] for index in chosen],
        )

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
    # In training, a random part of the images that have no label. In scoring, those of a sample that were not checked.
    unlabelled: LabelledImages = field(default_factory=LabelledImages.of)
    unlabelled_count: int = 0  # Of all the training images that have no label.
    dropped: dict[str, str] = field(default_factory=dict)  # The digest of each image that the corrections drop.
    named: dict[str, str] = field(default_factory=dict)  # The classes in --classes, with any descriptions.
    moved_to_train: list[str] = field(default_factory=list)  # The val images that overlap train.

    def fingerprint(self) -> str:
        """Equal for two data sets that train alike, wherever their files are."""
        images = self.images
        columns = [column.tolist() for column in (images.labels, images.groups, images.checked, self.split)]
        return hashlib.sha256(
            json.dumps(
                [self.classes, self.named, images.digests, images.originals, images.annotators, *columns]
            ).encode()
        ).hexdigest()

    def summary(self) -> str:
        sizes = {split: int(np.sum(self.split == split)) for split in ("train", "val", "test")}
        files, rows = len(set(self.images.names)), len(self.images)
        found = f"Found {counted(files, 'image')}{f' with {rows:,} labels' if rows > files else ''} in {self.layout}"
        found = found if rows else "Found no labels"
        if sizes["train"] < len(self.images):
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
        counts = np.bincount(self.images.labels, minlength=len(self.classes))
        listed = some_of((f"{name} ({n:,})" for name, n in zip(self.classes, counts, strict=True)), _CLASSES_SHOWN)
        spread = f"; {counts.min():,} to {counts.max():,} images each" if len(counts) > _CLASSES_SHOWN else ""
        return f"{counted(len(self.classes), 'class')}: {listed}{spread}."


def read_dataset(
    data: object,
    labels: object = None,
    *,
    path_column: str | None = None,
    label_column: str | None = None,
    group: str | None = None,
    annotator: str | None = None,
    image_root: str | os.PathLike[str] | None = None,
    label_map: object = None,
    corrections: object = None,
    earlier_digests: EarlierDigests = dict,
    classes: Sequence[str] | None = None,
    scale: PixelScale | None = None,
    names: object = None,
) -> Dataset:
    """Read and check any source of labelled images. To score a saved model, pass its `classes` and its `scale`.

    `names` is what the user gave as --classes.
    """
    named = {} if names is None else named_classes(names)
    options = ReadOptions(
        path_column, label_column, group, annotator, image_folder(image_root), labels_optional=bool(named)
    )
    manifest = mapped_manifest(data, labels, options, label_map)
    if classes is None:
        add_unlisted(manifest)
    if named:
        named = match_named(manifest, named)
    dropped = {} if corrections is None else apply_corrections(manifest, corrections, earlier_digests, named)
    refuse_several(manifest)
    unlabelled = take_unlabelled(manifest) if classes is None else take_unchecked(manifest, classes)
    manifest.skip(NO_LABEL, lambda entry: not tidy(entry.label))
    _require_images(manifest, unlabelled, named)
    beyond = 0
    if classes is None:
        unify_spellings(manifest)
        if not named:
            training_classes(manifest)  # Refuses one class before the images are decoded.
        beyond = max(0, len(unlabelled) - MOST_SUGGESTED)
        unlabelled = sorted(unlabelled, key=lambda entry: random_key(entry.name))[:MOST_SUGGESTED]
    else:
        match_classes(manifest, classes)
    deep = _check_images(manifest)
    _require_images(manifest, unlabelled, named)
    manifest.notes += note_on_masks(manifest.entries)
    if training := classes is None:
        classes, named = (
            with_named(manifest, named, any_unlabelled=bool(unlabelled)) if named else (training_classes(manifest), {})
        )
        compare_splits(manifest, classes)
        manifest.notes += doubts_about(Counter(entry.label for entry in manifest.entries))
        scale = choose_scale([levels for entry, levels in deep if entry.split != "test"])
    if deep and scale:
        manifest.notes.append(f"In the {counted(len(deep), 'image')} with more than 8 bits, {scale}.")
        _put_on_scale(deep, scale)
    known = {entry.pixel_digest for entry in manifest.entries}
    others = read_unlabelled(unlabelled, scale, manifest.skipped, known)
    dataset = _assemble(manifest, list(classes or ()), scale)
    count = len(others) + beyond if training and len(others) else 0
    return replace(dataset, unlabelled=others, unlabelled_count=count, dropped=dropped, named=named)


def read_every_image(data: object, labels: object, options: ReadOptions, label_map: object) -> Dataset:
    """For the audit, which needs no classes. The images without a label are among `images`, in their own splits."""
    manifest = mapped_manifest(data, labels, replace(options, labels_optional=True), label_map)
    loose = [Path(name) for name, reason in manifest.skipped if reason == LOOSE]
    manifest.skipped = [(name, reason) for name, reason in manifest.skipped if reason != LOOSE]
    manifest.entries += [Entry(file.as_posix(), file, "", split_of(file.parent.name) or "train") for file in loose]
    manifest.skip(NO_LABEL, lambda entry: entry.left_out)
    unify_spellings(manifest)
    deep = _check_images(manifest)
    if not manifest.entries:
        faults = "\n".join(describe_faults(manifest.skipped)) or "Check the path."
        raise DubioError(f"No images could be read from {manifest.origin}. {faults}")
    if scale := choose_scale([levels for entry, levels in deep if entry.split != "test"]):
        _put_on_scale(deep, scale)
    classes = sorted({entry.label for entry in manifest.entries} - {""}, key=natural_key)
    split = np.array([entry.split for entry in manifest.entries], dtype="U5")
    images = LabelledImages.of(manifest.entries, classes)
    return Dataset(classes, images, split, manifest.layout, manifest.skipped, [], manifest.notes, scale)


def mapped_manifest(data: object, labels: object, options: ReadOptions, label_map: object) -> Manifest:
    new_names = _checked_map(label_map)
    manifest = read_manifest(data, labels, replace(options, mapped=frozenset(map(fold, new_names))))
    if new_names:
        map_labels(manifest, new_names)
    return manifest


def read_unlabelled(
    entries: list[Entry], scale: PixelScale | None, skipped: list[tuple[str, str]], known: Set[str]
) -> LabelledImages:
    """Check images that have no label, but for those whose pixels are `known`. Faults are added to `skipped`."""
    manifest = Manifest("", "", entries=entries, skipped=skipped)
    deep = _check_images(manifest)
    if scale:
        _put_on_scale(deep, scale)
    new = [entry for entry in manifest.entries if entry.pixel_digest not in known]
    return LabelledImages.of(new)


def _checked_map(label_map: object) -> dict[str, str]:
    if label_map is not None and not isinstance(label_map, Mapping):
        raise ArgumentError(f"--label-map must be a dict such as {{'kitten': 'cat', 'Skip': None}}, not {label_map!r}.")
    return {cell_text(old): tidy(cell_text(new)) for old, new in (label_map or {}).items()}


def _require_images(manifest: Manifest, unlabelled: list[Entry], named: Mapping[str, str]) -> None:
    if not (manifest.entries or (named and unlabelled)):
        manifest.skipped += [(entry.name, NO_LABEL) for entry in unlabelled]
        cure = "\nTo start without labels, name the classes with --classes." if unlabelled and manifest.advice else ""
        raise DubioError(
            f"No images with labels could be read from {manifest.origin}. {manifest.explanation()}".strip() + cure
        )


def _check_images(manifest: Manifest) -> list[tuple[Entry, Levels]]:
    """Fill in the digests, and skip what cannot be read. Returns the images with more than 8 bits."""
    deep, partly_read = [], []
    with progress("Checking images", len(manifest.entries)) as advance:
        for entry, found in zip(manifest.entries, examine_all([each.source for each in manifest.entries]), strict=True):
            if isinstance(found, str):
                manifest.skipped.append((entry.name, found))
            else:
                entry.digest, entry.pixel_digest, entry.glance = found.digest, found.pixel_digest, found.glance
                deep += [(entry, found.levels)] if found.levels else []
                partly_read += [(entry.name, reason) for reason in found.left_out]
            advance(1)
    manifest.entries = [entry for entry in manifest.entries if entry.digest]
    manifest.notes += describe_faults(partly_read)
    return deep


def _put_on_scale(deep: list[tuple[Entry, Levels]], scale: PixelScale) -> None:
    """They were checked before the scale was known, and look different on it."""

    def rescale(entry: Entry) -> None:
        entry.source = on_scale(entry.source, scale)
        entry.glance = glance_at(open_image(entry.source, SIDE))

    list(map_ahead(rescale, (entry for entry, _ in deep), ahead=64))


def _assemble(manifest: Manifest, classes: list[str], scale: PixelScale | None) -> Dataset:
    entries = manifest.entries
    images = LabelledImages.of(entries, classes)
    moved = keep_groups_in_one_split(manifest, images.groups)
    split = np.array([entry.split for entry in entries], dtype="U5")
    conflicts = find_conflicts(entries)
    dataset = Dataset(classes, images, split, manifest.layout, manifest.skipped, conflicts, manifest.notes, scale)
    return replace(dataset, moved_to_train=moved)


def _original(entry: Entry, spellings: dict[str, str]) -> str:
    return entry.label if entry.original is None else spellings.get(class_key(entry.original), entry.original)
