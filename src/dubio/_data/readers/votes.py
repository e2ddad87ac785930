"""The votes in each row of a table."""

import itertools
from typing import NamedTuple

import numpy as np

from dubio._console import quoted
from dubio._data.images import IMAGE_SUFFIXES, ImageSource
from dubio._data.labels import labels_in
from dubio._data.manifest import Entry
from dubio._data.readers.label_columns import LabelColumns, whole_number
from dubio._data.readers.label_studio import choices_in
from dubio._data.readers.mturk import task_answer
from dubio._data.table_files import form_option
from dubio._data.tables import Table
from dubio._data.text import cell_text, tidy
from dubio._errors import DubioError

_NESTED = (list, tuple, set, dict, np.ndarray)


class Vote(NamedTuple):
    labels: list[str]  # There may be none, or several.
    annotator: str = ""
    vote_count: int | None = None
    checked: bool = False
    listed: bool = False  # The labels came as a list or as marks, so that none of them is an answer too.

    def entry(self, name: str, source: ImageSource, split: str = "train", group: str = "") -> Entry:
        entry = Entry(name, source, "|".join(self.labels), split, group, self.annotator, self.vote_count)
        entry.several, entry.checked = len(self.labels) > 1, self.checked
        entry.tags = self.labels if self.listed else None
        return entry


def votes_by_row(table: Table, found: LabelColumns, annotators: list[str], listed: set[int]) -> list[list[Vote]]:
    """Each row has at least one vote, which may be empty. A fault counts only in a row that is `listed`."""
    headers = [tidy(table.columns[column]) for column in found.columns]
    # A user who names a column of imported data is not asking for the answers.
    answers = table.imported.isdisjoint(table.columns[column] for column in found.columns)
    # Label Studio numbers every annotation that was submitted, also one in which nothing was chosen.
    submitted = table.texts(table.columns.index("annotation_id")) if "annotation_id" in table.columns else []
    rows = []
    for row, cells in enumerate(table.rows):
        values = [cells[column] if column < len(cells) else "" for column in found.columns]
        try:
            votes = [] if answers and row in table.void_rows else _votes(found, headers, values, tidy(annotators[row]))
        except ValueError as error:
            if row in listed:
                raise DubioError(f"{table.where(row)}: {error}") from error
            votes = []
        checked = answers and row in table.checked_rows
        votes = [vote._replace(checked=True) if checked else vote for vote in votes if vote.labels or vote.listed]
        rows.append(votes or [Vote([], tidy(annotators[row]), listed=bool(answers and submitted and submitted[row]))])
    return rows


def _votes(found: LabelColumns, headers: list[str], values: list[object], annotator: str) -> list[Vote]:
    if found.form in ("names", "raters"):
        people = headers if found.form == "raters" else [annotator] * len(values)
        return [Vote(_labels(each), person, listed=_is_list(each)) for each, person in zip(values, people, strict=True)]
    counts = [whole_number(cell_text(value)) for value in values]
    for header, value, count in zip(headers, values, counts, strict=True):
        if count is None or (found.form == "one-hot" and count > 1):
            cell = f"{quoted([cell_text(value)])} in '{header}'"
            if found.form == "counts":
                raise ValueError(f"{cell} is no count of votes. Write a whole number from 0.")
            cure = f"If they count votes, pass {form_option('counts', headers)}" if count else ""
            raise ValueError(f"{cell} is neither 0 nor 1. Mend it, or name the labels' --label-column. {cure}".strip())
    if found.form == "counts":
        return [Vote([header], vote_count=count) for header, count in zip(headers, counts, strict=True) if count]
    marked = list(dict.fromkeys(itertools.compress(headers, counts)))
    return [Vote(marked, annotator, listed=any(cell_text(value).strip() for value in values))]


def _is_list(value: object) -> bool:
    return isinstance(value, _NESTED) or choices_in(value) is not None


def _labels(value: object) -> list[str]:
    if (answer := choices_in(value)) is not None or (answer := task_answer(value)) is not None:
        return answer
    plain = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(plain, dict) or (isinstance(plain, list | tuple) and any(isinstance(x, _NESTED) for x in plain)):
        raise ValueError('the label is nested data. Write a name such as "cat", or choose another --label-column.')
    labels = labels_in(value)
    if any("\n" in label and any(suffix in label.lower() for suffix in IMAGE_SUFFIXES) for label in labels):
        raise ValueError('the label runs on over the next rows. Close or remove its ".')
    return labels
