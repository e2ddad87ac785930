"""What is kept between runs: what image files held, which are copies, features, and networks in int8."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import PIL
from platformdirs import user_cache_path

from dubio._arrays import Array
from dubio._errors import DubioError

# Raise this with any change to decoding, glances, resizing, cropping or pooling. A test pins their results to it.
PREPROCESSING_VERSION = 2
_TABLE = "CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, value BLOB, checksum BLOB)"
_INSERT = "INSERT OR REPLACE INTO features VALUES (?, ?, ?)"
_WAIT_FOR_OTHER_RUNS = 600  # seconds
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("DUBIO_CACHE") or user_cache_path("dubio", appauthor=False))


def cached_files() -> list[Path]:
    """Only dubio's own, as DUBIO_CACHE may name a folder that holds other things."""
    patterns = (
        "features-*.sqlite*",
        "images-*.sqlite*",
        "copies-*.sqlite*",
        "int8-*.bin",
        "cifar-10/cifar-10-binary.tar.gz*",
    )
    return [file for pattern in patterns for file in cache_folder().glob(pattern)]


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
        stored = file.read_bytes() if file.exists() else b""
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() != checksum:
            content = make()
            file.write_bytes(content + hashlib.sha256(content).digest())
    return content


class Cache:
    """One SQLite file for each fingerprint, whose transactions keep a killed or parallel run from tearing an entry.

    An entry that fails its checksum, and a file that SQLite finds damaged, count as missing. So does all of an
    `optional` or `read_only` cache that is out of reach.
    """

    def __init__(self, kind: str, fingerprint: str, *, read_only: bool = False, optional: bool = False) -> None:
        name = hashlib.sha256(f"{fingerprint}/{PREPROCESSING_VERSION}/{PIL.__version__}".encode()).hexdigest()
        self._file = cache_folder() / f"{kind}-{name[:32]}.sqlite"
        self._read_only, self._optional = read_only, optional

    def read_bytes(self, keys: list[str]) -> list[bytes | None]:
        found: list[bytes | None] = [None] * len(keys)
        query = "SELECT CAST(value AS BLOB), CAST(checksum AS BLOB) FROM features WHERE key = ?"

        def fill(connection: sqlite3.Connection) -> None:
            for position, key in enumerate(keys):
                value, checksum = connection.execute(query, (key,)).fetchone() or (None, None)
                if value and checksum == _checksum(key, value):
                    found[position] = value

        if self._read_only:  # Predicting must not wait for a cache that is busy.
            address = f"{self._file.absolute().as_uri()}?mode=ro"
            with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0, uri=True)) as connection:
                fill(connection)
        elif keys:
            self._transact(fill)
        return found

    def write_bytes(self, values: dict[str, bytes]) -> None:
        if values and not self._read_only:
            entries = [(key, value, _checksum(key, value)) for key, value in values.items()]
            self._transact(lambda connection: connection.executemany(_INSERT, entries))

    def _transact(self, work: Callable[[sqlite3.Connection], object]) -> None:
        with suppress(DubioError) if self._optional else nullcontext(), _explained(self._file):
            try:
                with closing(sqlite3.connect(self._file, timeout=_WAIT_FOR_OTHER_RUNS)) as connection, connection:
                    connection.execute(_TABLE)
                    work(connection)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise
                self._file.unlink(missing_ok=True)


class FeatureCache(Cache):
    def __init__(self, fingerprint: str, *, read_only: bool = False) -> None:
        super().__init__("features", fingerprint, read_only=read_only)

    def read(self, keys: list[str]) -> list[Array | None]:
        return [np.frombuffer(value, "<f4") if value else None for value in self.read_bytes(keys)]

    def write(self, keys: list[str], features: Array) -> None:
        self.write_bytes({key: each.astype("<f4").tobytes() for key, each in zip(keys, features, strict=True)})


def _checksum(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).digest()


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        yield
    except (sqlite3.Error, OSError) as error:
        raise DubioError(
            f"Cannot use the cache file {file}: {error}.\n"
            "Free some disk space, delete that file, or set DUBIO_CACHE to another folder."
        ) from error
