"""Label Studio's exports: which column holds the answers, who gave them, and which rows have none."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dubio._data.table_files import LABEL_HEADERS, header_key, matching_columns
from dubio._data.tables import Table, table_of_records, without_added
from dubio._errors import DubioError

_ANNOTATOR, _ANNOTATION = "annotator", "annotation_id"
_BOOKKEEPING = {"annotator", "annotationid", "id", "createdat", "updatedat", "leadtime", "agreement", "history"}
# Label Studio's own templates call their questions this.
_TEMPLATE_QUESTIONS = {"choice", "taxonomy"}
# Its CSV puts this before an imported column that has the name of a question.
_IMPORTED = "_data_"
_Record = dict[str, Any]


def read_tasks(path: Path, tasks: list[_Record]) -> Table:
    """The full JSON export, as a row for each annotation. A task that nobody has answered has one row too."""
    try:
        found = [(number, task, each) for number, task in enumerate(tasks, start=1) for each in _annotations(task)]
        answers = [_answers(annotation) for _, _, annotation in found]
    except (AttributeError, KeyError, TypeError) as error:
        raise DubioError(f"{path} is not as Label Studio writes it ({error!r}). Export it again.") from error
    questions = dict.fromkeys(question for each in answers for question in each)
    records = []
    for (_, task, annotation), own in zip(found, answers, strict=True):
        data = {_IMPORTED + key if key in questions else key: value for key, value in task["data"].items()}
        who = annotation.get("completed_by")
        who = who.get("email") or who.get("id") if isinstance(who, dict) else who
        records.append({**data, **own, _ANNOTATOR: who, _ANNOTATION: annotation.get("id")})
    table = table_of_records(path, records, [number for number, _, _ in found])
    if not any("annotations" in task or "completions" in task for task in tasks):  # It was written to be imported.
        return replace(table, answers=tuple(_preferred(_free_columns(table))))
    checks = frozenset(row for row, (_, _, annotation) in enumerate(found) if annotation.get("ground_truth") is True)
    void = frozenset(row for row, own in enumerate(answers) if not own)
    preferred, imported = tuple(_preferred(list(questions))), frozenset(table.columns).difference(questions)
    return replace(table, answers=preferred, imported=imported, void_rows=void, checked_rows=checks)


def with_answers_by_order(table: Table, records: list[_Record]) -> Table:
    """An item of JSON-MIN has the imported data, then `id`, then the answers, and then `annotator`."""
    free, answers = _free_columns(table), dict[str, None]()
    images = {table.columns[column] for column in table.image_columns()}
    for keys in map(list, records):
        if not {"id", _ANNOTATOR, _ANNOTATION} <= set(keys) or images.intersection(keys[keys.index("id") :]):
            return table
        answers |= dict.fromkeys(key for key in keys[keys.index("id") : keys.index(_ANNOTATOR)] if key in free)
    # Imported data may have an `id` too, which moves the boundary.
    if len(answers) != 1:
        return table
    void = frozenset(row for row, record in enumerate(records) if answers.keys().isdisjoint(record))
    return replace(table, answers=tuple(answers), imported=frozenset(free).difference(answers), void_rows=void)


def with_label_studio_columns(table: Table) -> Table:
    """Every export has these two columns. That of the answers has any name that the project gave it."""
    columns = {header_key(name): column for column, name in enumerate(table.columns)}
    if not {_ANNOTATOR, header_key(_ANNOTATION)} <= columns.keys():
        return table
    table = replace(table, annotators_in=table.columns[columns[_ANNOTATOR]])
    if table.answers is not None:  # JSON has said which they are.
        return table
    cells = zip(table.texts(columns[_ANNOTATOR]), table.texts(columns[header_key(_ANNOTATION)]), strict=True)
    void = table.not_relabelled(row for row, texts in enumerate(cells) if not "".join(texts).strip())
    # What a task holds before anybody has answered it was imported with it.
    filled = {name for column, name in enumerate(table.columns) if any(map(table.texts(column).__getitem__, void))}
    answers = tuple(_flat_answers(table, void, filled))
    return replace(table, answers=answers, imported=frozenset(filled).difference(answers), void_rows=void)


def choices_in(value: object) -> list[str] | None:
    """The choices in a cell of the CSV or JSON-MIN export, or None if the cell is not in one of their two shapes."""
    if isinstance(value, str) and value.startswith(('{"', '[{"')):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    results: list[Any] = value if isinstance(value, list) else [value]
    if results and all(isinstance(each, dict) and each.keys() & {"choices", "taxonomy"} for each in results):
        with suppress(TypeError):
            return [choice for each in results for choice in _chosen(each)]
    return None


def _annotations(task: _Record) -> list[_Record]:
    """A model's predictions are no labels."""
    every = task.get("annotations") or task.get("completions") or []
    return [each for each in every if not (each.get("was_cancelled") or each.get("skipped"))] or [{}]


def _answers(annotation: _Record) -> dict[str, object]:
    """For each question, a cell as the flat exports have it."""
    answers: defaultdict[str, list[str]] = defaultdict(list)
    for result in annotation.get("result") or []:
        if chosen := _chosen(result.get("value") or {}):
            answers[str(result["from_name"])] += chosen
    return {question: own[0] if len(own) == 1 else {"choices": own} for question, own in answers.items()}


def _chosen(value: _Record) -> list[str]:
    """A branch of a taxonomy, or of nested choices, is a list of names."""
    chosen = value.get("choices") or value.get("taxonomy") or []
    if not isinstance(chosen, list):
        raise TypeError("the choices are no list")
    return [str(each) if isinstance(each, str | int | float) else " > ".join(each) for each in chosen]


def _flat_answers(table: Table, void: frozenset[int], filled: set[str]) -> Sequence[str]:
    """The columns that may hold answers. CSV and JSON-MIN mix them with the imported data, so this goes by signs."""
    free = _free_columns(table)
    cells = {name: table.texts(table.columns.index(name)) for name in free}
    tasks = table.texts(table.columns.index("id")) if "id" in table.columns else [""] * len(table.rows)
    answered = [row for row in range(len(table.rows)) if row not in void and tasks[row]]

    def is_answer(name: str) -> bool:
        # Imported data is the same in every annotation of a task.
        differs = len({(tasks[row], cells[name][row]) for row in answered}) > len({tasks[row] for row in answered})
        return differs or _IMPORTED + name in table.columns or any(map(choices_in, cells[name]))

    if certain := [name for name in free if is_answer(name)]:
        return _preferred(certain)
    # In JSON-MIN an answer overwrites imported data of its name, so that column is filled in every task.
    possible = free if table.unit == "item" else [name for name in free if name not in filled]
    possible = possible or (free if table.is_cleaned else [])
    return [name for name in possible if header_key(name) in _TEMPLATE_QUESTIONS] or possible


def _free_columns(table: Table) -> list[str]:
    images = {table.columns[column] for column in table.image_columns()}
    return [
        name
        for name in without_added(table.columns)
        if name.strip() and header_key(name) not in {*_BOOKKEEPING, "image", "unnamed:0"}
        if name not in images and not name.startswith(_IMPORTED)
    ]


def _preferred(questions: Sequence[str]) -> Sequence[str]:
    """Of several questions, one that is called `label` or the like."""
    return [questions[index] for index in matching_columns(questions, LABEL_HEADERS)] or questions
