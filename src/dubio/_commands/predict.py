"""`dubio predict`: rows of predictions, and their CSV file, written as they come."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._console import one_line, progress, remark, warn
from dubio._data.faults import describe_faults
from dubio._data.images import ImageSource
from dubio._data.tables import UNREADABLE, text_column, write_csv
from dubio._errors import DubioError
from dubio._files import replacing_text, writing
from dubio._inference.predictor import Faults, Predictor
from dubio._processes import is_main_process
from dubio._tag_sets import joined

_HEADER = b"path,label,confidence,status,"
_LARGE_BATCH = 100


def predict(
    predictor: Predictor, names: list[str], sources: list[ImageSource], probabilities: bool
) -> Iterator[pd.DataFrame]:
    faults: Faults = []
    labels, statuses = list[str](), list[str]()
    with progress("Predicting", len(names)) as advance:
        for rows in predictor.predict(names, sources, probabilities=probabilities, faults=faults):
            if len(names) >= _LARGE_BATCH:
                labels += [label if isinstance(label, str) else "" for label in rows.label]
                statuses += rows.status.tolist()
            yield rows
            advance(len(rows))
    for line in describe_faults(faults, "Cannot read"):
        remark(line)
    _warn_of_shift(predictor, labels, np.array(statuses, object))


def _warn_of_shift(predictor: Predictor, labels: list[str], statuses: Array) -> None:
    """The part of `monitor` that needs only the answers. It comes after them, and changes none."""
    if not predictor.baseline or len(read := np.flatnonzero(statuses != UNREADABLE)) < _LARGE_BATCH:
        return
    numbers = {name: number for number, name in enumerate(predictor.classes)}
    answers = (
        np.array([numbers.get(labels[row], 0) for row in read]),
        statuses[read] == "ok",
        statuses[read] != "unfamiliar",
    )
    changes = predictor.changes(*answers)
    if harmful := [each.text for each in changes if each.harmful]:
        warn(" ".join(["The promise no longer applies to this batch.", *harmful, "`dubio monitor` says more."]))


def check_replaceable(file: Path) -> None:
    """Earlier predictions may be replaced. Anything else might be the labels or an image, named by mistake."""
    with writing(file):
        if file.is_dir():
            raise DubioError(f"{file} is a folder. Give --out a file name, such as {file / 'predictions.csv'}.")
        if file.is_file():
            with file.open("rb") as existing:
                if existing.read(len(_HEADER)) not in (_HEADER, b""):
                    raise DubioError(f"{file} exists, and does not hold dubio's predictions. Choose another --out.")
    if file.suffix.lower() in (".xlsx", ".xls", ".json", ".parquet", ".tsv"):
        raise DubioError(f"Predictions are written as CSV. Pass --out {file.with_suffix('.csv')}.")


def write_predictions(parts: Iterable[pd.DataFrame], file: Path | None) -> Counter[str]:
    """Write to `file`, or to stdout if there is none. Returns how many rows have each status."""
    statuses: Counter[str] = Counter()
    if not is_main_process():
        return Counter(status for rows in parts for status in rows.status)
    with nullcontext(sys.stdout) if file is None else replacing_text(file) as stream:
        for rows in parts:
            lists = ["label", "unsure", "candidates"] if "unsure" in rows else ["candidates"]
            texts = rows.assign(**{name: text_column(list(map(joined, rows[name]))) for name in lists})
            write_csv(texts, stream, header=not statuses, shown=one_line if stream.isatty() else str)
            stream.flush()
            statuses.update(rows.status)
    return statuses
