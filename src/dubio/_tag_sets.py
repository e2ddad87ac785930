"""An image's tags as one label, so that all which carries a label carries them too."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from dubio._arrays import Array

NO_TAGS = "none"  # the label of an image to which no tag applies. An empty label says that nobody has looked.
_NAME, _ESCAPE = re.compile(r"(?:\\.|[^|])+"), re.compile(r"\\([\\|])")


def joined(names: Iterable[str]) -> str:
    return "|".join(name.replace("\\", "\\\\").replace("|", "\\|") for name in names)


def label_of(tags: Iterable[str]) -> str:
    """Equal for equal sets of tags."""
    return joined(sorted(set(tags) - {NO_TAGS, ""})) or NO_TAGS


def tags_in(label: str, renamed: Mapping[str, str] | None = None) -> list[str]:
    names = (_ESCAPE.sub(r"\1", name) for name in _NAME.findall(label))
    return [tag for name in names if (tag := (renamed or {}).get(name, name)) != NO_TAGS]


def marks_of(labels: Sequence[str], tags: list[str], renamed: Mapping[str, str] | None = None) -> Array:
    """[labels, tags]: true where the label names the tag."""
    columns, rows = {tag: column for column, tag in enumerate(tags)}, dict[str, int]()
    positions = [rows.setdefault(label, len(rows)) for label in labels]
    marks = np.zeros((len(rows), len(tags)), bool)
    for label, row in rows.items():
        marks[row, [columns[tag] for tag in tags_in(label, renamed) if tag in columns]] = True
    return marks[positions]


def rarest_tags(marks: Array) -> Array:
    """One class for each image, for what needs one. The images without a tag have the class after the last tag."""
    order = np.argsort(marks.sum(0), kind="stable")
    return np.where(marks.any(1), order[marks[:, order].argmax(1)], len(order))
