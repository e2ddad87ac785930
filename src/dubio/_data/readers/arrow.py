"""Reading Parquet files and Hugging Face data sets as tables, whose images are fetched only when needed."""

import importlib
import itertools
import json
import sys
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dubio._console import quoted
from dubio._data.images import PlainSource, Stored, has_image_suffix
from dubio._data.readers.shards import Shards, choose_shards
from dubio._data.split_names import split_of, splits_among
from dubio._data.table_files import check_counts
from dubio._data.tables import Table
from dubio._errors import DubioError

PARQUET_SUFFIXES = (".parquet", ".pq")
_ROWS_AT_ONCE, _BUFFER_BYTES = 16, 2**20


@dataclass(frozen=True)
class ArrowTable(Table):
    class_lists: list[list[str]] = field(default_factory=list)  # the names of each `ClassLabel`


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
    """A table for each split of the files under `root`. A file that is in no split is one by itself."""
    _library("pyarrow.parquet", "parquet", f"{files[0]} is a Parquet file")
    shards = Shards({"train": list(files)}, {})
    if len(files) > 1:
        _library("datasets", "parquet", f"{root} holds a data set in Parquet files")
        shards = choose_shards(root, files)
    splits = defaultdict(list)
    for split, own in shards.splits.items():
        for file in own:
            splits[_partitions(file, root).get("split") or split].append(file)
    chosen = [file for own in splits.values() for file in own]
    names = _shared_names(chosen, shards.features)
    tables = {split: _from_parquet(own, root, names) for split, own in splits.items()}
    if shards.config is not None:
        text = f"Of the data sets in {root / 'README.md'}, {quoted([shards.config])} is the default and was read."
        next(iter(tables.values())).notes.append(text)
        return _as_splits(tables)
    others = {file.relative_to(root).as_posix(): file for file in sorted(set(files) - set(chosen))}
    stray = [_named_after(name, name, _from_parquet([file], root, names)) for name, file in others.items()]
    return _as_splits(tables) + [table for table in stray if _lists_images(table)]


def _lists_images(table: Table) -> bool:
    cells = (cell for row in table.rows[:1] for cell in row)
    return table.has_own_images or any(isinstance(cell, str) and has_image_suffix(cell) for cell in cells)


def _as_splits(tables: dict[str, Table]) -> list[Table]:
    """`train_extra` is no training split beside `train`, but `cats_train` is one beside `cats_test`."""
    if len(tables) == 1:
        return list(tables.values())
    plain = list(map(split_of, tables))
    splits = plain if "train" in plain else splits_among(list(tables))
    return [_named_after(name, split or name, tables[name]) for name, split in zip(tables, splits, strict=True)]


def _named_after(name: str, split: str, table: Table) -> Table:
    """Each split counts its images from 0, and may use the others' file names again."""
    rows = [
        [replace(cell, name=f"{name}/{cell.name}") if isinstance(cell, Stored) else cell for cell in row]
        for row in table.rows
    ]
    return replace(table, rows=rows, split=split)


def _from_dataset(dataset: Any, name: str) -> Table:
    if not hasattr(dataset, "__len__"):
        raise DubioError("A streamed data set can be read only in order. Load it without `streaming=True`.")
    arrow, columns = dataset.with_format("arrow"), {}
    names = _class_names(dataset.features.to_dict())
    for each in dataset.features.arrow_schema:
        column = arrow.select_columns([each.name])
        if not _holds_images(each.type):
            columns[each.name] = _classes_of(column[:].column(0).to_pylist(), names.get(each.name))
            continue
        # The bytes are mapped from disk, and are not touched here.
        batches = (batch.column(0) for batch in column.iter(1000))
        cells = [cell for batch in batches for cell in zip(_paths(batch), _has_bytes(batch), strict=True)]
        stored = _stored(_fetcher(column), [path for path, _ in cells])
        columns[each.name] = [image if has else path for image, (path, has) in zip(stored, cells, strict=True)]
    return _table(name, None, columns, {column: [own] for column, own in names.items()})


def _fetcher(column: Any) -> Callable[[int], PlainSource]:
    return lambda row: _content(column[row].column(0)[0].as_py(), Path())


