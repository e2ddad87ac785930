"""From relatives to findings: the copy to keep, its duplicates and leaks, and the other shots of its subject."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dubio._arrays import Array
from dubio._audit.issues import ImageIssue, Kind
from dubio._audit.relatives import Relatives
from dubio._data.dataset import LabelledImages
from dubio._data.split_names import SPLITS

_NAMED_AS_A_COPY = re.compile(r"(copy|\(\d+\))[^/]*$", re.IGNORECASE)
_SAME_SIZE = 0.9  # A margin is measured on the thumbnail, and so only roughly.


def list_relatives(images: LabelledImages, split: Array, relatives: Relatives) -> Iterator[ImageIssue]:
    """The arrays have an entry for each row of `images`."""
    groups: defaultdict[int, defaultdict[int, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for row in np.flatnonzero(np.bincount(relatives.groups)[relatives.groups] > 1).tolist():
        # An image with several labels is one file.
        groups[relatives.groups[row]][relatives.copies[row]].setdefault(images.names[row], row)

    def in_order(rows: list[int]) -> list[int]:
        pixels = {row: images.stats[row].width * images.stats[row].height for row in rows}
        most = max(pixels[row] * relatives.area[row] for row in rows)

        def preference(row: int) -> tuple[object, ...]:
            name, content = images.names[row], pixels[row] * relatives.area[row]
            # Of those with the most content, the one with the least margin is the original. Among equals, a copy
            # mostly has the longer name.
            margin = relatives.area[row] < _SAME_SIZE * relatives.area[rows].max()
            size = (0, margin, -pixels[row]) if content >= _SAME_SIZE * most else (1, margin, -content)
            naming = bool(_NAMED_AS_A_COPY.search(name)), len(name)
            return SPLITS.index(split[row]), images.labels[row] < 0, size, naming, -images.stats[row].sharpness

        return sorted(rows, key=preference)

    def finding(row: int, kind: Kind, related: int) -> ImageIssue:
        same = images.pixel_digests[row] == images.pixel_digests[related]
        score = 1.0 if same else float(relatives.similarity[row])
        return ImageIssue(images.names[row], kind, score, images.names[related])

    for sets in groups.values():
        pictures = [in_order(list(files.values())) for files in sets.values()]
        for kept, *others in pictures:
            for row in others:
                same = images.pixel_digests[row] == images.pixel_digests[kept]
                kind: Kind = "leak" if split[row] != split[kept] else "duplicate" if same else "near_duplicate"
                yield finding(row, kind, kept)
        first, *shots = in_order([rows[0] for rows in pictures])
        yield from (finding(row, "same_subject", first) for row in shots)
