"""Replacing files so that a crash leaves either all the old ones or all the new ones."""

import errno
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TextIO

import filelock

from dubio._errors import DubioError
from dubio._processes import from_main

CHECKPOINT_FILE = "checkpoint.safetensors"
# New files are written to the first folder. Renaming it to the second commits them, and they then move up one by one.
_PARTIAL, _INCOMING = ".partial", ".incoming"
_LOCK = ".lock"
_SCRATCH = re.compile(r"\.dubio-[0-9a-f]{16}\.partial")  # the hidden folder in which `creating_folder` works
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def claimed(folder: Path, names: Iterable[str]) -> Iterator[None]:
    """Become the folder's only writer, and make sure before any long work that the named files can be replaced."""
    with ExitStack() as stack:
        from_main(lambda: stack.enter_context(_locked(folder, names)))
        yield


@contextmanager
def _locked(folder: Path, names: Iterable[str]) -> Iterator[None]:
    new = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        with ExitStack() as stack:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_holding(folder / _LOCK, folder, "folder"))
                _lock_of(folder / CHECKPOINT_FILE).unlink(missing_ok=True)  # A killed training may have left it.
            for file in filter(Path.exists, (folder / name for name in names)):
                with writing(file):
                    os.replace(file, file)  # noqa: PTH105 - It changes nothing, but fails as replacing the file would.
            yield
    finally:
        with suppress(OSError):  # The folders that were made here stay only if they now hold something.
            for path in new:
                path.rmdir()


@contextmanager
def _holding(lock_file: Path, target: Path, kind: str) -> Iterator[None]:
    """The system releases the lock if the process dies, and the next holder then deletes its file."""
    lock = filelock.FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise DubioError(f"Another dubio is writing to {target}. Wait for it, or choose another {kind}.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses to delete a locked file, and deletes it on release.
            lock_file.unlink()
        lock.release()


def _lock_of(path: Path) -> Path:
    """A hidden file beside `path`. Its name is a hash, which is never too long, and is no name of the user's."""
    digest = hashlib.sha256(os.fsencode(os.path.normcase(path.name))).hexdigest()
    return path.parent / f".dubio-{digest[:16]}{_LOCK}"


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
    """Whether the folder holds nothing but what unfinished work leaves."""
    leftovers = (_LOCK, _PARTIAL, CHECKPOINT_FILE, CHECKPOINT_FILE + _PARTIAL, ".DS_Store")
    return all(child.name in (*leftovers, _lock_of(folder / CHECKPOINT_FILE).name) for child in folder.iterdir())


@contextmanager
def replacing_file(file: Path, *, keep_partial: bool = False) -> Iterator[Path]:
    """Yields the path to write, NAME.partial, which replaces `file` once it is whole. A second writer is refused."""
    partial = file.with_name(file.name + _PARTIAL)
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with _holding(_lock_of(file), file, "file"):
            partial.unlink(missing_ok=True)  # It might be a link to some other file.
            try:
                yield partial
                _flush_to_disk(partial)
                partial.replace(file)
            finally:
                if partial.exists() and not (keep_partial and partial.stat().st_size):
                    partial.unlink()


@contextmanager
def creating_folder(folder: Path) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `folder` once it is whole. That must be new or empty."""
    lock_file = _lock_of(folder)
    partial = lock_file.with_suffix(_PARTIAL)
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder.parent)
        with _holding(lock_file, folder, "folder"):
            partial.mkdir()  # On Windows, only its owner could open a folder from `tempfile`.
            try:
                yield partial
                if folder.exists():
                    folder.rmdir()
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    """Delete the hidden folders that killed runs of `creating_folder` have left here."""
    for scratch in list(parent.glob(f".*{_PARTIAL}")):
        with suppress(DubioError, OSError):  # It is in use, or belongs to another user.
            if _SCRATCH.fullmatch(scratch.name):
                with _holding(scratch.with_suffix(_LOCK), scratch, "folder"):
                    shutil.rmtree(scratch)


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
        cure = "Free some space, and run this again" if error.errno in NO_SPACE else "Choose another place"
        if isinstance(error, PermissionError):
            cure = "Close it if another program has it open, or allow writing there"
        raise DubioError(f"Cannot write {path}: {error.strerror or error}. {cure}.") from error


def _flush_to_disk(file: Path) -> None:
    with file.open("r+b") as written:
        os.fsync(written.fileno())


def _move_up(folder: Path) -> None:
    incoming = folder / _INCOMING
    if incoming.is_dir() and not incoming.is_symlink():
        for file in list(incoming.iterdir()):
            with writing(folder / file.name):
                file.replace(folder / file.name)
        incoming.rmdir()
