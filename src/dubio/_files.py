"""Replacing files so that a crash leaves either all the old ones or all the new ones."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from dubio._errors import DubioError

CHECKPOINT_FILE = "checkpoint.safetensors"
# New files are written to the first folder. Renaming it to the second commits them, and they then move up one by one.
_PARTIAL, _INCOMING = ".partial", ".incoming"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def replacing_in(folder: Path) -> Iterator[Path]:
    """Yields a folder whose files then replace those in `folder`. Read them through `current`."""
    partial = folder / _PARTIAL
    try:
        with writing(folder):
            _move_up(folder)
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            yield partial
            for file in partial.iterdir():
                _flush_to_disk(file)
            partial.rename(folder / _INCOMING)
            _move_up(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def current(folder: Path, name: str) -> Path:
    incoming = folder / _INCOMING / name
    return incoming if incoming.exists() else folder / name


def is_empty(folder: Path) -> bool:
    """But for what unfinished work leaves."""
    leftovers = (_PARTIAL, CHECKPOINT_FILE, CHECKPOINT_FILE + _PARTIAL, ".DS_Store")
    return all(child.name in leftovers for child in folder.iterdir())


@contextmanager
def replacing_file(file: Path, *, keep_partial: bool = False) -> Iterator[Path]:
    """Yields the path to write, NAME.partial, which replaces `file` once it is whole."""
    partial = file.with_name(file.name + _PARTIAL)
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)  # It might be a link to some other file.
        try:
            yield partial
            _flush_to_disk(partial)
            partial.replace(file)
        finally:
            if partial.exists() and not (keep_partial and partial.stat().st_size):
                partial.unlink()


@contextmanager
def replacing_text(file: Path) -> Iterator[TextIO]:
    """If the work is stopped, what it has written stays in NAME.partial."""
    with writing(file):
        special = file.exists() and not file.is_file()  # Such as /dev/stdout, which must not be renamed over.
        target = nullcontext(file) if special else replacing_file(file.resolve(), keep_partial=True)
        with target as path, path.open("w", encoding="utf-8", newline="") as stream:
            yield stream


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cure = "Free some space, and run this again" if error.errno in _NO_SPACE else "Choose another --out"
        raise DubioError(f"Cannot write {path}: {error.strerror or error}. {cure}.") from error


def _flush_to_disk(file: Path) -> None:
    with file.open("r+b") as written:
        os.fsync(written.fileno())


def _move_up(folder: Path) -> None:
    incoming = folder / _INCOMING
    if incoming.is_dir() and not incoming.is_symlink():
        for file in list(incoming.iterdir()):
            file.replace(folder / file.name)
        incoming.rmdir()
