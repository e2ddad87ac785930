"""From a user's arrays and tables of labels and probabilities to votes and logits."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from dubio._arrays import Array
from dubio._console import counted, quoted
from dubio._errors import DubioError
from dubio._no_class import NO_CLASS
from dubio._noise.labels import UNCHECKED, Labels, Review
from dubio._settings import MAX_CLASSES

# Trees and neighbours give exact zeros, which say "unlikely" and not "impossible".
SMALLEST_PROBABILITY = 1e-6
# Input is refused as misread only if chance would explain the evidence this rarely.
_FALSE_ALARMS = 1e-5
_WHOLE = re.compile(r"0|-?[1-9][0-9]*")


@dataclass(frozen=True)
class Inputs:
    probabilities: Array
    labels: Labels
    classes: Array  # what the labels call each column of the probabilities
    headers: list[str]  # An array's are its column numbers.


def read_inputs(
    labels: ArrayLike, probabilities: ArrayLike, checked: ArrayLike | None, groups: ArrayLike | None
) -> Inputs:
    values, headers = read_probabilities(probabilities), headers_of(probabilities)
    images, count = values.shape
    require_same_rows({"labels": labels, "probabilities": probabilities, "checked": checked, "groups": groups})
    given = _cells("labels", labels, images)
    if _is_one_hot(given, count, named=bool(set(headers_of(labels) or ()) & set(headers or ()))):
        given = _from_one_hot(given == 1, labels, headers, count)
    known = np.full(images, np.nan) if checked is None else _cells("checked", checked, images)
    if known.size != images:
        raise DubioError(f"Expected one class for each image in `checked`, not an array of shape {list(known.shape)}.")

    used = {_text(each) for each in pd.unique(given.ravel()) if not pd.isna(each)} - {"-1"}
    numbers = list(map(str, range(count)))
    names = headers if headers and used <= set(headers) else numbers
    # -1 stands for no label, except among single labels, where it may be a class beside 1.
    votes = _columns("labels", given, names, headers, gaps=given.ndim == 2).reshape(images, -1)
    by_number = _is_numeric(known) and not any(map(_WHOLE.fullmatch, names))
    checks = _columns("checked", known.ravel(), numbers if by_number else names, headers, gaps=True)
    if names == numbers:  # Nothing but their order ties the columns to the labels.
        _require_no_counts(votes, values)
        _require_same_order(np.where(checks[:, None] == UNCHECKED, votes, checks[:, None]), values.argmax(1), count)
    classes = np.array(list(map(int, names))) if _is_numeric(given) and all(map(_WHOLE.fullmatch, names)) else names
    return Inputs(values, labels_from(votes, checks, groups), np.asarray(classes), headers or numbers)


def read_probabilities(probabilities: ArrayLike) -> Array:
    values = as_array("probabilities", probabilities)
    if not _is_numeric(values) or values.ndim != 2 or not len(values) or not 2 <= values.shape[1] <= MAX_CLASSES:
        raise DubioError(
            f"Expected `probabilities` [images, classes] for 2 to {MAX_CLASSES:,} classes, "
            f"not {values.dtype} of shape {list(values.shape)}."
        )
    values = values.astype(np.float64)
    if len(rows := np.flatnonzero(~np.isfinite(values).all(1))):
        raise DubioError(
            f"`probabilities` holds NaN or infinity in {counted(len(rows), 'row')}, first in row {rows[0]}. "
            "Leave those images out, or find out why the classifier gave no answer for them."
        )
    if not ((values >= 0).all() and np.allclose(values.sum(1), 1, atol=0.05)):
        raise DubioError(
            "Each row of `probabilities` must be non-negative and sum to 1. For logits, apply softmax first. "
            "For several tags an image, pass multi_label=True."
        )
    return values


def read_features(features: ArrayLike, images: int) -> Array:
    values = as_array("features", features)
    if not (_is_numeric(values) and values.ndim == 2 and len(values) == images and np.isfinite(values).all()):
        raise DubioError(f"Expected `features` to be finite numbers [{images:,}, width], one row for each image.")
    return values.astype(np.float32)


def read_checks(images: ArrayLike, labels: ArrayLike, inputs: Inputs) -> tuple[Array, Array]:
    """The images' positions, and each one's column of the probabilities, or `UNCHECKED` if it fits no class."""
    positions, verdicts = as_array("images", images).ravel(), np.ravel(np.asarray(labels, object))
    if not (_is_numeric(positions) and positions.dtype != bool and np.isin(positions, range(len(inputs.labels))).all()):
        raise DubioError(f"Expected `images` to be positions from 0 to {len(inputs.labels) - 1:,}.")
    if len(verdicts) != len(positions) or pd.isna(verdicts).any():
        raise DubioError(f"Expected a class in `labels` for each of the {counted(len(positions), 'image')}.")
    named, columns = np.array([each is not NO_CLASS for each in verdicts], bool), np.full(len(verdicts), UNCHECKED)
    names = list(map(_text, inputs.classes))
    columns[named] = _columns("labels", verdicts[named], names, names, gaps=False)
    return positions.astype(np.int64), columns


def logits_of(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))


def headers_of(table: object) -> list[str] | None:
    """None for a plain array, and for headers that repeat. They are text, as a CSV file turns the header 1 into "1"."""
    headers = list(map(_text, table.columns)) if isinstance(table, pd.DataFrame) else []
    return headers if 0 < len(headers) == len(set(headers)) else None


def _text(value: object) -> str:
    if isinstance(value, float | np.floating | bool | np.bool_) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _is_numeric(values: Array) -> bool:
    return values.dtype.kind in "fiub"


def as_array(name: str, values: ArrayLike) -> Array:
    """Numbers among `None` or `pd.NA` become floats among NaN."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:  # Its rows differ in length, or it is a tensor in use.
        raise DubioError(f"`{name}` must be an array of numbers: {error}") from error
    if array.dtype == object:
        missing = pd.isna(array)
        if all(isinstance(each, int | float | np.number | np.bool_) for each in array[np.logical_not(missing)]):
            return np.where(missing, np.nan, array).astype(np.float64)
    return array


