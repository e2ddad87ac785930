"""Which row of a table is its header, and which columns hold the paths and the labels."""

import re
from collections import Counter
from collections.abc import Sequence

from dubio._data.images import has_image_suffix
from dubio._data.text import fold

# The first tier with a match wins, so `path` beside `id`, or `label` beside `category`, is not ambiguous.
PATH_HEADERS = (
    {"path"},
    {"paths", "filepath", "imagepath", "imgpath", "filename", "fname", "file", "imagefile", "imagefilename"}
    | {"image", "images", "img", "imagename", "imgname", "photo", "picture"},
    {"imageid", "imgid"},
    {"id"},
    {"name"},
)
LABEL_HEADERS = (
    {"label"},
    {"labels", "labelname", "class", "classes", "classname", "classlabel", "category", "target"},
    {"labelid", "classid", "categoryid", "tag", "y"},
)
_PATH_KEYS = set().union(*PATH_HEADERS)
_LABEL_KEYS = set().union(*LABEL_HEADERS)


def header_key(name: str) -> str:
    """Equal for `File Name`, `file_name` and `filename`."""
    return re.sub(r"[ _.#-]", "", fold(name))


def known_headers(row: Sequence[str], named: Sequence[str]) -> int:
    """How many of the wanted columns this row names. `named` holds the columns that the user asked for."""
    keys = {header_key(cell) for cell in row}
    return bool(keys & _PATH_KEYS) + bool(keys & _LABEL_KEYS) + sum(fold(name) in map(fold, row) for name in named)


def find_header(rows: Sequence[Sequence[str]], named: Sequence[str]) -> tuple[int | None, int]:
    """Among a table's first rows, the index of the header (None if it has none) and of the first row of data."""
    if {"path", "label"} <= set(rows[0]):  # Even beside a column like `p_cat.jpg`, which looks like data.
        return 0, 1
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    first_image = next((i for i, row in enumerate(rows) if any(map(has_image_suffix, row))), len(rows))
    usual = Counter(filled[first_image:] or filled[::-1]).most_common(1)[0][0]
    # A title may hold a known word too, but it is narrower than the table.
    candidates = [i for i in range(first_image) if filled[i] >= min(usual, 2)]
    if not candidates:
        return None, first_image
    header = max(candidates, key=lambda i: (known_headers(rows[i], named), filled[i]))
    if first_image < len(rows) and not known_headers(rows[header], named):
        header = max(reversed(candidates), key=lambda i: filled[i])
    return header, header + 1


def matching_columns(columns: Sequence[str], tiers: Sequence[set[str]]) -> list[int]:
    keys = [header_key(column) for column in columns]
    return next((found for tier in tiers if (found := [i for i, key in enumerate(keys) if key in tier])), [])
