"""From a user's arrays and tables of tags and probabilities to votes and logits."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit

from dubio._arrays import Array
from dubio._console import counted, quoted
from dubio._errors import DubioError
from dubio._noise.inputs import SMALLEST_PROBABILITY, as_array, headers_of, labels_from, require_same_rows
from dubio._noise.labels import UNCHECKED
from dubio._noise.tag_labels import TagLabels


def read_tag_inputs(
    labels: ArrayLike, probabilities: ArrayLike, checked: ArrayLike | None, groups: ArrayLike | None
) -> tuple[Array, TagLabels, Array]:
    """The logits, the labels, and what each tag is called."""
    require_same_rows({"labels": labels, "probabilities": probabilities, "checked": checked, "groups": groups})
    logits, named = tag_logits(probabilities), [x for x in (probabilities, labels) if isinstance(x, pd.DataFrame)]
    (images, count), random = logits.shape, np.random.default_rng(0)
    tags = np.array([*named[0].columns] if named and named[0].shape[1] == count else range(count), object)
    marks = _marks("labels", labels, images, tags).reshape(images, -1, count)
    voters = labels_from(np.where((marks == UNCHECKED).all(2), UNCHECKED, 0), np.full(images, UNCHECKED), groups)
    if ((given := marks[voters.image, voters.annotator]) == UNCHECKED).any():
        raise DubioError("A row of `labels` is partly empty. Fill it with 0 and 1, or leave all of it empty.")
    found = TagLabels.of(voters, given == 1, np.array(random.integers(2**63, size=count), np.uint64))
    if checked is not None:
        if (known := _marks("checked", checked, images, tags)).ndim != 2:
            raise DubioError(f"Expected `checked` [images, tags], not an array of shape {list(known.shape)}.")
        found.checked[:] = known
    return logits, found, tags


def tag_logits(probabilities: ArrayLike) -> Array:
    values = as_array("probabilities", probabilities)
    if not (values.dtype.kind in "fiub" and values.ndim == 2 and len(values) and values.shape[1] > 1):
        raise DubioError(f"Expected `probabilities` [images, tags] for 2 tags or more, not {list(values.shape)}.")
    if not ((values >= 0) & (values <= 1)).all():
        raise DubioError("`probabilities` must lie between 0 and 1. For logits, apply the sigmoid first.")
    return logit(values.astype(float).clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)).astype(np.float32)


def read_answers(images: Any, answers: Any, asked: Any, count: int, tags: Array) -> tuple[Array, Array, Array]:
    """Each answer's image, tag and truth. Without the tags that were `asked`, an answer is about all of them."""
    rows = as_array("images", images).ravel()
    if not (rows.dtype.kind in "fiu" and np.isin(rows, range(count)).all()):
        raise DubioError(f"Expected `images` to be positions from 0 to {count - 1:,}.")
    if asked is None:
        marks = _marks("labels", answers, len(rows), tags)
        places, columns = np.nonzero(marks.reshape(len(rows), len(tags)) != UNCHECKED)
        return rows[places].astype(np.int64), columns, marks[places, columns]
    there = as_array("labels", answers).ravel()
    columns = np.array(_columns("tags", np.ravel(np.asarray(asked, object)), tags), np.int64)
    if not (len(there) == len(columns) == len(rows) and np.isin(there, (0, 1)).all()):
        raise DubioError(f"Expected a tag, and True or False, for each of the {counted(len(rows), 'image')}.")
    return rows.astype(np.int64), columns, there.astype(np.int8)


def _marks(name: str, values: Any, images: int, tags: Array) -> Array:
    """[images, tags] or [images, annotators, tags]: 1, 0 or UNCHECKED. Rows as long as the tags may be of 0 and 1."""
    if (own := headers_of(values)) and set(own) == set(names := list(map(str, tags))):
        values = values.iloc[:, list(map(own.index, names))]
    elif own and not all(map(str.isdecimal, [*own, *map(str, tags)])) and not all(isinstance(x, int) for x in tags):
        raise DubioError(f"`{name}` has the columns {quoted(own)}, and the tags are {quoted(map(str, tags))}.")
    if isinstance(values, list | tuple | pd.Series) and not _are_marks(values, len(tags)):
        marks = np.full((len(values), len(tags)), UNCHECKED, np.int8)
        for row, listed in zip(marks, values, strict=True):
            if isinstance(listed, list | tuple | set | np.ndarray):
                row[:] = np.isin(np.arange(len(tags)), _columns(name, listed, tags))
            elif not pd.isna(listed):
                raise DubioError(f"Each image in `{name}` takes a list of tags. For one answer each, pass `tags` too.")
    else:
        marks = as_array(name, list(values) if isinstance(values, pd.Series) else values)
        marks = np.nan_to_num(marks.astype(float), nan=UNCHECKED) if marks.dtype.kind in "fiub" else marks
    fits = marks.ndim in (2, 3) and (len(marks), marks.shape[-1]) == (images, len(tags))
    if not (fits and np.isin(marks, (0, 1, UNCHECKED)).all()):
        raise DubioError(
            f"Expected `{name}` [{images:,}, {len(tags)}] of 0, 1 and NaN, or a list of tags for each image."
        )
    return marks.astype(np.int8)


def _are_marks(rows: Any, tags: int) -> bool:
    """With two tags, a list of both numbers is also a row of 0 and 1. Then the other rows decide."""
    are_rows = all(isinstance(row, list | tuple | np.ndarray) and np.shape(row)[-1] == tags for row in rows)
    return are_rows and not any(
        isinstance(each, str) or (each is not None and each > 1) for row in rows for each in np.ravel(row)
    )


def _columns(name: str, listed: Any, tags: Array) -> list[int]:
    places = {str(tag): place for place, tag in enumerate(tags)}
    if unknown := [str(tag) for tag in listed if str(tag) not in places]:
        raise DubioError(f"`{name}` holds {quoted(unknown)}, and the probabilities' columns are {quoted(places)}.")
    return [places[str(tag)] for tag in listed]
