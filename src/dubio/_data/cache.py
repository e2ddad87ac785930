"""Features of a frozen backbone, kept between runs."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from dubio._errors import DubioError
from dubio._outputs import Array

_WAIT_FOR_OTHER_RUNS = 600  # seconds


def cache_folder() -> Path:
    return Path(os.environ.get("DUBIO_CACHE") or user_cache_path("dubio", appauthor=False))


class FeatureCache:
    """One SQLite file for each backbone, whose transactions keep a killed or parallel run from tearing an entry."""

    def __init__(self, fingerprint: str) -> None:
        self._file = cache_folder() / f"features-{fingerprint[:32]}.sqlite"

    def read(self, keys: Iterable[str]) -> Iterator[Array | None]:
        with self._connection() as connection:
            for key in keys:
                rows = connection.execute("SELECT value FROM features WHERE key = ?", (key,)).fetchall()
                yield np.frombuffer(rows[0][0], "<f4") if rows else None

    def write(self, entries: Iterable[tuple[str, Array]]) -> None:
        rows = [(key, value.astype("<f4").tobytes()) for key, value in entries]
        with self._connection() as connection, connection:
            connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._file, timeout=_WAIT_FOR_OTHER_RUNS)) as connection:
                connection.execute("CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, value BLOB)")
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise DubioError(
                f"Cannot use the feature cache {self._file}: {error}.\n"
                "Free some disk space, delete that file, or set DUBIO_CACHE to another folder."
            ) from error
