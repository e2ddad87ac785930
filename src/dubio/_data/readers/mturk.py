"""The results of a batch on Amazon Mechanical Turk."""

import json
from contextlib import suppress
from dataclasses import replace

from dubio._data.table_files import LABEL_HEADERS, header_key, matching_columns
from dubio._data.tables import Table
from dubio._data.text import fold

_INPUT, _ANSWER = "input.", "answer."


def with_mturk_columns(table: Table) -> Table:
    """A batch has a row for each assignment, with what the worker was shown and what they answered."""
    columns = {header_key(name): column for column, name in enumerate(table.columns)}
    answers = [name for name in table.columns if fold(name).startswith(_ANSWER)]
    if "assignmentstatus" not in columns and not (answers and "workerid" in columns):
        return table
    inputs = [column for column, name in enumerate(table.columns) if fold(name).startswith(_INPUT)]
    shown = [column for column in table.image_columns() if column in inputs] or inputs
    # A form's field `category` is `Answer.category`, or `Answer.category.label`.
    named = matching_columns([name.rpartition(".")[2] for name in answers], LABEL_HEADERS)
    blank = [""] * len(table.rows)
    status = next((table.texts(columns[key]) for key in ("assignmentstatus", "status") if key in columns), blank)
    # A requester rejects work by writing the reason in this column, and uploading the file.
    reasons = table.texts(columns["reject"]) if "reject" in columns else blank
    rejected = (row for row, text in enumerate(status) if fold(text) == "rejected" or reasons[row].strip())
    return replace(
        table,
        paths_in=table.columns[shown[0]] if len(shown) == 1 else None,
        annotators_in=table.columns[columns["workerid"]] if "workerid" in columns else None,
        answers=tuple([answers[index] for index in named] or answers) or None,
        imported=frozenset(table.columns[column] for column in inputs),
        void_rows=table.not_relabelled(rejected),
    )


def task_answer(value: object) -> list[str] | None:
    """The label in a cell such as `[{"category": {"label": "cat"}}]`, which is how a crowd form saves one question."""
    if isinstance(value, str) and value.startswith('[{"'):
        with suppress(ValueError, RecursionError):
            match json.loads(value):
                case [dict() as form] if len(form) == 1:
                    match next(iter(form.values())):
                        case {"label": str() as label} | (str() as label):
                            return [label]
    return None
