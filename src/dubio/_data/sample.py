"""Labelled images that a saved model is judged on: each image once, and none left out in the model's favour."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dubio._console import counted, note, quoted, some_of
from dubio._data.consensus import consensus, tag_consensus
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.depth import PixelScale
from dubio._data.draws import Draw, in_order_of_drawing
from dubio._data.labels import refuse_several
from dubio._data.manifest import Entry, Manifest, match_classes
from dubio._data.own_files import refuse_as_truth
from dubio._data.reading import announced, assemble, check_images, no_labelled_images, put_on_scale
from dubio._data.text import tidy
from dubio._data.unlabelled import UNLABELLED
from dubio._errors import DubioError
from dubio._noise.truth import NO_LABEL, OTHER_CLASS
from dubio._tag_sets import tags_in


@dataclass(frozen=True)
class SavedModel:
    """What reading needs to know of the model."""

    classes: list[str]
    scale: PixelScale | None
    draws: Sequence[Draw] = ()


@dataclass(frozen=True)
class Sample:
    dataset: Dataset  # a row for each label that is one of the model's classes
    images: LabelledImages  # a row for each image, whose label is its votes' consensus, NO_LABEL or OTHER_CLASS
    absent: int = 0  # the images that belong to the sample and cannot be looked at
    # With several tags for an image, its label is 0 or NO_LABEL, and this has its tags by the digest of its pixels.
    tags: dict[str, str] = field(default_factory=dict)


def read_to_certify(manifest: Manifest, model: SavedModel) -> Sample:
    """Every image counts, with or without a label. They are in the order in which they were drawn."""
    entries = _examined(manifest, list(manifest.entries), model)
    refuse_as_truth(entries, checked=True)
    entries = in_order_of_drawing(entries, model.draws, manifest.origin)
    absent = list(dict.fromkeys(entry.name for entry in entries if not entry.pixel_digest))
    counted_anyway = {entry.name for entry in entries if entry.pixel_digest}
    manifest.skipped = [(name, reason) for name, reason in manifest.skipped if name not in counted_anyway]
    dataset = _known_rows(manifest, entries, model)
    images, tags = _one_row_each(entries, model.classes, multi_label=manifest.multi_label)
    if unchecked := int(np.sum(images.labels == NO_LABEL)):
        note(f"No label is confirmed for {counted(unchecked, 'image')}. Any answer to those counts as wrong.")
    if other := int(np.sum(images.labels == OTHER_CLASS)):
        note(f"The model lacks the class of {counted(other, 'image')}. Any answer to those is wrong.")
    if absent:
        note(
            f"The sample has {counted(len(absent), 'image')} missing, changed or unreadable, and each counts as a "
            f"wrong answer: {some_of(absent, 3)}. Restore them. Take out only a file that could never be read."
        )
    return Sample(dataset, images, len(absent), tags)


def read_to_score(manifest: Manifest, model: SavedModel) -> Sample:
    """The labelled images of the last split that there is: test, or else val."""
    entries, unlabelled = _labelled(manifest, model)
    dataset = _known_rows(manifest, entries, model)
    split = next(name for name in ("test", "val", "train") if name in dataset.split)
    if any(entry.split != split for entry in entries):
        note(f"Scoring the {split} images only.")
    refuse_as_truth(scored := [entry for entry in entries if entry.split == split], checked=False)
    images, tags = _one_row_each(scored, model.classes, multi_label=manifest.multi_label)
    if not (images.labels >= 0).any():
        raise DubioError(f"No image in {manifest.origin} has a majority for one of the model's classes. Add votes.")
    if left_out := sum(entry.split == split for entry in unlabelled) + int(np.sum(images.labels == NO_LABEL)):
        note(
            f"The scores leave out {counted(left_out, 'image')} without a label or with tied votes. If those are the "
            "hard ones, the scores look too good."
        )
    return Sample(dataset, images.take(images.labels != NO_LABEL), tags=tags)


def read_to_tune(manifest: Manifest, model: SavedModel) -> Dataset:
    """The labels may be wrong, so every vote keeps its row."""
    entries = _labelled(manifest, model)[0]
    refuse_as_truth(entries, checked=False)
    return _known_rows(manifest, entries, model, others_count=False)


def _labelled(manifest: Manifest, model: SavedModel) -> tuple[list[Entry], list[Entry]]:
    """The examined entries that have a label, and one entry for each image that has none."""
    labelled = [entry for entry in manifest.entries if tidy(entry.label)]
    names = {entry.name for entry in labelled}
    unlabelled = {entry.name: entry for entry in manifest.entries if entry.name not in names}
    manifest.skipped += [(name, UNLABELLED) for name in unlabelled]
    return _examined(manifest, labelled, model), list(unlabelled.values())


def _examined(manifest: Manifest, entries: list[Entry], model: SavedModel) -> list[Entry]:
    """The entries with their digests, which stay empty where an image cannot be read."""
    refuse_several(manifest)
    _require_labels(manifest, [entry for entry in entries if tidy(entry.label)])
    manifest.entries = list(entries)
    put_on_scale(manifest, check_images(manifest), model.scale)
    return entries


def _known_rows(manifest: Manifest, entries: list[Entry], model: SavedModel, *, others_count: bool = True) -> Dataset:
    """Spell the labels as the model does, and say what was found. Other classes that count are not called skipped."""
    manifest.entries = [entry for entry in entries if entry.pixel_digest and tidy(entry.label)]
    _require_labels(manifest, manifest.entries)
    if manifest.multi_label:
        labels = sorted({entry.label for entry in manifest.entries})
        found = {tag for label in labels for tag in tags_in(label)}
        if unknown := sorted(found.difference(model.classes)):
            cause = f"The model does not know the tags {quoted(unknown)}. It knows {quoted(model.classes, 20)}."
            if found.isdisjoint(model.classes):
                raise DubioError(f"{cause} Use those names, or rename yours with --label-map OLD=NEW.")
            manifest.notes.append(f"{cause} Only those count.")
        return announced(assemble(manifest, labels, model.scale))
    skipped = list(manifest.skipped)
    match_classes(manifest, model.classes)
    if others_count:
        manifest.skipped = skipped
    return announced(assemble(manifest, model.classes, model.scale))


def _require_labels(manifest: Manifest, labelled: list[Entry]) -> None:
    if not labelled:
        cure = "\nIf the images have no labels yet, `dubio review` draws a sample of them to check."
        raise no_labelled_images(manifest, cure)


def _one_row_each(
    entries: list[Entry], classes: list[str], *, multi_label: bool
) -> tuple[LabelledImages, dict[str, str]]:
    rows: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.pixel_digest:
            rows[entry.pixel_digest].append(entry)
    numbers = {name: number for number, name in enumerate(classes)} | {"": NO_LABEL}
    labels = np.array([numbers.get(consensus(votes), OTHER_CLASS) for votes in rows.values()], np.int64)
    if tags := {image: tag_consensus(votes) for image, votes in rows.items() if multi_label}:
        labels = np.array([0 if label else NO_LABEL for label in tags.values()], np.int64)
    every = LabelledImages.of([entry for votes in rows.values() for entry in votes])
    return replace(every.take(every.distinct()[0]), labels=labels), tags
