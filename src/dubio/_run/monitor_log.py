"""The checked answers that `monitor` has seen, so that its test adds up from one batch to the next."""

import threading
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from dubio._console import warn
from dubio._data.paths import exists
from dubio._errors import DubioError
from dubio._files import replacing_file
from dubio._noise.truth import NO_LABEL

LOG_FILE = "monitored.csv"
# A row is an image under one promise. `group` is a digest of its value in the --group column, if it has one. `answer`
# and `label` are positions in the classes. With several tags for an image, `tags` has a letter for each: p, a or u for
# present, absent or unsure, and a capital if the tag is there.
_COLUMNS = {
    "promise": str,
    "image": str,
    "group": str,
    "batch": int,
    "date": str,
    "answer": int,
    "ok": bool,
    "label": int,
    "tags": str,
}
_ADDING = threading.Lock()


class MonitorLog:
    """It lies in the run folder. Without one, or if that cannot be written, it stays in this object."""

    def __init__(self) -> None:
        self._unsaved: pd.DataFrame | None = None

    def rows(self, folder: Path | None, promise: str) -> pd.DataFrame:
        return (rows := self._all(folder))[rows.promise == promise]

    def add(self, folder: Path | None, promise: str, new: pd.DataFrame) -> pd.DataFrame:
        """`new` has image, group, answer, ok, label and tags. Returns all the rows of this promise.

        An image that is there already stays in its batch, and takes the new label if it has one.
        """
        with _ADDING:
            rows = _merged(self._all(folder), promise, new)
            self._unsaved = rows
            if folder:
                try:
                    with replacing_file(folder / LOG_FILE) as partial:
                        # Another process may have added a batch before this one took the file's lock.
                        (rows := self._all(folder)).to_csv(partial, index=False)
                    self._unsaved = None
                except DubioError as error:
                    warn(f"Later runs of `dubio monitor` will not count this batch. {error}")
        return rows[rows.promise == promise]

    def _all(self, folder: Path | None) -> pd.DataFrame:
        parts = [self._unsaved, _read(folder / LOG_FILE) if folder and exists(folder / LOG_FILE) else None]
        if all(part is None for part in parts):
            return pd.DataFrame(columns=list(_COLUMNS)).astype(_COLUMNS)
        return pd.concat(parts, ignore_index=True).drop_duplicates(["promise", "image"])


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def _read(file: Path) -> pd.DataFrame:
    try:
        return pd.read_csv(file, dtype=_COLUMNS, keep_default_na=False)[list(_COLUMNS)]
    except (OSError, ValueError, KeyError) as error:
        raise DubioError(f"{file} is damaged. Restore it, or delete it to start the count again.") from error


def _merged(rows: pd.DataFrame, promise: str, new: pd.DataFrame) -> pd.DataFrame:
    own, labels = rows.promise == promise, new[new.label != NO_LABEL].set_index("image")
    again = own & rows.image.isin(labels.index)
    relabelled = {name: rows[name].mask(again, rows.image.map(labels[name])) for name in ("label", "tags")}
    rows = rows.assign(**relabelled).astype(_COLUMNS)
    batch = int(rows.batch[own].to_numpy().max(initial=0)) + 1
    new = new[~new.image.isin(rows.image[own])].assign(promise=promise, batch=batch, date=today())
    return pd.concat([rows, new[list(_COLUMNS)].astype(_COLUMNS)], ignore_index=True)
