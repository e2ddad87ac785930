"""Keeping output folders out of the images, where a later training would take them for a class."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dubio._data.manifest import Entry
from dubio._data.paths import is_path
from dubio._data.split_names import split_of
from dubio._errors import DubioError
from dubio._settings import user_path


def refuse_inside(out: Path, folder: Path) -> None:
    if out.resolve().is_relative_to(folder.resolve()):
        raise DubioError(f"{out} is inside {folder}, where it would be taken for a class. Choose another --out.")


def sources_of(data: object, labels: object) -> list[object]:
    return list(data) if labels is None and isinstance(data, list | tuple) else [data]


def refuse_inside_any(out: Path, sources: Sequence[object]) -> None:
    for source in filter(is_path, sources):
        refuse_inside(out, user_path("data", source))


def refuse_among_images(out: Path, entries: Sequence[Entry]) -> None:
    """Refuse a place inside a folder of these images, or inside one that holds several such folders.

    The working folder and those above it hold a whole project, so output may go there.
    """
    folders = {each.resolve() for each in {entry.source.parent for entry in entries if isinstance(entry.source, Path)}}
    parents = Counter(folder.parent for folder in folders if not split_of(folder.name))
    for folder in sorted(folders.union(parent for parent, count in parents.items() if count > 1)):
        if not Path.cwd().resolve().is_relative_to(folder):
            refuse_inside(out, folder)
