"""Listing folders as a file manager does, and finding the file that a written path means."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dubio._console import quoted
from dubio._data.images import has_image_suffix
from dubio._data.text import fold, natural_key
from dubio._errors import DubioError

_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "__pycache__", "$recycle.bin"}
_LITTER |= {"system volume information", "lost+found"}
# `os.path` answers False for a name that is too long or not allowed, where `Path` raises.
_is_file, _is_folder = os.path.isfile, os.path.isdir
_SAMPLE_CELLS = 200


def existing_path(given: str | os.PathLike[str]) -> Path:
    """The path that a user typed, or a message that says why it is not there."""
    text = os.fspath(given)
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (`Path.expanduser` raises on a name like `~draft.csv`)
    if text and os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises on a name that is too long)
        return path
    if "://" in text:
        raise DubioError(f"{text} is a web address. Download it and pass the local path.")
    where = "" if path.is_absolute() else f" (looked in {Path.cwd()})"
    raise DubioError(f"There is no file or folder {quoted([text])}{where}. Check the path.")


def list_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the files of one folder."""
    try:
        paths = [path for path in folder.iterdir() if not _is_litter(path.name)]
        paths.sort(key=lambda path: natural_key(path.name))
        folders = {path for path in paths if path.is_dir()}
        return [p for p in paths if p in folders and not _leads_back(p)], [p for p in paths if p not in folders]
    except OSError as error:
        raise DubioError(f"Cannot list the folder {folder}: {error.strerror}.") from error


def files_under(folder: Path) -> Iterator[Path]:
    """Every file at any depth. A folder that several links lead to is visited once."""
    seen: set[Path] = set()
    waiting = [folder]
    while waiting:
        current = waiting.pop()
        if (real := current.resolve()) not in seen:
            seen.add(real)
            folders, files = list_folder(current)
            yield from files
            waiting.extend(reversed(folders))


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def _leads_back(folder: Path) -> bool:
    """Whether this is a link to a folder above it, which would pull the other classes into this one."""
    if not folder.is_symlink():
        return False
    target = folder.resolve()
    return any(parent.resolve().is_relative_to(target) for parent in folder.parents)


class FileFinder:
    """Looks under several base folders. It lists each folder at most once, as a table may have millions of rows."""

    def __init__(self, bases: Iterable[Path]) -> None:
        self.bases = list({base.resolve(): base for base in bases}.values())
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, written: str) -> Path | None:
        found = self.candidates(written)
        if len(found) > 1:
            raise DubioError(
                f"'{written}' could be {found[0].absolute()} or {found[1].absolute()}. "
                "Write its full path, with the extension, in the table."
            )
        return found[0] if found else None

    def candidates(self, written: str) -> list[Path]:
        """The different files that match exactly or, failing that, as Windows or macOS would match them."""
        found = [path for base in self.bases if _is_file(path := base / written)]
        if not found and "\0" not in written:
            portable = Path(os.path.expanduser(written.strip().replace("\\", "/")))  # noqa: PTH111
            found = [path for base in self.bases if _is_file(path := base / portable)]
            found = found or [path for base in self.bases for path in self._loose_matches(base, portable.parts)]
        return found if len(found) < 2 else list({path.resolve(): path for path in reversed(found)}.values())[::-1]

    def _loose_matches(self, base: Path, parts: Sequence[str]) -> list[Path]:
        if not parts:
            return []
        folders = [base]
        for part in parts[:-1]:
            exact = [folder / part for folder in folders if _is_folder(folder / part)]
            folders = exact or [path for folder in folders for path in self._listing(folder).get(fold(part), [])]
        return [path for folder in folders for path in self._listing(folder).get(fold(parts[-1]), []) if _is_file(path)]

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        """A folder's entries by folded name, and its images also by that name without the extension."""
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            folders, files = _list_if_allowed(folder)
            for path in folders + files:
                listing[fold(path.name)].append(path)
                if has_image_suffix(path.name):
                    listing[fold(path.stem)].append(path)
        return self._listings[folder]


def find_files(written: Sequence[str], table: Path | None) -> list[Path]:
    """The file for each cell of a table. A cell that matches no file gives a path that does not exist."""
    home = Path() if table is None else table.parent
    found = _find_all(written, [Path(), home])
    if table is not None and not any(found):
        found = _find_all(written, _image_folders(written, table))
    return [path or home / text for path, text in zip(found, written, strict=True)]


def _image_folders(written: Sequence[str], table: Path) -> list[Path]:
    """Published data sets often list bare names, with the files in a folder beside the table."""
    beside, _ = _list_if_allowed(table.parent)
    sample = written[:: 1 + len(written) // _SAMPLE_CELLS]
    holding = [folder for folder in beside if any(map(FileFinder([folder]).candidates, sample))]
    return [folder for folder in holding if fold(folder.name) == fold(table.stem)] or holding


def _find_all(written: Sequence[str], bases: list[Path]) -> list[Path | None]:
    finder = FileFinder(bases)
    return [finder.find(text) for text in written]


def _list_if_allowed(folder: Path) -> tuple[list[Path], list[Path]]:
    try:
        return list_folder(folder)
    except DubioError:
        return [], []
