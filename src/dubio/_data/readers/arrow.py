"""Reading Parquet files and Hugging Face data sets as tables, whose images are fetched only when needed."""

import importlib
import itertools
import json
import re
import sys
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from dubio._data.images import PlainSource, Stored
from dubio._data.split_names import split_of, split_within
from dubio._data.table_files import check_counts
from dubio._data.tables import Table
from dubio._errors import DubioError

PARQUET_SUFFIXES = (".parquet", ".pq")
_ROWS_AT_ONCE, _BUFFER_BYTES = 16, 2**20
_SHARD_NUMBER = re.compile(r"[-_]\d+(?:-of-\d+)?(?:-[0-9a-f]+)?$")


def is_hugging_face(value: object) -> bool:
    """Whoever holds such an object has imported the library, so this never does."""
    names = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    return isinstance(value, tuple(filter(None, (getattr(sys.modules.get("datasets"), n, None) for n in names))))


def is_saved_to_disk(folder: Path) -> bool:
    saved = (("dataset_dict.json",), ("state.json", "dataset_info.json"))
    return any(all((folder / name).is_file() for name in names) for names in saved)


def read_saved(folder: Path) -> list[Table]:
    datasets = _library("datasets", "datasets", f"{folder} is a Hugging Face data set")
    with _explained(folder):
        return read_hugging_face(datasets.load_from_disk(str(folder)), str(folder))


def read_hugging_face(data: Any, name: str = "the data set") -> list[Table]:
    """A table for each split."""
    if not isinstance(data, dict):
        return [_from_dataset(data, name)]
    return _as_splits({str(split): _from_dataset(part, f"{name} ({split})") for split, part in data.items()})


def read_parquet(files: Sequence[Path], root: Path) -> list[Table]:
    """A table for each split, which is the name of a file without its shard's number, or that of its folder."""
    _library("pyarrow.parquet", "parquet", f"{files[0]} is a Parquet file")
    shards = defaultdict(list)
    for file in files:
        stem, folder = _SHARD_NUMBER.sub("", file.stem), file.parent
        if not split_within(stem)[0] and split_of(folder.name) and folder != root:
            stem, folder = folder.name, folder.parent
        shards[folder, stem if split_within(stem)[0] else "train"].append(file)
    if len(folders := {folder for folder, _ in shards}) > 1 and len({split for _, split in shards}) < len(shards):
        first, second, *_ = sorted(folders)
        raise DubioError(f"{root} holds more than one data set, as in {first} and {second}. Pass one of those.")
    return _as_splits({split: _from_parquet(own) for (_, split), own in shards.items()})


def _as_splits(tables: dict[str, Table]) -> list[Table]:
    if len(tables) == 1:
        return list(tables.values())
    return [_named_after(split, table) for split, table in tables.items()]


def _named_after(split: str, table: Table) -> Table:
    """Each split counts its images from 0, and may use the others' file names again."""
    rows = [
        [replace(cell, name=f"{split}/{cell.name}") if isinstance(cell, Stored) else cell for cell in row]
        for row in table.rows
    ]
    return replace(table, rows=rows, split=split_within(split)[0] or split)


def _from_dataset(dataset: Any, name: str) -> Table:
    if not hasattr(dataset, "__len__"):
        raise DubioError("A streamed data set can be read only in order. Load it without `streaming=True`.")
    arrow, columns = dataset.with_format("arrow"), {}
    for field in dataset.features.arrow_schema:
        column = arrow.select_columns([field.name])
        if not _holds_images(field.type):
            columns[field.name] = column[:].column(0).to_pylist()
            continue
        # The bytes are mapped from disk, and are not touched here.
        batches = (batch.column(0) for batch in column.iter(1000))
        cells = [cell for batch in batches for cell in zip(_paths(batch), _has_bytes(batch), strict=True)]
        stored = _stored(_fetcher(column), [path for path, _ in cells])
        columns[field.name] = [each if has else path for each, (path, has) in zip(stored, cells, strict=True)]
    return _table(name, None, columns, dataset.features.to_dict())


def _fetcher(column: Any) -> Callable[[int], PlainSource]:
    return lambda row: _content(column[row].column(0)[0].as_py(), Path())


def _from_parquet(files: list[Path]) -> Table:
    import pyarrow.parquet

    columns: dict[str, list[Any]] = defaultdict(list)
    for file in files:
        with _explained(file), pyarrow.parquet.ParquetFile(file) as parquet:
            schema, count = parquet.schema_arrow, parquet.metadata.num_rows
            check_counts(file, count, count * len(schema))
            if columns and list(columns) != schema.names:
                raise DubioError(f"{file} and {files[0]} have different columns. Pass the files of one data set.")
            embedded = [field.name for field in schema if _holds_images(field.type) and _embeds(parquet, field.name)]
            for field in schema:
                if not _holds_images(field.type):
                    columns[field.name] += parquet.read([field.name]).column(0).to_pylist()
                elif "path" in _fields(field.type):
                    columns[field.name] += _paths(parquet.read([f"{field.name}.path"]).column(0))
                else:
                    columns[field.name] += [None] * count
    for name in embedded:
        columns[name] = _stored(_ParquetImages(files, name).fetch, columns[name])
    with _explained(files[-1]):
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    name = f"{files[0]}{f' and {len(files) - 1:,} more' if len(files) > 1 else ''}"
    return _table(name, files[0], columns, features)


