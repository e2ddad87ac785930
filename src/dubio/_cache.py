"""What is kept between runs: what image files held, which are copies, features, and networks in int8."""

import hashlib
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import PIL
from platformdirs import user_cache_path

from dubio._arrays import Array
from dubio._console import note
from dubio._errors import DubioError

# Raise this with any change to decoding, resizing, cropping or pooling. A test pins their results to it.
PREPROCESSING_VERSION = 3
_TABLE = "CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, value BLOB, checksum BLOB)"
_INSERT = "INSERT OR REPLACE INTO features VALUES (?, ?, ?)"
# The times of use have their own table, as changing a row of the first would write its whole value again.
_USES = (
    "CREATE TABLE IF NOT EXISTS uses (key TEXT PRIMARY KEY, time INTEGER) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS uses_by_time ON uses (time)",
)
_BYTES_IN_USE = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
_WAIT_FOR_OTHER_RUNS = 10  # seconds; a transaction takes far less, unless its process has been paused
_HELD: set[Path] = set()  # the files for which that was not enough. Nobody waits for them again until they are free.
_CHECKSUM_BYTES = 32
_EVICTED_AT_ONCE = 64
_UNUSED_FOR = 30 * 24 * 3600  # seconds
# DUBIO_CACHE may name a folder that holds other things, so only files with exactly these names are touched.
_DATABASE = re.compile(
    r"(?P<kind>features|files|images|copies)-(?:(?P<preprocessing>\d+)-(?P<pillow>[^-]+)-)?[0-9a-f]{32}"
    r"\.sqlite(?:-journal|-wal|-shm)?"
)
_NETWORK = re.compile(r"int8-.*[0-9a-f]{16}.*\.bin")


def cache_folder() -> Path:
    return Path(os.environ.get("DUBIO_CACHE") or _default_folder())


def cached_files() -> list[Path]:
    return [*_computed_files(cache_folder()), *cache_folder().glob("cifar-10/cifar-10-binary.tar.gz*")]


def clear_cache() -> None:
    for file in cached_files():
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise DubioError(f"Cannot delete {file}: {error.strerror}. Is another dubio using it?") from error


def cached_bytes(name: str, make: Callable[[], bytes]) -> bytes:
    """The file ends with its checksum, so one that is damaged or half written is made again."""
    file = cache_folder() / name
    with _explained(file):
        _prepare(file)
        stored = file.read_bytes()
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() != checksum:
            content = make()
            file.write_bytes(content + hashlib.sha256(content).digest())
    return content


