"""Telling segmentation masks from photographs by their names."""

import re
from collections.abc import Sequence
from pathlib import Path

from dubio._console import counted, some_of
from dubio._data.manifest import Entry

_WORD = r"(?:masks?|seg|segmentations?|segmaps?|trimaps?|gt|ground[ _-]?truth|labels?|annotations?)"
_IN_NAME = re.compile(rf"[ _.-]{_WORD}(?:[ _-]?\d+)?$|^{_WORD}[ _.-]")
_FOLDER = re.compile(rf"(?:.*[ _-])?{_WORD}")
_PHOTO_FOLDER = re.compile(r"(?:.*[ _-])?(?:jpeg)?(?:images?|imgs?|photos?)")


def masks_among(entries: Sequence[Entry]) -> list[str]:
    """`x_mask.png` counts beside `x.png`, and `masks/` beside `images/`. Alone, they may show people in masks."""
    files = {entry.name: entry.source for entry in entries if isinstance(entry.source, Path)}
    # There may be millions of files, and making a path for each one's parent is slow.
    stems = {(file.parts[:-1], file.stem.lower()) for file in files.values()}
    parents = (Path(*parts) for parts in {parts for parts, _ in stems})
    folders = {folder for parent in parents for folder in (parent, *parent.parents)}
    with_photos = {folder.parent for folder in folders if _PHOTO_FOLDER.fullmatch(folder.name.lower())}
    of_masks = {each for each in folders if each.parent in with_photos and _FOLDER.fullmatch(each.name.lower())}

    def is_mask(file: Path) -> bool:
        bare, found = _IN_NAME.subn("", file.stem.lower())
        return bool(found and (file.parts[:-1], bare) in stems) or bool(
            of_masks and of_masks.intersection(file.parents)
        )

    return [name for name, file in files.items() if is_mask(file)]


def note_on_masks(entries: Sequence[Entry]) -> list[str]:
    if not (masks := masks_among(entries)):
        return []
    return [
        f"{counted(len(masks), 'image')} may be segmentation masks, but count as photos: {some_of(masks, 3)}. "
        "If they are, move them away, or pass a table of the photos alone."
    ]
