"""Joining the manifests of several sources, or of one source's splits."""

import os
from collections import defaultdict
from pathlib import Path

from dubio._console import counted, some_of
from dubio._data.manifest import Entry, Manifest, label_key
from dubio._data.split_names import splits_among
from dubio._data.text import class_key, fold


def join_splits(parts: list[Manifest], origin: str) -> Manifest:
    manifest = Manifest(origin, parts[0].layout, advice=parts[0].advice)
    for part in parts:
        manifest.folders += part.folders
        manifest.entries += part.entries
        manifest.skipped += part.skipped
        manifest.unread += part.unread
        manifest.class_lists += part.class_lists
        manifest.notes += [note for note in part.notes if note not in manifest.notes]
        for reason, labels in part.suspects.items():
            manifest.suspects.setdefault(reason, set()).update(labels)
    if numbers := _numbers_beside_names(parts):
        manifest.suspects.setdefault("are numbers, where the rest of the data has names", set()).update(numbers)
    _tell_files_apart(manifest.entries)
    return manifest


def join_sources(parts: list[Manifest], names: list[str]) -> Manifest:
    """`names` are the sources' paths. One like `test.csv` or `test/labels.csv` is that split, unless it has its own."""
    paths = list(map(Path, names))
    by_folder = splits_among([path.parent.name if path.suffix else "" for path in paths])
    splits = [own or other for own, other in zip(splits_among([path.stem for path in paths]), by_folder, strict=True)]
    if any(split in (None, "train") for split in splits):
        for part, split in zip(parts, splits, strict=True):
            if split and {entry.split for entry in part.entries} == {"train"}:
                for entry in part.entries:
                    entry.split = split
    for position, (part, name) in enumerate(zip(parts, names, strict=True)):
        for entry in (*part.entries, *part.unread):
            if not isinstance(entry.source, Path):  # Every source counts its images in memory from 0.
                entry.name = f"{name or position}/{entry.name}"
    repeats = _drop_repeats(parts)
    manifest = join_splits(parts, some_of(part.origin for part in parts))
    manifest.layout = " and ".join(f"{part.origin} ({part.layout})" for part in parts)
    if repeats:
        manifest.notes.append(f"Left out {counted(repeats, 'label')} that an earlier source has for the same file.")
    return manifest


def _numbers_beside_names(parts: list[Manifest]) -> set[str]:
    """The labels of a part that has only numbers, if another has only names. They may stand for those names."""
    labels = [set(map(class_key, {entry.label for entry in part.entries})) - {"", "-1"} for part in parts]
    if not any(own and not any(map(str.isdecimal, own)) for own in labels):
        return set()
    return {label for own in labels if all(map(str.isdecimal, own)) for label in own}


def _drop_repeats(parts: list[Manifest]) -> int:
    """A newer table often holds the older one's rows, which are no second opinion."""
    seen: set[object] = set()
    repeats = 0
    for part in parts:
        keys = [(_file(e), label_key(e.label), fold(e.annotator), e.split, e.checked) for e in part.entries]
        rows = zip(part.entries, keys, strict=True)
        # Counts of votes are all kept, and `LabelledImages.people` averages those of one image.
        kept = [entry for entry, key in rows if not key[0] or entry.vote_count or key not in seen]
        repeats, part.entries = repeats + len(part.entries) - len(kept), kept
        seen.update(keys)
    return repeats


def _tell_files_apart(entries: list[Entry]) -> None:
    """Where one written name stands for different files, each goes by its own path."""
    sources = defaultdict(set)
    for entry in entries:
        if isinstance(entry.source, Path):
            sources[entry.name].add(entry.source)
    for entry in entries:
        if isinstance(entry.source, Path) and len(sources[entry.name]) > 1:
            entry.name = entry.source.as_posix()


def _file(entry: Entry) -> str:
    return os.path.abspath(entry.source) if isinstance(entry.source, Path) else ""  # noqa: PTH100 (never raises)