class Cache:
    """One SQLite file for each fingerprint, whose transactions keep a killed or parallel run from tearing an entry.

    An entry that fails its checksum, and a file that SQLite finds damaged or that another process keeps locked, count
    as missing. So does all of an `optional` or `read_only` cache that is out of reach.

    With `max_bytes`, the least recently used entries make room for new ones. Those that this object has used stay, or
    each pass over a data set that is larger than the cache would push out the entries that the next pass needs first.
    """

    def __init__(
        self,
        kind: str,
        fingerprint: str,
        *,
        read_only: bool = False,
        optional: bool = False,
        max_bytes: int | None = None,
    ) -> None:
        name = hashlib.sha256(fingerprint.encode()).hexdigest()[:32]
        self._file = cache_folder() / f"{kind}-{PREPROCESSING_VERSION}-{PIL.__version__}-{name}.sqlite"
        self._kind, self._read_only, self._optional, self._max_bytes = kind, read_only, optional, max_bytes
        self._opened = time.time_ns()

    def read_bytes(self, keys: list[str]) -> list[bytes | None]:
        found: list[bytes | None] = [None] * len(keys)
        query = "SELECT CAST(value AS BLOB), CAST(checksum AS BLOB) FROM features WHERE key = ?"

        def fill(connection: sqlite3.Connection) -> None:
            for position, key in enumerate(keys):
                value, checksum = connection.execute(query, (key,)).fetchone() or (None, None)
                if value and checksum == _checksum(key, value):
                    found[position] = value

        def fill_and_mark(connection: sqlite3.Connection) -> None:
            fill(connection)
            self._mark_used(connection, [key for key, value in zip(keys, found, strict=True) if value])

        if self._read_only:  # Predicting must not wait for a cache that is busy.
            address = f"{self._file.absolute().as_uri()}?mode=ro"
            with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0, uri=True)) as connection:
                fill(connection)
        elif keys:
            self._transact(fill_and_mark)
        return found

    def write_bytes(self, values: dict[str, bytes]) -> None:
        def insert(connection: sqlite3.Connection) -> None:
            if self._make_room(connection):
                connection.executemany(_INSERT, [(key, value, _checksum(key, value)) for key, value in values.items()])
                self._mark_used(connection, list(values))

        if values and not self._read_only:
            self._transact(insert)

    def _mark_used(self, connection: sqlite3.Connection, keys: list[str]) -> None:
        if self._max_bytes:
            connection.executemany("INSERT OR REPLACE INTO uses VALUES (?, ?)", [(key, self._opened) for key in keys])

    def _make_room(self, connection: sqlite3.Connection) -> bool:
        if not self._max_bytes:
            return True
        for other in _computed_files(self._file.parent):  # The limit is for all files of this kind together.
            if other.name.startswith(f"{self._kind}-") and not other.name.startswith(self._file.name):
                with suppress(OSError):
                    other.unlink()
        oldest = "SELECT key FROM uses WHERE time < ? ORDER BY time LIMIT ?"
        while connection.execute(_BYTES_IN_USE).fetchall()[0][0] >= self._max_bytes:
            if not (keys := connection.execute(oldest, (self._opened, _EVICTED_AT_ONCE)).fetchall()):
                return False
            connection.executemany("DELETE FROM features WHERE key = ?", keys)
            connection.executemany("DELETE FROM uses WHERE key = ?", keys)
        return True

    def _transact(self, work: Callable[[sqlite3.Connection], object]) -> None:
        with suppress(DubioError) if self._optional else nullcontext(), _explained(self._file):
            _prepare(self._file)
            patience = 0 if self._file in _HELD else _WAIT_FOR_OTHER_RUNS
            try:
                with closing(sqlite3.connect(self._file, timeout=patience)) as connection, connection:
                    # Waiting for the disk would take most of the time with a million entries, whose index is written
                    # at random places. Only a power cut can then damage the file, which is noticed.
                    connection.execute("PRAGMA synchronous = OFF")
                    for statement in (_TABLE, *(_USES if self._max_bytes else ())):
                        connection.execute(statement)
                    work(connection)
                    changed = connection.total_changes  # Reading may succeed while another process is writing.
            except sqlite3.DatabaseError as error:
                if (code := error.sqlite_errorcode & 0xFF) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    self._file.unlink(missing_ok=True)
                elif code != sqlite3.SQLITE_BUSY:
                    raise
                elif patience:
                    _HELD.add(self._file)
                    note(f"Another dubio, perhaps a paused one, holds {self._file}. Going on without it meanwhile.")
            else:
                if changed:
                    _HELD.discard(self._file)


class FeatureCache(Cache):
    def __init__(self, fingerprint: str, *, read_only: bool = False) -> None:
        super().__init__("features", fingerprint, read_only=read_only)

    def read(self, keys: list[str]) -> list[Array | None]:
        return [np.frombuffer(value, "<f4") if value else None for value in self.read_bytes(keys)]

    def write(self, keys: list[str], features: Array) -> None:
        self.write_bytes({key: each.astype("<f4").tobytes() for key, each in zip(keys, features, strict=True)})


def _checksum(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).digest()


def _default_folder() -> Path:
    return user_cache_path("dubio", appauthor=False)


def _computed_files(folder: Path) -> list[Path]:
    return [file for file in folder.glob("*-*") if _DATABASE.fullmatch(file.name) or _NETWORK.fullmatch(file.name)]


def _prepare(file: Path) -> None:
    """Create the file or record its use, keep the cache private, as it holds pictures, and delete what is stale."""
    folder = file.parent
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder == _default_folder():  # A folder that the user made may have other uses.
        with suppress(OSError):
            folder.chmod(0o700)
    with suppress(OSError):  # A file that cannot be written may still be read.
        file.touch(0o600)  # SQLite gives its journal the same mode.
    for each in _computed_files(folder):
        with suppress(OSError):  # It is in use, or belongs to another user.
            if _is_stale(each):
                each.unlink()
            elif each.lstat().st_mode & 0o077 and not each.is_symlink():
                each.chmod(0o600)


def _is_stale(file: Path) -> bool:
    """Features are slow to compute, so they stay while they are valid. Another installation may still use the rest."""
    if name := _DATABASE.fullmatch(file.name):
        preprocessing = int(name["preprocessing"] or 0)
        if preprocessing < PREPROCESSING_VERSION:
            return True
        if (name["kind"], preprocessing, name["pillow"]) == ("features", PREPROCESSING_VERSION, PIL.__version__):
            return False
    return time.time() - file.stat().st_mtime > _UNUSED_FOR


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise DubioError(
            f"Cannot use the cache file {file}: {error}.\n"
            "Free some disk space, delete that file, or set DUBIO_CACHE to another folder."
        ) from error
