"""A run's checks on disk. They are only ever added to, and no training replaces their file."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

from dubio._data.checks import Check
from dubio._data.paths import exists
from dubio._errors import DubioError

CHECKS_FILE = "checks.sqlite"
# The labels of a sample lie apart, as a model that had learnt them could not be certified on them.
SAMPLE_CHECKS_FILE = "sample-checks.sqlite"
_COLUMNS = ", ".join(each.name for each in fields(Check))
_TABLE = f"CREATE TABLE IF NOT EXISTS checks ({_COLUMNS}, UNIQUE (time, image, name, verdict, label))"
_INSERT = f"INSERT OR IGNORE INTO checks VALUES ({', '.join('?' * len(fields(Check)))})"
_SECONDS_TO_WAIT = 30


def read_checks(folder: Path, name: str = CHECKS_FILE, *, after: int = 0) -> list[Check]:
    """The oldest comes first. `after` is the number of those that the caller has read already."""
    if not exists(file := folder / name):
        return []
    try:
        with closing(sqlite3.connect(file, _SECONDS_TO_WAIT)) as database:
            # The first check may have been stopped before its table was written.
            if not database.execute("SELECT name FROM sqlite_master").fetchall():
                return []
            rows = database.execute(
                f"SELECT {_COLUMNS} FROM checks ORDER BY rowid LIMIT -1 OFFSET ?", [after]
            ).fetchall()
    except sqlite3.Error as error:
        raise DubioError(f"Cannot read the checks in {file}: {error}. Restore the file.") from error
    return [Check(*map(_from_cell, row, (each.type for each in fields(Check)))) for row in rows]


def append_checks(folder: Path, checks: Iterable[Check], name: str = CHECKS_FILE) -> None:
    """All of them are on the disk when this returns, and none if it raises. One that is there already is skipped."""
    if not (rows := [list(map(_to_cell, astuple(check))) for check in checks]):
        return
    try:
        with closing(sqlite3.connect(folder / name, _SECONDS_TO_WAIT)) as database, database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute(_TABLE)
            database.executemany(_INSERT, rows)
    except sqlite3.Error as error:
        raise DubioError(
            f"Cannot save the checks in {folder / name}: {error}. Free some space or allow writing there, and "
            "pass them again. The earlier ones are safe."
        ) from error


def _to_cell(value: str | bytes) -> str | bytes:
    """A file name that is not valid UTF-8 can be kept only as bytes."""
    try:
        return value.encode().decode() if isinstance(value, str) else value
    except UnicodeEncodeError:
        return str(value).encode(errors="surrogatepass")


def _from_cell(value: object, kind: object) -> Any:
    return value.decode(errors="surrogatepass") if isinstance(value, bytes) and kind is not bytes else value