def _from_parquet(files: list[Path], root: Path, shared: dict[str, list[list[str]]]) -> Table:
    """Each file's numbers go by its own class names. One that has none takes those that the others share."""
    import pyarrow.parquet

    columns: dict[str, list[Any]] = defaultdict(list)
    embedded, rows = set(), 0
    for file in files:
        with _explained(file), pyarrow.parquet.ParquetFile(file) as parquet:
            schema, count = parquet.schema_arrow, parquet.metadata.num_rows
            check_counts(file, rows := rows + count, rows * len(schema))
            names = _names_in(schema)
            own = {each.name: _cells(parquet, each) for each in schema}
            embedded |= {each.name for each in schema if _holds_images(each.type) and _embeds(parquet, each.name)}
        for column, text in _partitions(file, root).items():
            is_index = column in shared and text is not None and text.removeprefix("-").isdecimal()
            own.setdefault(column, [int(text or 0) if is_index else text] * count)
        if columns and columns.keys() != own.keys():
            raise DubioError(f"{file} and {files[0]} have different columns. Pass the files of one data set.")
        for column, cells in own.items():
            columns[column] += _classes_of(cells, names.get(column) or _borrowed(cells, shared.get(column, []), file))
    for column in embedded:
        columns[column] = _stored(_ParquetImages(files, column).fetch, columns[column])
    name = f"{files[0]}{f' and {len(files) - 1:,} more' if len(files) > 1 else ''}"
    # A partitioned folder is one table, so its paths start beside it.
    return _table(name, root if _partitions(files[0], root) else files[0], columns, shared)


def _cells(parquet: Any, column: Any) -> list[Any]:
    """Of a column of images, only their paths are read."""
    if not _holds_images(column.type):
        return parquet.read([column.name]).column(0).to_pylist()
    if "path" in _fields(column.type):
        return _paths(parquet.read([f"{column.name}.path"]).column(0))
    return [None] * parquet.metadata.num_rows


def _partitions(file: Path, root: Path) -> dict[str, str | None]:
    """The columns that folders such as `label=cat/` stand for. They are read as text, so that `007` stays."""
    if not (folders := [part for part in file.relative_to(root).parts[:-1] if "=" in part]):
        return {}
    import pyarrow.dataset

    keys = list(dict.fromkeys(unquote(folder.partition("=")[0]) for folder in folders))
    with _explained(file):
        hive = pyarrow.dataset.HivePartitioning(pyarrow.schema([(key, pyarrow.string()) for key in keys]))
        return dict.fromkeys(keys) | pyarrow.dataset.get_partition_keys(hive.parse("/".join(["", *folders, ""])))


def _shared_names(files: list[Path], described: dict[str, Any]) -> dict[str, list[list[str]]]:
    """The different lists of class names that each column has in the files or, failing that, in README.md."""
    import pyarrow.parquet

    found: defaultdict[str, list[list[str]]] = defaultdict(list)
    for file in files:
        with _explained(file):
            for column, names in _names_in(pyarrow.parquet.read_schema(file)).items():
                found[column] += [] if names in found[column] else [names]
    return {column: [names] for column, names in _class_names(described).items()} | found


def _names_in(schema: Any) -> dict[str, list[str]]:
    return _class_names(json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features"))


def _borrowed(cells: list[Any], lists: list[list[str]], file: Path) -> list[str] | None:
    numbers = [cell for cell in cells if isinstance(cell, int | float) and cell >= 0] if lists else []
    if numbers and (len(lists) > 1 or max(numbers) >= len(lists[0])):
        raise DubioError(
            f"{file} has numbers for its classes, and the other files do not tell which names those stand for. "
            "Pass the Parquet files themselves, and name each number with --label-map NUMBER=NAME."
        )
    return lists[0] if len(lists) == 1 else None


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


def _table(name: str, file: Path | None, columns: dict[str, list[Any]], names: dict[str, list[list[str]]]) -> Table:
    classes = [column for column in columns if column in names]
    rows = list(zip(*columns.values(), strict=True))
    only = classes[0] if len(classes) == 1 and "label" not in columns else None
    lists = [own for column in classes for own in names[column]]
    return ArrowTable(name, file, list(columns), rows, range(len(rows)), unit="row", labels_in=only, class_lists=lists)


def _class_names(features: dict[str, Any] | None) -> dict[str, list[str]]:
    """The names of each column that is a `ClassLabel`, or a list of them."""
    found = {}
    for column, feature in (features or {}).items():
        feature = feature[0] if isinstance(feature, list) else feature
        if isinstance(feature, dict) and "_type" in feature and (names := feature.get("feature", feature).get("names")):
            found[column] = names
    return found


def _classes_of(cells: list[Any], names: list[str] | None) -> list[Any]:
    return [_class_of(cell, names) for cell in cells] if names else cells


def _class_of(value: Any, names: list[str]) -> Any:
    if isinstance(value, list):
        return _classes_of(value, names)
    if not isinstance(value, int | float):
        return value
    # Test splits whose labels are secret have -1.
    return names[int(value)] if 0 <= value < len(names) else None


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
