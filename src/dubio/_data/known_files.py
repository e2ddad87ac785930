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
from dubio._large import Blob, joined, parts

# Some file systems keep times only to 2 seconds, so a file that is younger could change again without a sign.
_SETTLED_AFTER = 2
_AT_ONCE = 4096


class KnownFiles:
    def __init__(self, tensors: dict[str, Array], digests: Sequence[str], thumbnails: Sequence[Blob]) -> None:
        """`digests` and `thumbnails` begin with those of the images that the `tensors` were made of."""
        self._rows = {stamp: row for row, stamp in enumerate(json.loads(tensors["stamps"].tobytes())) if stamp}
        self._measures, self._ends = tensors["measures"].data, np.append(0, tensors["ends"]).data
        self._digests, self._thumbnails = digests, thumbnails

    @staticmethod
    def tensors_of(pixel_digests: Sequence[str], stats: Sequence[ImageStats]) -> dict[str, Array]:
        lengths = list[int]()

        def of_part(part: slice) -> Array:
            measures = list(map(measures_of, pixel_digests[part], stats[part]))
            lengths.extend(map(len, measures))
            return np.frombuffer(b"".join(measures), np.uint8)

        measures, stamps = joined(map(of_part, parts(len(stats), _AT_ONCE))), [each.stamp for each in stats]
        return {"stamps": json_array(stamps), "measures": measures, "ends": np.cumsum(lengths, dtype=np.int64)}

    def find(self, stamp: str) -> Examined | None:
        if (row := self._rows.get(stamp)) is None:
            return None
        measures = bytes(self._measures[self._ends[row] : self._ends[row + 1]])
        return examined_from(self._digests[row], measures, self._thumbnails[row], stamp)


def stamp_of(source: ImageSource) -> str:
    """It changes whenever the file does, even if its time is set back. It is empty if that cannot be relied on."""
    with suppress(OSError, ValueError):
        if (
            isinstance(source, Path)
            and max((found := source.stat()).st_mtime, found.st_ctime) < time.time() - _SETTLED_AFTER
        ):
            facts = os.path.abspath(source), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns  # noqa: PTH100 (quicker)
            return hashlib.blake2b(ascii((VERSION, *facts)).encode(), digest_size=16).hexdigest()
    return ""


def measures_of(pixel_digest: str, stats: ImageStats) -> bytes:
    """All but the thumbnail and the stamp."""
    return json.dumps([pixel_digest, *stats[1:-1]]).encode()


def examined_from(digest: str, measures: bytes, thumbnail: Blob, stamp: str) -> Examined:
    # Most of the words are the same for every image, and are then kept once.
    pixel_digest, *values = json.loads(measures.decode())
    values = [sys.intern(each) if isinstance(each, str) else each for each in values]
    return Examined(digest, pixel_digest, None, [], ImageStats._make([thumbnail, *values, stamp]))
