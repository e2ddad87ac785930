"""DATA in any of its forms, read into one checked data set."""

import os
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path

import numpy as np

from dubio._console import counted, note
from dubio._data.checking import identify
from dubio._data.classes import match_named, named_classes, with_named
from dubio._data.columns import other_columns
from dubio._data.corrections import lay_checks_over
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.depth import Levels, PixelScale, choose_scale
from dubio._data.destinations import refuse_among_images
from dubio._data.faults import describe_faults
from dubio._data.image_stats import SIDE, stats_of
from dubio._data.images import Examined, map_ahead, on_scale, with_image
from dubio._data.known_files import KnownFiles
from dubio._data.labels import map_labels, refuse_doubtful, refuse_several
from dubio._data.manifest import LOOSE, Entry, Manifest, compare_splits, training_classes, unify_spellings
from dubio._data.masks import note_on_masks
from dubio._data.matching import History
from dubio._data.readers import image_folder, read_manifest
from dubio._data.readers.options import ReadOptions
from dubio._data.split_names import CERTIFY, split_of
from dubio._data.splits import find_conflicts, keep_groups_in_one_split
from dubio._data.tags import read_tags
from dubio._data.text import cell_text, fold, natural_key, tidy
from dubio._data.unlabelled import (
    MOST_SUGGESTED,
    UNLABELLED,
    add_unlabelled,
    checked_as_no_class,
    random_key,
    take_unlabelled,
)
from dubio._errors import ArgumentError, DubioError
from dubio._large import require_room
from dubio._processes import require_same_input
from dubio._settings import MAX_LABELS

# In temporary files: an image's kernel coordinates, and the copies of its score for each class that exist at once.
_BYTES_FOR_AN_IMAGE, _BYTES_FOR_A_SCORE = 4100, 24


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
    history: History | None = None,
    names: object = None,
    unlabelled_in: Path | None = None,
    added: Sequence[Entry] = (),
    out: Path | None = None,
    multi_label: bool = False,
    known: KnownFiles | None = None,
) -> Dataset:
    """Read and check any source of labelled images, to train on.

    `names` is what the user gave as --classes. `out` is where the run will go, which must not be among the images.
    """
    named = {} if names is None else named_classes(names)
    options = ReadOptions(
        path_column, label_column, group, annotator, image_folder(image_root), labels_optional=bool(named)
    )
    manifest = mapped_manifest(data, labels, replace(options, multi_label=multi_label), label_map)
    manifest.known = known
    add_unlabelled(manifest, unlabelled_in, added)
    if len(manifest.entries) > MAX_LABELS:
        found = f"{len(manifest.entries):,} images or labels in {manifest.origin}"
        raise DubioError(f"There are {found}, over the limit of {MAX_LABELS:,}. Train on a random part of them.")
    if out:
        refuse_among_images(out, manifest.entries)
    if named:
        named = match_named(manifest, named)
    listed = list(manifest.entries)
    checks, dropped = lay_checks_over(manifest, corrections, history or History(), named)
    if not multi_label:  # `read_tags` has done this for each tag.
        refuse_doubtful(manifest, named)
    refuse_several(manifest)
    unlabelled = take_unlabelled(manifest)
    manifest.skip(UNLABELLED, lambda entry: not tidy(entry.label))
    _require_images(manifest, unlabelled, named)
    if not multi_label:
        unify_spellings(manifest)
    if not (named or multi_label):
        training_classes(manifest)  # Refuses one class before the images are decoded.
    _require_room_to_train(manifest)
    beyond = max(0, len(unlabelled) - MOST_SUGGESTED)
    unlabelled = sorted(unlabelled, key=lambda entry: random_key(entry.name))[:MOST_SUGGESTED]
    deep = check_images(manifest)
    _require_images(manifest, unlabelled, named)
    manifest.notes += note_on_masks(manifest.entries)
    if multi_label:
        classes = sorted({entry.label for entry in manifest.entries})
    else:
        classes, named = (
            with_named(manifest, named, any_unlabelled=bool(unlabelled)) if named else (training_classes(manifest), {})
        )
        compare_splits(manifest, classes)
    scale = _put_on_one_scale(manifest, deep)
    labelled = {entry.pixel_digest for entry in manifest.entries}
    others = read_unlabelled(unlabelled, scale, manifest.skipped, labelled)
    count = len(others) + beyond if len(others) else 0
    without_class = read_unlabelled(checked_as_no_class(listed, checks), scale, [], labelled)
    dataset = replace(
        assemble(manifest, classes, scale), without_class=without_class, columns=other_columns(manifest.entries)
    )
    return replace(dataset, unlabelled=others, unlabelled_count=count, dropped=dropped, named=named, checks=checks)


