"""Recognising the files that dubio writes, whose labels are not a person's checks."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

from dubio._console import counted, note
from dubio._data.draws import POSITION
from dubio._data.manifest import Entry
from dubio._data.paths import is_file
from dubio._data.split_names import CERTIFY
from dubio._data.table_files import header_key
from dubio._data.tables import SOURCE, STATUSES, UNREADABLE, LabelSource, Table
from dubio._data.text import fold
from dubio._errors import DubioError
from dubio._files import replacing_text

# A folder that `dubio clean --suggestions` wrote lists here the digests of the files that the model labelled.
SUGGESTED_FILE = ".dubio-suggested.json"
_PREDICTED = {"label", "candidates", "status"}
_ISSUES_LABELS = {"given", "suggested", "predicted", "original"}


def refuse_as_corrections(table: Table) -> None:
    keep = "Keep only the rows that a person has checked, and only the columns of paths and labels."
    if _holds_predictions(table):
        raise DubioError(f"{table.name} holds the model's own answers, which are no checks. {keep}")
    if _label_sources(table):
        raise DubioError(f"{table.name} is from `dubio clean`. Pass it as the data, not as --corrections. Or: {keep}")
    if header_key(POSITION) in map(header_key, table.columns):
        raise DubioError(
            f"{table.name} is a sample for `dubio calibrate`. As --corrections it would drop the images that nobody "
            f"was asked about. To train on it, delete its rows without a label, and its column {POSITION}."
        )


def refuse_as_truth(entries: Sequence[Entry], *, checked: bool) -> None:
    """Refuse to score the model by labels that it gave itself. `checked` asks for labels that a person has checked."""
    rows = [entry.row for entry in entries if entry.row]
    for row in {id(row.table): row for row in rows}.values():
        table, used = row.table, {header_key(row.table.columns[column]) for column in row.label_columns}
        if (used & _PREDICTED and _holds_predictions(table)) or (used & _ISSUES_LABELS and _holds_label_issues(table)):
            raise DubioError(
                f"{table.name} holds the model's own answers, which say nothing of how often it is right. Put the "
                "labels that a person has checked in a new column, and name it with --label-column. `dubio review` "
                "draws a sample to check."
            )
        sources, own = _label_sources(table), [each.number for each in rows if each.table is table]
        splits = _column(table, "split")
        if sources and checked and not (splits and all(splits[number] == CERTIFY for number in own)):
            raise DubioError(
                f"{table.name} is from `dubio clean`, and is no random sample with checked labels. `dubio review` "
                "draws one from new images, and `dubio clean --certify` from the data."
            )
        if sources and any(sources[number] == "suggested" for number in own):
            raise DubioError(
                f"{table.name} holds labels that the model suggested itself. Write it again without --suggestions."
            )
        if sources and checked and (given := sum(sources[number] == "given" for number in own)):
            note(f"No check is recorded for {counted(given, 'label')}. The certificate takes them as true.")
    for file in _lists_of_suggestions(entry.source for entry in entries if isinstance(entry.source, Path)):
        suggested = set(_digests_in(file))
        if any(entry.digest in suggested and not entry.row for entry in entries):
            raise DubioError(
                f"{file.parent} holds labels that the model suggested itself. Write it again without --suggestions. "
                f"If a person has since checked them all, delete {file}."
            )


def list_suggested(folder: Path, digests: list[str]) -> None:
    if digests:
        with replacing_text(folder / SUGGESTED_FILE) as file:
            json.dump(digests, file)


def _holds_predictions(table: Table) -> bool:
    keys = set(map(header_key, table.columns))
    statuses = _column(table, "status")
    own_statuses = any(statuses) and set(statuses) <= {*STATUSES, UNREADABLE, ""}
    return "confidence" in keys and ("candidates" in keys or own_statuses)


def _holds_label_issues(table: Table) -> bool:
    return {"score", "flagged"} <= set(map(header_key, table.columns))


def _label_sources(table: Table) -> list[str]:
    """Each row's source, if `dubio clean` wrote the table. One that was cleaned twice has two such columns."""
    keys = list(map(header_key, table.columns))
    columns = [_column(table, key) for key in keys if key.rstrip("0123456789") == header_key(SOURCE)]
    own = [texts for texts in columns if any(texts) and set(texts) <= set(get_args(LabelSource))]
    return ["suggested" if "suggested" in row else row[-1] for row in zip(*own, strict=True)]


def _column(table: Table, key: str) -> list[str]:
    keys = list(map(header_key, table.columns))
    return list(map(fold, table.texts(keys.index(key)))) if key in keys else []


def _lists_of_suggestions(files: Iterable[Path]) -> list[Path]:
    folders = {parent for folder in {file.parent for file in files} for parent in folder.absolute().parents}
    return sorted(filter(is_file, (folder / SUGGESTED_FILE for folder in folders)))


def _digests_in(file: Path) -> list[str]:
    try:
        return list(map(str, json.loads(file.read_bytes())))
    except (OSError, ValueError, TypeError) as error:
        raise DubioError(f"Cannot read {file}, which lists the labels that `dubio clean` suggested.") from error
