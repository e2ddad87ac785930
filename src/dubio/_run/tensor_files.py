"""safetensors files that are written and read a part at a time. The library itself would copy every array."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dubio import _large
from dubio._arrays import Array
from dubio._large import mapped, parts_of

# The content of a file, as arrays whose bytes follow each other.
Content = list[Array]
_KINDS = {"f": "F", "i": "I", "u": "U"}


def content_of(tensors: dict[str, Array]) -> Content:
    """The widest types come first, so that every array starts at a multiple of its own width."""
    ordered, header, end = sorted(tensors.items(), key=lambda each: -each[1].itemsize), {}, 0
    for name, array in ordered:
        dtype = f"{_KINDS[array.dtype.kind]}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": (end, end := end + array.nbytes)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [*as_content(len(text).to_bytes(8, "little") + text), *(array for _, array in ordered)]


def tensors_in(content: Array) -> dict[str, Array]:
    """They are views of the file's bytes."""
    start, kinds = 8 + int(content[:8].view("<u8")[0]), {letter: kind for kind, letter in _KINDS.items()}
    return {
        name: content[start:][slice(*each["data_offsets"])]
        .view(f"<{kinds[each['dtype'][0]]}{int(each['dtype'][1:]) // 8}")
        .reshape(each["shape"])
        for name, each in json.loads(content[8:start].tobytes()).items()
    }


def as_content(content: bytes) -> Content:
    return [np.frombuffer(content, np.uint8)] if content else []


def read_content(file: Path) -> Array:
    """Windows could not replace a file that is mapped, so there even a large one is read."""
    with file.open("rb") as stream:
        if os.name != "nt" and file.stat().st_size > _large.LARGEST_IN_MEMORY:
            return mapped(stream)
        return np.frombuffer(stream.read(), np.uint8)


def write_content(file: Path, content: Content) -> None:
    with file.open("wb") as stream:
        stream.writelines(_pieces(content))


def sha256_of(content: Content) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(content):
        digest.update(piece)
    return digest.hexdigest()


def _pieces(content: Content) -> Iterator[memoryview]:
    return (np.ascontiguousarray(array[part]).data for array in content if array.size for part in parts_of(array))
