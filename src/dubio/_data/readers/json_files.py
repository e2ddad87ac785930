"""Reading JSON and JSON Lines as tables, with Label Studio's tasks as a row for each annotation."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dubio._data.images import has_image_suffix
from dubio._data.table_files import LABEL_HEADERS, check_counts, header_key, matching_columns, read_bytes
from dubio._data.tables import Table
from dubio._errors import DubioError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_ANNOTATOR, _ANNOTATION = "annotator", "annotation_id"
_BOOKKEEPING = {"annotator", "annotationid", "id", "createdat", "updatedat", "leadtime", "agreement", "image"}


def read_json(path: Path) -> Table:
    records = _records(path)
    if not all(isinstance(record, dict) for record in records):
        raise DubioError(f'{path} is no table. It needs a list of objects such as {{"path": "a.jpg", "label": "cat"}}.')
    numbered = list(enumerate(records, start=1))
    questions: dict[str, None] = {}
    if records and all(isinstance(record.get("data"), dict) for record in records):
        try:
            numbered = [(number, row) for number, task in numbered for row in _annotations(task, questions)]
        except (AttributeError, KeyError, TypeError) as error:
            raise DubioError(f"{path} is not as Label Studio writes it ({error!r}). Export it again.") from error
    columns = list(dict.fromkeys(key for _, record in numbered for key in record))
    check_counts(path, len(numbered), len(numbered) * len(columns))
    rows = [[record.get(column) for column in columns] for _, record in numbered]
    question = next(iter(questions)) if len(questions) == 1 else None
    return Table(str(path), path, columns, rows, [number for number, _ in numbered], unit="item", labels_in=question)


def with_label_studio_columns(table: Table) -> Table:
    """Its CSV and its JSON have these columns. That of the labels has any name that the project gave it."""
    columns = {header_key(column): column for column in table.columns}
    if not {_ANNOTATOR, header_key(_ANNOTATION)} <= columns.keys():
        return table
    others = [column for key, column in columns.items() if key not in _BOOKKEEPING]
    guess = others[0] if len(others) == 1 else columns.get("choice")
    named = matching_columns(table.columns, LABEL_HEADERS)
    return replace(table, annotators_in=columns[_ANNOTATOR], labels_in=table.labels_in or (None if named else guess))


def _records(path: Path) -> list[Any]:
    data, number = read_bytes(path), 0
    try:
        if path.suffix.lower() == ".json":
            content = json.loads(data)
        else:
            content = []
            for number, line in enumerate(data.splitlines()):  # noqa: B007 (the message names the line)
                content += [json.loads(line)] if line.strip() else []
    except json.JSONDecodeError as error:
        cure = "If it has an object on each line, call it .jsonl." if error.msg == "Extra data" else "Export it again."
        raise DubioError(f"{path}, line {number + error.lineno}: this is not JSON ({error.msg}). {cure}") from error
    except (ValueError, RecursionError) as error:
        raise DubioError(f"{path} is not JSON in UTF-8. Export it again.") from error
    if isinstance(content, dict) and any(map(has_image_suffix, content)):
        return [{"path": name, "label": label} for name, label in content.items()]
    return content if isinstance(content, list) else [None]


def _annotations(task: dict[str, Any], questions: dict[str, None]) -> Iterator[dict[str, Any]]:
    """A task that nobody has answered is one row without a label. A model's predictions are no labels."""
    answered = [each for each in task.get("annotations") or [] if not each.get("was_cancelled")]
    for annotation in answered or [{}]:
        answers: dict[str, list[str]] = {}
        for result in annotation.get("result") or []:
            value = result.get("value") or {}
            if chosen := value.get("choices") or [" > ".join(branch) for branch in value.get("taxonomy", [])]:
                answers.setdefault(result["from_name"], []).extend(chosen)
        questions.update(dict.fromkeys(answers))
        who = annotation.get("completed_by")
        who = who.get("email") or who.get("id") if isinstance(who, dict) else who
        yield {**task["data"], **answers, _ANNOTATOR: who, _ANNOTATION: annotation.get("id")}
