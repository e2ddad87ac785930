"""Images that have no label yet: empty cells, photos outside the class folders, and photos that a table leaves out."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from dubio._data.images import has_image_suffix
from dubio._data.manifest import LOOSE, Entry, Manifest
from dubio._data.masks import masks_among
from dubio._data.paths import list_if_allowed
from dubio._data.readers.options import ReadOptions
from dubio._data.readers.table_sources import TABLE_SUFFIXES, open_table
from dubio._data.readers.tables import list_table_images
from dubio._data.split_names import split_of, split_within
from dubio._data.text import tidy
from dubio._errors import DubioError

NO_LABEL = "no label"
# Each one costs a pass through the backbone, and a person labels only a few hundred in a round.
MOST_SUGGESTED = 2_000


def add_unlisted(manifest: Manifest) -> None:
    """Add an entry without a label for each photo that lies among the training images, but that DATA does not list."""
    loose = {name for name, reason in manifest.skipped if reason == LOOSE and not _is_held_out(Path(name).parent)}
    manifest.skipped = [(name, reason) for name, reason in manifest.skipped if name not in loose]
    found = [Entry(name, Path(name), "") for name in sorted(loose)] + _beside_tables(manifest.entries)
    unwanted = {name for name, _ in manifest.skipped}.union(masks_among(manifest.entries + found) if found else ())
    manifest.entries += [entry for entry in found if entry.name not in unwanted]


def take_unlabelled(manifest: Manifest) -> list[Entry]:
    """Remove the training images that nobody has labelled, and return one entry for each."""
    labelled = {entry.name for entry in manifest.entries if tidy(entry.label)}
    taken = {e.name: e for e in manifest.entries if e.name not in labelled and e.split != "test" and not e.left_out}
    manifest.entries = [entry for entry in manifest.entries if entry.name not in taken]
    return list(taken.values())


def random_key(name: str) -> bytes:
    """Sorting by it shuffles names, and keeps their order when others are added."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).digest()


def _beside_tables(entries: list[Entry]) -> list[Entry]:
    """Only the folders of the table and of its images are searched, as any other may be a test set."""
    rows = [(entry, entry.source) for entry in entries if entry.row and isinstance(entry.source, Path)]
    tables = {entry.row.table.file for entry, _ in rows if entry.row and entry.row.table.file}
    examples = {file.parent: (entry.name, file) for entry, file in rows if entry.split != "test"}
    # A new name is written as the table writes its neighbour's.
    prefixes = {
        folder: name.removesuffix(file.name) if name.endswith(file.name) else None
        for folder, (name, file) in examples.items()
    }
    for table in tables:
        if any(table.parent in folder.parents for folder in examples):
            prefixes.setdefault(table.parent, "")
    known, names = {_key(file) for _, file in rows}, {entry.name for entry in entries}
    files = [
        (file, file.as_posix() if prefix is None or prefix + file.name in names else prefix + file.name)
        for folder, prefix in prefixes.items()
        for file in list_if_allowed(folder)[1]
        if has_image_suffix(file.name) and _key(file) not in known
    ]
    held_out = _listed_for_testing(tables) if files else set()
    named = {_key(file): (file, name) for file, name in files if _key(file) not in held_out}
    found = []
    for file, name in named.values():
        found.append(Entry(file.as_posix() if name in names else name, file, ""))
        names.add(name)
    return found


def _listed_for_testing(tables: set[Path]) -> set[str]:
    """`test.csv` often shares a folder of images with `train.csv`."""
    listed = set()
    for file in {file for table in tables for file in list_if_allowed(table.parent)[1]} - tables:
        if file.suffix.lower() in TABLE_SUFFIXES and split_within(file.stem)[0] in ("val", "test"):
            with suppress(DubioError):
                sources = (entry.source for entry in list_table_images(open_table(file), ReadOptions()).entries)
                listed |= {_key(source) for source in sources if isinstance(source, Path)}
    return listed


def _is_held_out(folder: Path) -> bool:
    return split_of(folder.name) in ("val", "test")


def _key(file: Path) -> str:
    """It ignores case, as macOS and Windows open a file under any."""
    return os.path.abspath(file).casefold()  # noqa: PTH100 (never raises)
