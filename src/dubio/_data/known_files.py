"""What a run remembers of its images' files, so that its next training opens only those that have changed."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from dubio._arrays import Array, json_array
from dubio._data.image_stats import VERSION, ImageStats
from dubio._data.images import Examined, ImageSource
from dubio._large import Blob, packed_by_parts

# A file's times advance in ticks: of 2 seconds on some file systems, and of at most 16 milliseconds on the rest.
_COARSE_TICK, _FINE_TICK = 2, 0.02


class KnownFiles:
    def __init__(self, tensors: dict[str, Array], digests: Sequence[str], thumbnails: Sequence[Blob]) -> None:
        """`digests` and `thumbnails` begin with those of the images that the `tensors` were made of."""
        self._rows = {stamp: row for row, stamp in enumerate(json.loads(tensors["stamps"].tobytes())) if stamp}
        self._measures, self._ends = tensors["measures"].data, np.append(0, tensors["ends"]).data
        self._digests, self._thumbnails = digests, thumbnails

    @staticmethod
    def tensors_of(pixel_digests: Sequence[str], stats: Sequence[ImageStats]) -> dict[str, Array]:
        measures, ends = packed_by_parts(len(stats), lambda part: map(measures_of, pixel_digests[part], stats[part]))
        return {"stamps": json_array([each.stamp for each in stats]), "measures": measures, "ends": ends}

    def find(self, stamp: str) -> Examined | None:
        if (row := self._rows.get(stamp)) is None:
            return None
        measures = bytes(self._measures[self._ends[row] : self._ends[row + 1]])
        return examined_from(self._digests[row], measures, self._thumbnails[row], stamp)


def stamp_of(source: ImageSource) -> str:
    """It changes whenever the file does, even if its time is set back. It is empty if that cannot be relied on.

    A file could change again without a sign until the tick of its last change is over, so this waits for that.
    """
    with suppress(OSError, ValueError):
        if isinstance(source, Path) and (wait := _seconds_to_settle(found := source.stat())) <= _COARSE_TICK:
            if wait > 0:
                time.sleep(wait)
            facts = os.path.abspath(source), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns  # noqa: PTH100 (quicker)
            return hashlib.blake2b(ascii((VERSION, *facts)).encode(), digest_size=16).hexdigest()
    return ""


def _seconds_to_settle(found: os.stat_result) -> float:
    ends = (
        each / 1e9 + (_FINE_TICK if each % 10**9 else _COARSE_TICK) for each in (found.st_mtime_ns, found.st_ctime_ns)
    )
    return max(ends) - time.time()


def measures_of(pixel_digest: str, stats: ImageStats) -> bytes:
    """All but the thumbnail and the stamp."""
    return json.dumps([pixel_digest, *stats[1:-1]]).encode()


def examined_from(digest: str, measures: bytes, thumbnail: Blob, stamp: str) -> Examined:
    # Most of the words are the same for every image, and are then kept once.
    pixel_digest, *values = json.loads(measures.decode())
    values = [sys.intern(each) if isinstance(each, str) else each for each in values]
    return Examined(digest, pixel_digest, None, [], ImageStats._make([thumbnail, *values, stamp]))
