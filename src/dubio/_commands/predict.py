"""`dubio predict`: rows of predictions, and their CSV file, written as they come."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from io import StringIO
from pathlib import Path

import pandas as pd

from dubio._console import printable, progress
from dubio._data.images import ImageSource
from dubio._data.tables import write_csv
from dubio._errors import DubioError
from dubio._files import replacing_text, writing
from dubio._inference.predictor import Predictor
from dubio._processes import is_main_process

_HEADER = b"path,label,confidence,status,"


def predict(
    predictor: Predictor, names: list[str], sources: list[ImageSource], probabilities: bool
) -> Iterator[pd.DataFrame]:
    with progress("Predicting", len(names)) as advance:
        for rows in predictor.predict(names, sources, probabilities=probabilities):
            yield rows
            advance(len(rows))


def check_replaceable(file: Path) -> None:
    """Earlier predictions may be replaced. Anything else might be the labels or an image, named by a slip."""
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
            text = StringIO()
            write_csv(rows.assign(candidates=rows.candidates.map(_joined)), text, header=not statuses)
            stream.write(printable(text.getvalue()) if stream.isatty() else text.getvalue())
            stream.flush()
            statuses.update(rows.status)
    return statuses


def _joined(names: list[str]) -> str:
    return "|".join(name.replace("\\", "\\\\").replace("|", "\\|") for name in names)