def read_every_image(
    data: object, labels: object, options: ReadOptions, label_map: object, out: Path | None = None
) -> Dataset:
    """For the audit, which needs no classes. The images without a label are among `images`, in their own splits."""
    manifest = mapped_manifest(data, labels, replace(options, labels_optional=True), label_map)
    if out:
        refuse_among_images(out, manifest.entries)
    loose = [Path(name) for name, reason in manifest.skipped if reason == LOOSE]
    manifest.skipped = [(name, reason) for name, reason in manifest.skipped if reason != LOOSE]
    manifest.entries += [Entry(file.as_posix(), file, "", split_of(file.parent.name) or "train") for file in loose]
    manifest.skip(UNLABELLED, lambda entry: entry.left_out)
    unify_spellings(manifest)
    deep = check_images(manifest)
    if not manifest.entries:
        faults = "\n".join(describe_faults(manifest.skipped)) or "Check the path."
        raise DubioError(f"No images could be read from {manifest.origin}. {faults}")
    scale = _put_on_one_scale(manifest, deep)
    classes = sorted({entry.label for entry in manifest.entries} - {""}, key=natural_key)
    split = np.array([entry.split for entry in manifest.entries], dtype="U5")
    images = LabelledImages.of(manifest.entries, classes)
    dataset = Dataset(classes, images, split, manifest.layout, manifest.skipped, [], manifest.notes, scale)
    return replace(dataset, columns=other_columns(manifest.entries))


def mapped_manifest(
    data: object, labels: object, options: ReadOptions, label_map: object, *, with_unread: bool = False
) -> Manifest:
    """`with_unread` adds the images that the readers left out, such as those outside the class folders.

    That is for certifying and monitoring, so of data with a certify split it takes only that.
    """
    asked = checked_map(label_map)
    new_names = {old: new for old, new in options.own_map.items() if fold(old) not in map(fold, asked)} | asked
    if with_unread and "" not in asked:  # In a sample, an empty cell is an image that nobody has checked.
        new_names.pop("", None)
    manifest = read_manifest(data, labels, replace(options, mapped=options.mapped.union(map(fold, new_names))))
    if with_unread and (sample := [entry for entry in manifest.unread if entry.split == CERTIFY]):
        note(f"Using the {CERTIFY} split only.")
        if sample[0].row:
            manifest = replace(
                manifest, entries=[replace(each, split="train") for each in sample], skipped=[], unread=[]
            )
        else:
            return mapped_manifest(manifest.folders[0] / CERTIFY, None, options, label_map, with_unread=True)
    if with_unread:
        manifest.entries += [replace(entry, split="train") for entry in manifest.unread]
    if options.multi_label:
        read_tags(manifest, new_names, options.known_tags, optional=new_names.keys() - asked)
    elif new_names:
        map_labels(manifest, new_names, optional=new_names.keys() - asked)
    return manifest


def read_unlabelled(
    entries: list[Entry], scale: PixelScale | None, skipped: list[tuple[str, str]], known: Set[str]
) -> LabelledImages:
    """Check images that have no label, but for those whose pixels are `known`. Faults are added to `skipped`."""
    manifest = Manifest("", "", entries=entries, skipped=skipped)
    put_on_scale(manifest, check_images(manifest), scale)
    new = [entry for entry in manifest.entries if entry.pixel_digest not in known]
    return LabelledImages.of(new)


