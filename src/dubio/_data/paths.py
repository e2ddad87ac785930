"""Listing folders as a file manager does."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

from dubio._console import one_line, quoted
from dubio._data.text import natural_key
from dubio._errors import DubioError

_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "__pycache__", "$recycle.bin"}
_LITTER |= {"system volume information", "lost+found", "recycler", "network trash folder", "temporary items"}
# Network drives keep deleted files, snapshots and thumbnails in these.
_LITTER |= {"#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "@sharebin", "@tmp", "~snapshot"}
# `os.path` answers for a name that is too long, not allowed or like `~draft.csv`, where `Path` raises.
is_file, is_folder, exists, _expand_user = os.path.isfile, os.path.isdir, os.path.exists, os.path.expanduser


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(_expand_user(path))


def existing_path(given: str | os.PathLike[str]) -> Path:
    """The path that a user typed, or a message that says why it is not there."""
    text = os.fspath(given)
    if exists(path := expanded(text)) and text:
        return path
    if "://" in text:
        raise DubioError(f"{one_line(text)} is a web address. Download it and pass the local path.")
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


def list_if_allowed(folder: Path) -> tuple[list[Path], list[Path]]:
    try:
        return list_folder(folder)
    except DubioError:
        return [], []


def files_under(folder: Path, *, strict: bool = True) -> Iterator[Path]:
    """Every file at any depth. A folder that several links lead to is visited once."""
    seen: set[Path] = set()
    waiting = [folder]
    while waiting:
        current = waiting.pop()
        if (real := current.resolve()) not in seen:
            seen.add(real)
            folders, files = list_folder(current) if strict else list_if_allowed(current)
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
