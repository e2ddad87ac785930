"""From sets of copies to findings: the one to keep, its duplicates and near-duplicates, and leaks into other splits."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dubio._arrays import Array
from dubio._audit.issues import ImageIssue, Kind
from dubio._data.dataset import LabelledImages
from dubio._data.split_names import SPLITS

_NAMED_AS_A_COPY = re.compile(r"(copy|\(\d+\))[^/]*$", re.IGNORECASE)


def list_copies(images: LabelledImages, split: Array, sets: Array, similarity: Array) -> Iterator[ImageIssue]:
    """The arrays have an entry for each row of `images`."""
    files: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for row in np.flatnonzero(np.bincount(sets)[sets] > 1).tolist():
        files[sets[row]].setdefault(images.names[row], row)  # An image with several labels is one file.

    def preference(row: int) -> tuple[object, ...]:
        stats, name = images.stats[row], images.names[row]
        size, renamed = stats.width * stats.height, bool(_NAMED_AS_A_COPY.search(name))
        # Among equals, a copy mostly has the longer name. Of a burst, whose names are alike, the sharpest is kept.
        return SPLITS.index(split[row]), images.labels[row] < 0, -size, renamed, len(name), -stats.sharpness

    for rows in files.values():
        kept, *others = sorted(rows.values(), key=preference)
        for row in others:
            same = images.pixel_digests[row] == images.pixel_digests[kept]
            kind: Kind = "leak" if split[row] != split[kept] else "duplicate" if same else "near_duplicate"
            yield ImageIssue(images.names[row], kind, 1.0 if same else float(similarity[row]), images.names[kept])