def announced(dataset: Dataset) -> Dataset:
    """Say what has been found, once all processes have found the same."""
    require_same_input(dataset.fingerprint())
    note(dataset.summary())
    return dataset


def checked_map(label_map: object) -> dict[str, str]:
    if label_map is not None and not isinstance(label_map, Mapping):
        raise ArgumentError(f"--label-map must be a dict such as {{'kitten': 'cat', 'Skip': None}}, not {label_map!r}.")
    return {cell_text(old): tidy(cell_text(new)) for old, new in (label_map or {}).items()}


def _require_room_to_train(manifest: Manifest) -> None:
    """This is the least that training takes, and it is better refused now than after hours of looking at images."""
    labelled = {entry.name: entry.label for entry in manifest.entries if entry.split == "train"}
    require_room(len(labelled) * (_BYTES_FOR_AN_IMAGE + _BYTES_FOR_A_SCORE * len(set(labelled.values()))))


def _require_images(manifest: Manifest, unlabelled: list[Entry], named: Mapping[str, str]) -> None:
    if not (manifest.entries or (named and unlabelled)):
        manifest.skipped += [(entry.name, UNLABELLED) for entry in unlabelled]
        cure = "\nTo start without labels, name the classes with --classes." if unlabelled and manifest.advice else ""
        raise no_labelled_images(manifest, cure)


def no_labelled_images(manifest: Manifest, cure: str) -> DubioError:
    cause = f"No images with labels could be read from {manifest.origin}. {manifest.explanation()}"
    return DubioError(cause.strip() + cure)


def check_images(manifest: Manifest) -> list[tuple[Entry, Levels]]:
    """Fill in the digests, and skip what cannot be read. Returns the images with more than 8 bits."""
    identify(manifest.entries, manifest.known)
    deep, partly_read = [], []
    for name, found in {entry.name: entry.examined for entry in manifest.entries}.items():
        manifest.skipped += [(name, found)] if isinstance(found, str) else []
        partly_read += [(name, reason) for reason in found.left_out] if isinstance(found, Examined) else []
    for entry in manifest.entries:
        if isinstance(entry.examined, Examined) and entry.examined.levels:
            deep.append((entry, entry.examined.levels))
    manifest.entries = [entry for entry in manifest.entries if entry.digest]
    manifest.notes += describe_faults(partly_read)
    return deep


def _put_on_one_scale(manifest: Manifest, deep: list[tuple[Entry, Levels]]) -> PixelScale | None:
    scale = choose_scale([levels for entry, levels in deep if entry.split != "test"])
    put_on_scale(manifest, deep, scale)
    return scale


def put_on_scale(manifest: Manifest, deep: list[tuple[Entry, Levels]], scale: PixelScale | None) -> None:
    """They were checked before the scale was known, and look different on it."""

    def rescale(entry: Entry) -> None:
        entry.source = on_scale(entry.source, scale)
        origin = entry.stats.mode, entry.stats.format, entry.stats.camera
        entry.stats = with_image(entry.source, SIDE, lambda image: stats_of(image, *origin))

    if deep and scale:
        list(map_ahead(rescale, (entry for entry, _ in deep), ahead=64))
        count = counted(len({entry.name for entry, _ in deep}), "image")
        manifest.notes.append(f"In the {count} with more than 8 bits, {scale}.")


def assemble(manifest: Manifest, classes: list[str], scale: PixelScale | None) -> Dataset:
    entries = manifest.entries
    images = LabelledImages.of(entries, classes)
    moved = keep_groups_in_one_split(manifest, images.groups)
    split = np.array([entry.split for entry in entries], dtype="U5")
    conflicts = find_conflicts(entries)
    return Dataset(
        classes,
        images,
        split,
        manifest.layout,
        manifest.skipped,
        conflicts,
        manifest.notes,
        scale,
        moved_to_train=moved,
        multi_label=manifest.multi_label,
    )