def _embeds(parquet: Any, name: str) -> bool:
    """Whether a column may hold bytes. One of paths alone is read as any table's paths are."""
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    own = [chunk for chunk in chunks if chunk.path_in_schema == f"{name}.bytes"]
    return not own or any(not chunk.statistics or chunk.statistics.null_count < chunk.num_values for chunk in own)


class _ParquetImages:
    """Parquet can be read only in order, and training needs any order. So what has been read waits on disk."""

    def __init__(self, files: list[Path], column: str) -> None:
        self._unread = _contents(files, column)
        self._places: list[tuple[int, int] | Path] = []
        self._lock = threading.Lock()
        self._failure: DubioError | None = None
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the images do)
        weakref.finalize(self, self._spool.close)

    def fetch(self, row: int) -> PlainSource:
        with self._lock:
            if self._failure is None:
                self._read_to(row)
            if self._failure is not None:
                raise self._failure
            if isinstance(place := self._places[row], Path):
                return place
            self._spool.seek(place[0])
            return self._spool.read(place[1])

    def _read_to(self, row: int) -> None:
        try:
            for content in itertools.islice(self._unread, max(0, row + 1 - len(self._places))):
                end = self._spool.seek(0, 2)
                self._places.append(content if isinstance(content, Path) else (end, self._spool.write(content)))
            self._spool.flush()
        except DubioError as error:
            self._failure = error
        except OSError as error:
            self._failure = DubioError(
                f"Cannot unpack the images into {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or set TMPDIR to another folder."
            )


def _contents(files: list[Path], column: str) -> Iterator[bytes | Path]:
    import pyarrow.parquet

    for file in files:
        with (
            _explained(file),
            pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False) as parquet,
        ):
            for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[column], use_threads=False):
                yield from (_content(cell, file.parent) for cell in batch.column(0).to_pylist())


def _content(cell: Any, home: Path) -> bytes | Path:
    if isinstance(cell, dict):
        return cell["bytes"] or (home / cell["path"] if cell.get("path") else b"")
    return cell or b""


def _stored(fetch: Callable[[int], PlainSource], paths: list[str | None]) -> list[Stored]:
    """Images go by their file names if those tell them apart, and otherwise by position."""
    distinct = len(set(filter(None, paths))) == len(paths)
    return [Stored(fetch, row, path if path and distinct else str(row)) for row, path in enumerate(paths)]


def _table(name: str, file: Path | None, columns: dict[str, list[Any]], features: dict[str, Any]) -> Table:
    classes = {column: names for column in columns if (names := _class_names(features.get(column)))}
    for column, names in classes.items():
        columns[column] = [_class_of(value, names) for value in columns[column]]
    rows = list(zip(*columns.values(), strict=True))
    only = next(iter(classes)) if len(classes) == 1 and "label" not in columns else None
    return Table(name, file, list(columns), rows, range(len(rows)), unit="row", labels_in=only)


def _class_names(feature: Any) -> list[str] | None:
    """The names of a `ClassLabel`, or of a list of them."""
    feature = feature[0] if isinstance(feature, list) else feature
    return feature.get("feature", feature).get("names") if isinstance(feature, dict) and "_type" in feature else None


def _class_of(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return [_class_of(each, names) for each in value]
    # Test splits whose labels are secret have -1.
    return names[value] if isinstance(value, int) and 0 <= value < len(names) else None


def _holds_images(kind: Any) -> bool:
    return "bytes" in _fields(kind) or str(kind) in ("binary", "large_binary", "binary_view")


def _fields(kind: Any) -> list[str]:
    return getattr(kind, "names", [])


def _paths(cells: Any) -> list[str | None]:
    from pyarrow.compute import struct_field

    return struct_field(cells, "path").to_pylist() if "path" in _fields(cells.type) else [None] * len(cells)


def _has_bytes(cells: Any) -> list[bool]:
    from pyarrow.compute import struct_field

    return (struct_field(cells, "bytes") if _fields(cells.type) else cells).is_valid().to_pylist()


def _library(module: str, extra: str, reason: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DubioError(
            f"{reason}, which needs dubio's `{extra}` extra. Install it with: pip install {module.split('.')[0]}"
        ) from error


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except DubioError:
        raise
    except Exception as error:  # Arrow has a type of its own for each way in which a file can be damaged.
        raise DubioError(
            f"Cannot read {path}: {str(error)[:200].strip()} If it came from Git, run `git lfs pull`. "
            "Otherwise copy or download it again."
        ) from error
