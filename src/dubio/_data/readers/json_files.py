"""Reading JSON and JSON Lines as tables."""

import json
from pathlib import Path
from typing import Any

from dubio._data.images import has_image_suffix
from dubio._data.readers.label_studio import read_tasks, with_answers_by_order
from dubio._data.table_files import read_bytes
from dubio._data.tables import Table, table_of_records
from dubio._errors import DubioError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read_json(path: Path) -> Table:
    records = _records(path)
    if not all(isinstance(record, dict) for record in records):
        raise DubioError(f'{path} is no table. It needs a list of objects such as {{"path": "a.jpg", "label": "cat"}}.')
    if records and all(isinstance(record.get("data"), dict) for record in records):
        return read_tasks(path, records)
    return with_answers_by_order(table_of_records(path, records, range(1, len(records) + 1)), records)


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
    except RecursionError as error:
        raise DubioError(f"{path} is nested too deeply to be a table. Export it again.") from error
    except ValueError as error:
        raise DubioError(f"{path} is not JSON in UTF-8. Export it again.") from error
    if isinstance(content, dict) and any(map(has_image_suffix, content)):
        return [{"path": name, "label": label} for name, label in content.items()]
    return content if isinstance(content, list) else [None]
