"""What fitting on the same features again can reuse."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dubio._arrays import Array
from dubio._large import parts_of

_Result = TypeVar("_Result")


class HeadCache:
    """Work that a refit after new checks can reuse, held in memory. Pass the same one to each fit."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, Any]] = {}

    def get(self, name: str, inputs: Sequence[Array], compute: Callable[[], _Result]) -> _Result:
        """The result that is kept under this name, which is computed again if the `inputs` have changed."""
        key = [(each.shape, _checksum(each)) for each in inputs]
        if self._kept.get(name, (None,))[0] != key:
            self._kept.pop(name, None)  # The old result may be large, so it goes before the new one is made.
            self._kept[name] = key, compute()
        return self._kept[name][1]


def _checksum(array: Array) -> list[int]:
    return [zlib.crc32(np.ascontiguousarray(array[part]).data) for part in parts_of(array)]