def _cells(name: str, values: ArrayLike, images: int) -> Array:
    cells = as_array(name, values)
    if cells.shape[:1] != (images,) or cells.ndim > 2:
        raise DubioError(f"Expected {images:,} `{name}`, one for each row of probabilities, not {list(cells.shape)}.")
    if cells.dtype == object and not all(map(pd.api.types.is_scalar, cells.ravel())):
        raise DubioError(f"Each cell of `{name}` must hold one class. Give each annotator's votes a column.")
    return cells


def require_same_rows(arguments: dict[str, object]) -> None:
    """Rows are matched by position. An index of 0, 1, 2, … says nothing, as a new table gets that by default."""
    indexes = [(name, each.index) for name, each in arguments.items() if isinstance(each, pd.Series | pd.DataFrame)]
    own = [(name, index) for name, index in indexes if not index.equals(pd.RangeIndex(len(index)))]
    for name, index in own[1:]:
        if not index.equals(own[0][1]) and set(index) == set(own[0][1]):
            raise DubioError(
                f"`{own[0][0]}` and `{name}` have the same rows in different orders. "
                f"Pass {name}.loc[{own[0][0]}.index]."
            )


def _is_one_hot(given: Array, classes: int, *, named: bool) -> bool:
    """Votes would not mostly give class 1 exactly one vote and never two, nor avoid every class but the first two."""
    if given.ndim != 2 or given.shape[1] < 2 or not _is_numeric(given):
        return False
    filled = given[~np.isnan(given).all(1)]
    if not len(filled) or not np.isin(filled, (0, 1)).all():
        return False
    ones = filled.sum(1)
    return bool(given.shape[1] == classes > 2 or (ones.max() == 1 and (named or ones.mean() > 0.5)))


def _from_one_hot(given: Array, labels: object, headers: list[str] | None, classes: int) -> Array:
    """A row without a 1 has no label."""
    if len(rows := np.flatnonzero(given.sum(1) > 1)):
        raise DubioError(
            f"`labels` has a column of 0 and 1 for each class, and row {rows[0]} has several classes. An image must "
            "have one, unless you pass multi_label=True. "
            "If the columns are annotators, add a column of -1, which makes that clear and adds no vote."
        )
    own, numbers = headers_of(labels) or [], list(map(str, range(classes)))
    if own and (set(own) <= set(headers or ()) or set(own) == set(numbers)):
        names = own
    elif given.shape[1] == classes:
        names = headers or numbers
    else:
        raise DubioError(
            f"`labels` is one-hot with {given.shape[1]} columns, and `probabilities` has {classes}. "
            "Give both one column for each class, or pass each image's class."
        )
    choices = [int(name) if _WHOLE.fullmatch(name) else name for name in names]
    return as_array("labels", np.array([*choices, None], object)[np.where(given.any(1), given.argmax(1), -1)])


