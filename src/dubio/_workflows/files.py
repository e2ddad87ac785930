"""Replacing files so that a crash leaves either all the old ones or all the new ones."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from dubio._errors import DubioError

# New files are written to the first folder. Renaming it to the second commits them, and they then move up one by one.
_PARTIAL, _INCOMING = ".partial", ".incoming"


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
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
            partial.rename(folder / _INCOMING)
            _move_up(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def current(folder: Path, name: str) -> Path:
    incoming = folder / _INCOMING / name
    return incoming if incoming.exists() else folder / name


def is_empty(folder: Path) -> bool:
    return all(child.name in (_PARTIAL, ".DS_Store") for child in folder.iterdir())


@contextmanager
def replacing_text(file: Path) -> Iterator[TextIO]:
    with writing(file):
        if file.exists() and not file.is_file():  # Such as /dev/stdout, which must not be renamed over.
            with file.open("w", encoding="utf-8", newline="") as stream:
                yield stream
            return
        target = file.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{os.getpid()}{_PARTIAL}")
        try:
            with partial.open("w", encoding="utf-8", newline="") as stream:
                yield stream
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DubioError(f"Cannot write {path}: {error.strerror or error}. Choose another --out.") from error


def _move_up(folder: Path) -> None:
    incoming = folder / _INCOMING
    if incoming.is_dir() and not incoming.is_symlink():
        for file in list(incoming.iterdir()):
            file.replace(folder / file.name)
        incoming.rmdir()
