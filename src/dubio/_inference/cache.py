"""Features of a frozen backbone, and networks in int8, kept between runs."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from dubio._arrays import Array
from dubio._errors import DubioError

_WAIT_FOR_OTHER_RUNS = 600  # seconds
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("DUBIO_CACHE") or user_cache_path("dubio", appauthor=False))


def cached_files() -> list[Path]:
    """Only dubio's own, as DUBIO_CACHE may name a folder that holds other things."""
    patterns = ("features-*.sqlite*", "int8-*.bin", "cifar-10/cifar-10-binary.tar.gz*")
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


class FeatureCache:
    """One SQLite file for each backbone, whose transactions keep a killed or parallel run from tearing an entry."""

    def __init__(self, fingerprint: str) -> None:
        self._file = cache_folder() / f"features-{fingerprint[:32]}.sqlite"

    def read(self, keys: list[str]) -> list[Array | None]:
        with self._connection() as connection:
            rows = [connection.execute("SELECT value FROM features WHERE key = ?", (key,)).fetchone() for key in keys]
        return [np.frombuffer(row[0], "<f4") if row else None for row in rows]

    def write(self, keys: list[str], features: Array) -> None:
        with self._connection() as connection, connection:
            entries = zip(keys, (each.astype("<f4").tobytes() for each in features), strict=True)
            connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", entries)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with _explained(self._file), closing(sqlite3.connect(self._file, timeout=_WAIT_FOR_OTHER_RUNS)) as connection:
            connection.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, value BLOB)")
            yield connection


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