def _columns(name: str, cells: Array, names: list[str], headers: list[str] | None, *, gaps: bool) -> Array:
    """The column of the probabilities that each cell names, or `UNCHECKED` for an empty one."""
    places = ({"-1": UNCHECKED} if gaps else {}) | {each: place for place, each in enumerate(names)}
    codes, distinct = pd.factorize(cells.ravel())
    texts = list(map(_text, distinct))
    if unknown := [text for text in texts if text not in places]:
        if headers:
            cure = f"or its headers, {quoted(headers)}"
        else:
            cure = "or the headers of a table such as `pd.DataFrame(probabilities, columns=classifier.classes_)`"
        raise DubioError(
            f"`{name}` holds {quoted(unknown)}. It must hold either column numbers of the probabilities, "
            f"0 to {len(names) - 1}, {cure}. An image without a label takes NaN."
        )
    return np.array([*(places[text] for text in texts), UNCHECKED], np.int64)[codes].reshape(cells.shape)


def _require_no_counts(votes: Array, probabilities: Array) -> None:
    """Read as votes, a table of counts has no link to the answers, though its largest column follows them."""
    if votes.shape != probabilities.shape or votes.shape[1] < 3 or (votes == UNCHECKED).any():
        return
    answers = probabilities.argmax(1)
    as_votes, hits = (votes == answers[:, None]).mean(), (votes.argmax(1) == answers).sum()
    if _clearly_more(hits, len(votes), max(as_votes, _chance(votes.argmax(1), answers, votes.shape[1]))):
        raise DubioError(
            "`labels` looks like a count of votes for each class. Give each vote a column that holds its class: "
            "`pd.DataFrame([np.repeat(np.arange(len(row)), row) for row in np.asarray(labels)])`."
        )


def _require_same_order(votes: Array, answers: Array, classes: int) -> None:
    """Half of the images choose the order of columns that fits the labels best, and the other half tests it."""
    first = votes[np.arange(len(votes)), (votes != UNCHECKED).argmax(1)]
    by_class = np.argsort(first, kind="stable")[(first == UNCHECKED).sum() :]
    choosing, testing = by_class[::2], by_class[1::2]
    counts = np.eye(classes) / 2  # Ties leave a column where it is.
    np.add.at(counts, (first[choosing], answers[choosing]), 1)
    order = scipy.optimize.linear_sum_assignment(counts, maximize=True)[1]
    moved = testing[order[first[testing]] != first[testing]]
    if not len(moved):
        return
    hits, as_given = (answers[moved] == order[first[moved]]).sum(), (answers[moved] == first[moved]).sum()
    chance = _chance(order[first[moved]], answers[testing], classes)
    if hits > 2 * as_given and _clearly_more(hits, len(moved), max(as_given / len(moved), chance)):
        label = np.bincount(first[moved][answers[moved] == order[first[moved]]]).argmax()
        raise DubioError(
            f"The columns of `probabilities` seem to be in another order than the labels: images with label {label} "
            f"are mostly answered in column {order[label]}. Name each column as the labels do, with "
            "`pd.DataFrame(probabilities, columns=classifier.classes_)`. If the labels themselves are swapped, "
            "correct those first."
        )


def _chance(labels: Array, answers: Array, classes: int) -> float:
    """How often they would agree if they were independent."""
    return float((np.bincount(answers, minlength=classes) / len(answers))[labels].mean())


def _clearly_more(hits: int, trials: int, share: float) -> bool:
    return bool(scipy.special.bdtrc(hits - 1, trials, min(share, 1)) < _FALSE_ALARMS)


def labels_from(votes: Array, checks: Array, groups: ArrayLike | None) -> Labels:
    images, (image, annotator) = len(votes), np.nonzero(votes != UNCHECKED)
    names = pd.Series(np.arange(images) if groups is None else np.ravel(np.asarray(groups, object)))
    if len(names) != images or not len(image):
        raise DubioError(f"Expected some labels, and as many groups as the {images:,} rows of probabilities.")
    numbers = pd.factorize(names)[0]
    numbers = np.where(numbers < 0, images + np.arange(images), numbers)
    return Labels(image, votes[image, annotator], annotator, checks, numbers, Review.by_user(images))
