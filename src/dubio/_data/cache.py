"""Features of a frozen backbone, kept between runs."""

import itertools
import os
import sqlite3
from collections.abc import Iterator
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

    def read(self, keys: list[list[str]]) -> list[Array | None]:
        """`keys` has a row for each image and a key for each view. Gives [views, width], or None if any is missing."""
        query = "SELECT value FROM features WHERE key = ?"
        with self._connection() as connection:
            found = [[connection.execute(query, (key,)).fetchone() for key in row] for row in keys]
        return [np.array([np.frombuffer(value, "<f4") for (value,) in row]) if all(row) else None for row in found]

    def write(self, keys: list[list[str]], features: list[Array]) -> None:
        values = (view.astype("<f4").tobytes() for views in features for view in views)
        with self._connection() as connection, connection:
            entries = zip(itertools.chain.from_iterable(keys), values, strict=True)
            connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", entries)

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
