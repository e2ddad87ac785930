"""Images that have no label yet: empty cells, photos outside the class folders, and those in --unlabelled."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from dubio._data.checks import Check, deciding
from dubio._data.images import looks_like_image
from dubio._data.manifest import LOOSE, Entry, Manifest
from dubio._data.masks import masks_among
from dubio._data.paths import existing_path, files_under
from dubio._data.split_names import split_of
from dubio._data.text import tidy
from dubio._errors import ArgumentError, DubioError
from dubio._settings import user_path

UNLABELLED = "no label"  # as the reason that an image is skipped
# Each one costs a pass through the backbone, and a person labels only a few hundred in a round.
MOST_SUGGESTED = 2_000


def unlabelled_folder(given: object) -> Path | None:
    if given is None:
        return None
    if not (folder := existing_path(user_path("unlabelled", given, "a folder"))).is_dir():
        raise ArgumentError(f"--unlabelled must be a folder of images, and {folder} is a file.")
    return folder


def add_unlabelled(manifest: Manifest, folder: Path | None, added: Sequence[Entry] = ()) -> None:
    """Add an entry without a label for each photo beside the class folders, and each new one in `folder` or `added`."""
    loose = {name for name, reason in manifest.skipped if reason == LOOSE and not _is_held_out(Path(name).parent)}
    manifest.skipped = [(name, reason) for name, reason in manifest.skipped if name not in loose]
    found = [Entry(name, Path(name), "") for name in sorted(loose)]
    if folder:
        found += _unlisted(folder, [*manifest.entries, *found, *(each for each in manifest.unread if each.row)])
    if added:
        listed = {_key(entry.source) for entry in manifest.entries + found if isinstance(entry.source, Path)}
        found += [entry for entry in added if _key(Path(str(entry.source))) not in listed]
    unwanted = {name for name, _ in manifest.skipped}.union(masks_among(manifest.entries + found) if found else ())
    manifest.entries += [entry for entry in found if entry.name not in unwanted]


def take_unlabelled(manifest: Manifest) -> list[Entry]:
    """Remove the training images that nobody has labelled, and return one entry for each."""
    labelled = {entry.name for entry in manifest.entries if tidy(entry.label)}
    taken = {e.name: e for e in manifest.entries if e.name not in labelled and e.split != "test" and not e.left_out}
    manifest.entries = [entry for entry in manifest.entries if entry.name not in taken]
    return list(taken.values())


def checked_as_no_class(entries: Sequence[Entry], checks: Sequence[Check]) -> list[Entry]:
    """The examples that the test for unfamiliar images learns from. A test image teaches nothing."""
    decided = zip(entries, deciding(checks, entries), strict=True) if checks else ()
    return [entry for entry, check in decided if check and check.verdict == "no class" and entry.split != "test"]


def random_key(name: str) -> bytes:
    """Sorting by it shuffles names, and keeps their order when others are added."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).digest()


def _unlisted(folder: Path, entries: list[Entry]) -> list[Entry]:
    """The folder may hold labelled images too, as when a table lists only some of them."""
    if not (files := list(filter(looks_like_image, files_under(folder)))):
        raise DubioError(f"There are no images in {folder} (--unlabelled) or its subfolders. Check the path.")
    listed = {_key(entry.source) for entry in entries if isinstance(entry.source, Path)}
    names, home = {entry.name for entry in entries}, _home_of_table(entries)

    def name_of(file: Path) -> str:
        """As the table would write it, unless that name is taken."""
        full = Path(os.path.abspath(file))  # noqa: PTH100 (`resolve` would follow links)
        name = (full.relative_to(home) if home and full.is_relative_to(home) else file).as_posix()
        return full.as_posix() if name in names else name

    return [Entry(name_of(file), file, "") for file in files if _key(file) not in listed]


def _home_of_table(entries: list[Entry]) -> Path | None:
    """The folder of the first table, if its paths start there."""
    entry = next((entry for entry in entries if entry.row), None)
    if not (entry and entry.row and (table := entry.row.table.file)) or Path(entry.name).is_absolute():
        return None
    return Path(os.path.abspath(table.parent)) if table.parent / entry.name == entry.source else None  # noqa: PTH100


def _is_held_out(folder: Path) -> bool:
    return split_of(folder.name) in ("val", "test")


def _key(file: Path) -> str:
    """It ignores case, as macOS and Windows open a file under any."""
    return os.path.realpath(file).casefold()
