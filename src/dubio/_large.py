"""Arrays with a row for each image, which may not fit in memory. They are made, and read, a part at a time.

A large one is a read-only array that is mapped from a file. Any NumPy code can read it, but only code that goes
through `parts` keeps the memory small.
"""

import errno
import itertools
import mmap
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np

from dubio._arrays import Array
from dubio._cache import cache_folder
from dubio._errors import DubioError

LARGEST_IN_MEMORY = 2**27  # bytes
CELLS_AT_ONCE = 2**21
# Reading one row from a file may bring megabytes around it into memory.
_SCATTERED_AT_ONCE = 256
_BLOBS_AT_ONCE = 4096
_MAPS, _MAPS_LOCK = weakref.WeakSet[mmap.mmap](), threading.Lock()

Blob = bytes | Array  # Bytes, which may lie in a file. `bytes` reads them.


def parts(count: int, size: int) -> Iterator[slice]:
    """Slices of `size` rows, and at least one. What a step has read from files leaves the memory before the next."""
    for start in range(0, max(count, 1), size):
        yield slice(start, min(start + size, count))
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows lacks it.
            _release_pages()


def _release_pages() -> None:
    with _MAPS_LOCK:
        for each in _MAPS:
            each.madvise(mmap.MADV_DONTNEED)


def parts_of(*arrays: Array) -> Iterator[slice]:
    """Parts that suit the widest of these arrays."""
    width = max(1, *(each[:1].size for each in arrays))
    return parts(len(arrays[0]), max(1, CELLS_AT_ONCE // width))


def joined(arrays: Iterable[Array]) -> Array:
    """As `np.concatenate`, with the rows in a temporary file once they are too many."""
    arrays, first, size = iter(arrays), list[Array](), 0
    for array in arrays:
        first.append(array)
        if (size := size + array.nbytes) > LARGEST_IN_MEMORY:
            break
    else:
        return first[0] if len(first) == 1 else np.concatenate(first)
    dtype, row = np.result_type(*{each.dtype for each in first}), first[0].shape[1:]
    with temporary_file() as file:
        for array in itertools.chain(first, arrays):
            with explaining_full_disk():
                file.write(np.ascontiguousarray(array, dtype).data)
                file.flush()
        return mapped(file).view(dtype).reshape(-1, *row)


def by_rows(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, for a function that treats each row on its own."""
    return joined(function(*(each[part] for each in arrays)) for part in parts_of(*arrays))


def stacked(*arrays: Array) -> Array:
    return joined(each[part] for each in arrays for part in parts_of(each))


def packed(blobs: Sequence[Blob]) -> tuple[Array, Array]:
    """Their bytes in one array, and where each one ends."""
    return packed_by_parts(len(blobs), lambda part: blobs[part])


def packed_by_parts(count: int, blobs_in: Callable[[slice], Iterable[Blob]]) -> tuple[Array, Array]:
    """As `packed`, for blobs that are made a part at a time."""
    lengths = list[int]()

    def of_part(part: slice) -> Array:
        blobs = list(map(bytes, blobs_in(part)))
        lengths.extend(map(len, blobs))
        return np.frombuffer(b"".join(blobs), np.uint8)

    content = joined(map(of_part, parts(count, _BLOBS_AT_ONCE)))
    return content, np.cumsum(lengths, dtype=np.int64)


def unpacked(content: Array, ends: Array) -> list[Blob]:
    """The inverse of `packed`. Those of a large array stay in its file."""
    views = (content[start:end] for start, end in itertools.pairwise([0, *ends.tolist()]))
    return list(views) if content.nbytes > LARGEST_IN_MEMORY else list(map(bytes, views))


def rows_of(array: Array, rows: Array) -> Array:
    """`array[rows]`, for positions or a mask. If that is all of it, it is the array itself."""
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows
    if np.array_equal(rows, np.arange(len(rows))) and len(rows) == len(array):
        return array
    if array.nbytes <= LARGEST_IN_MEMORY:
        return array[rows]
    return joined(array[rows[part]] for part in parts(len(rows), _SCATTERED_AT_ONCE))


def cells_of(array: Array, rows: Array, columns: Array) -> Array:
    """`array[rows, columns]`."""
    cells = np.empty(len(rows), array.dtype)
    for part in parts_of(array):
        inside = (part.start <= rows) & (rows < part.stop)
        cells[inside] = array[rows[inside], columns[inside]]
    return cells


def likeliest_in(scores: Array) -> Array:
    return by_rows(lambda rows: rows.argmax(1), scores)


def mean_row(array: Array) -> Array:
    return (np.sum([array[part].sum(0, np.float64) for part in parts_of(array)], 0) / len(array)).astype(array.dtype)


def interleaved(
    owners: Array, sources: Sequence[Callable[[slice], Array]], width: int, dtype: type = np.float32
) -> Array:
    """Rows from several sources, which `owners` names by their numbers. Each gives a slice of its own rows."""
    positions = [np.flatnonzero(owners == number) for number in range(len(sources))]

    def rows_in(part: slice) -> Array:
        rows: Array = np.empty((part.stop - part.start, width), dtype)
        for source, own in zip(sources, positions, strict=True):
            if len(places := own[inside := slice(*np.searchsorted(own, (part.start, part.stop)))]):
                rows[places - part.start] = source(inside)
        return rows

    # A source may read far wider rows than it gives, such as an image's kernel coordinates.
    return joined(map(rows_in, parts(len(owners), max(1, CELLS_AT_ONCE // max(width, 512)))))


def mapped(file: IO[bytes]) -> Array:
    """The file's bytes. They outlast its closing."""
    content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with _MAPS_LOCK:
        _MAPS.add(content)
    return np.frombuffer(content, np.uint8)


def require_room(size: int) -> None:
    """Refuse work whose arrays, of this many bytes in all, would fill the disk."""
    if size > 8 * LARGEST_IN_MEMORY:
        with explaining_full_disk():
            cache_folder().mkdir(0o700, parents=True, exist_ok=True)
            if (free := shutil.disk_usage(cache_folder()).free) < size:
                raise OSError(errno.ENOSPC, f"at least {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")


def temporary_file() -> IO[bytes]:
    """It has no name, so even a killed process leaves nothing. The system's own folder for these may lie in memory."""
    with explaining_full_disk():
        cache_folder().mkdir(0o700, parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_folder())


@contextmanager
def explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DubioError(
            f"This many images need room for temporary files in {cache_folder()}: {error.strerror}.\n"
            "Free some disk space, or set DUBIO_CACHE to another folder."
        ) from error
