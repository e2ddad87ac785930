"""A delimited text file or an Excel workbook as numbered rows of text, and which of them is the header."""

import csv
import io
import itertools
import re
import shlex
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from bs4 import UnicodeDammit

from dubio._console import one_line
from dubio._data.images import IMAGE_SUFFIXES, has_image_suffix
from dubio._data.text import cell_text, fold, unprotect
from dubio._errors import DubioError

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000
HEADER_SEARCH_ROWS = 50
ENCODINGS = ("utf-8", "windows-1252")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".feather", ".arrow")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS = _BLOCK_BYTES = 1_000_000
# The first tier with a match wins, so `path` beside `id`, or `label` beside `category`, is not ambiguous.
PATH_HEADERS = (
    {"path"},
    {"paths", "filepath", "imagepath", "imgpath", "filename", "fname", "file", "imagefile", "imagefilename"}
    | {"image", "images", "img", "imagename", "imgname", "photo", "picture"},
    {"imageid", "imgid"},
    {"id"},
    {"name"},
)
LABEL_HEADERS = (
    {"label"},
    {"labels", "labelname", "class", "classes", "classname", "classlabel", "category", "target"},
    {"labelid", "classid", "categoryid", "tag", "tags", "y"},
)
_IMAGE_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# A list for Caffe or MMPreTrain has a space after each path. Both the path and the label may hold more of them.
_PATH_AND_LABEL = re.compile(rf'\s*"?(.+(?:{_IMAGE_SUFFIX}))"? +([^\s,;|].*?)\s*', re.IGNORECASE)
_PATH_KEYS = set().union(*PATH_HEADERS)
_LABEL_KEYS = set().union(*LABEL_HEADERS)
# How a table holds its labels: as names in one column, or in a column for each class or each rater.
Form = Literal["names", "one-hot", "counts", "raters"]
_WIDE_FORMS: tuple[Form, ...] = ("one-hot", "counts", "raters")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path, named: Sequence[str]) -> tuple[list[Row], list[str]]:
    """The rows that are not blank, and notes on how they were read."""
    suffix = path.suffix.lower()
    if suffix in _ARCHIVE_SUFFIXES:
        raise DubioError(f"{path} is an archive. Unpack it and pass what is inside.")
    if suffix in UNSUPPORTED_SUFFIXES:
        raise DubioError(f"{path}: {suffix} tables cannot be read. Save it as CSV or .xlsx.")
    data = read_bytes(path)
    return _read_workbook(path, data, named) if suffix in WORKBOOK_SUFFIXES else _read_text(path, data, named)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            _check_bytes(path, path.stat().st_size)
            # A pipe states no size, and one read of the limit would reserve all that memory.
            data = b"".join(file.read(_BLOCK_BYTES) for _ in range(MAX_BYTES // _BLOCK_BYTES + 1))
    except OSError as error:
        raise DubioError(f"Cannot read {path}: {error.strerror}.") from error
    _check_bytes(path, len(data))
    return data


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise DubioError(f"{path} holds more than the limit of {MAX_BYTES:,} bytes. Remove the columns you don't need.")


def check_counts(path: Path, rows: int, cells: int) -> None:
    if rows > MAX_ROWS or cells > MAX_CELLS:
        raise DubioError(f"{path} is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Use a part of it.")


def _filled_rows(path: Path, rows: Iterable[Row]) -> Iterator[Row]:
    cells = 0
    for count, row in enumerate(rows, start=1):
        cells += len(row.cells)
        check_counts(path, count, cells)
        if any(map(str.strip, row.cells)):
            yield row


def _read_text(path: Path, data: bytes, named: Sequence[str]) -> tuple[list[Row], list[str]]:
    decoded = UnicodeDammit(data, user_encodings=ENCODINGS)
    text = decoded.unicode_markup if data and decoded.unicode_markup else ""
    if "\0" in text.partition("\n")[0]:
        raise DubioError(f"{path} is not a table of text. Save it as CSV UTF-8 or .xlsx.")
    check_counts(path, rows=max(text.count("\n"), text.count("\r")), cells=0)
    delimiter = max(_DELIMITERS, key=lambda delimiter: _fit(path, text[:_SAMPLE_CHARACTERS], delimiter, named))
    notes = []
    if not (decoded.original_encoding or "utf").startswith("utf"):
        notes.append(f"{path} was read as {decoded.original_encoding}. If names look wrong, save it as CSV UTF-8.")
    rows = _split_at_spaces(text) if _is_spaced(text[:_SAMPLE_CHARACTERS]) else _split(path, text, delimiter)
    return list(_filled_rows(path, rows)), notes


def _is_spaced(text: str) -> bool:
    """Whether most lines hold a path, a space and a label, with no other separator after an image's name."""
    lines = list(itertools.islice(filter(str.strip, text.splitlines()), HEADER_SEARCH_ROWS))
    pairs = [pair for line in lines if (pair := _PATH_AND_LABEL.fullmatch(line)) and not has_image_suffix(line)]
    return 2 * sum(not re.search(f"[{_DELIMITERS}]", pair[1]) for pair in pairs) > len(lines)


def _split_at_spaces(text: str) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if pair := _PATH_AND_LABEL.fullmatch(line):
            path, rest = pair.groups()
            # A name may have spaces, but a number is a whole cell.
            yield Row(number, [path, *(rest.split() if rest.split()[0].isdecimal() else [rest])])
        else:
            yield Row(number, [line.strip()] if has_image_suffix(line) else line.split())


def _split(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    # The csv module lets an open quote swallow the rest of the file. Then it swallows this added blank line too.
    lines = itertools.chain(io.StringIO(text, newline=""), ["\n"])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start, next_start, cells = 1, 1, []
    try:
        for cells in reader:
            start, next_start = next_start, reader.line_num + 1
            yield Row(start, [unprotect(cell) for cell in cells])
    except csv.Error as error:
        raise DubioError(f'{path}, line {next_start}: a cell is too long. Is a closing " missing?') from error
    if cells:
        raise DubioError(f'{path}, line {start}: a " is never closed. Close it or remove it.')


def _fit(path: Path, text: str, delimiter: str, named: Sequence[str]) -> tuple[int, int]:
    """How well a delimiter explains the first rows. `csv.Sniffer` is misled by titles and by commas in names."""
    rows: list[list[str]] = []
    try:
        for row in itertools.islice(_filled_rows(path, _split(path, text, delimiter)), HEADER_SEARCH_ROWS):
            rows.append(row.cells)
    except DubioError:  # If this delimiter still fits best, reading the whole file reports the fault.
        pass
    if not rows:
        return 0, 0
    header, start = find_header(rows, named)
    first = rows[start if header is None else header]
    alike = sum(len(row) == len(first) > 1 for row in rows)
    return (0 if header is None else known_headers(first, named)), alike


def _read_workbook(path: Path, data: bytes, named: Sequence[str]) -> tuple[list[Row], list[str]]:
    try:
        sheets = _read_sheets(path, data)
    except DubioError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise.
        raise DubioError(f"{path} is damaged, locked or not an Excel workbook. Save it again, or as CSV.") from error
    if len(sheets) <= 1:
        return next(iter(sheets.values()), []), []
    title = max(sheets, key=lambda t: max(known_headers(row.cells, named) for row in sheets[t][:HEADER_SEARCH_ROWS]))
    return sheets[title], [f"{path} has {len(sheets)} sheets; only '{title}' was read."]


def _read_sheets(path: Path, data: bytes) -> dict[str, list[Row]]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_bytes(path, sum(member.file_size for member in archive.infolist()))
    sheets = {}
    with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some writers state a wrong size, which would cut rows off.
            values = enumerate(sheet.iter_rows(values_only=True), start=1)
            rows = (Row(line, [unprotect(cell_text(value)) for value in row]) for line, row in values)
            if sheet.sheet_state == "visible" and (filled := list(_filled_rows(path, rows))):
                sheets[sheet.title] = filled
    return sheets


def parse_form(option: str) -> tuple[Form, list[str]]:
    """The form and the columns in a value of --label-column, such as `counts:cat,dog`. They are a row of CSV."""
    start, colon, rest = option.partition(":")
    for form in _WIDE_FORMS:
        if colon and start == form:
            with suppress(csv.Error):
                return form, [name for name in next(csv.reader([rest], skipinitialspace=True)) if name.strip()]
    return "names", [option]


def form_option(form: Form, names: Sequence[str]) -> str:
    """The option that names these columns, ready for a shell."""
    cells = ['"' + name.replace('"', '""') + '"' if re.search('[,"]', name) else name for name in names]
    return "--label-column " + one_line(shlex.quote(names[0] if form == "names" else f"{form}:{','.join(cells)}"))


def header_key(name: str) -> str:
    """Equal for `File Name`, `file_name` and `filename`."""
    return re.sub(r"[ _.#-]", "", fold(name))


def known_headers(row: Sequence[str], named: Sequence[str]) -> int:
    """How many of the wanted columns this row names. `named` holds the columns that the user asked for."""
    keys = {header_key(cell) for cell in row}
    return bool(keys & _PATH_KEYS) + bool(keys & _LABEL_KEYS) + sum(fold(name) in map(fold, row) for name in named)


def find_header(rows: Sequence[Sequence[str]], named: Sequence[str]) -> tuple[int | None, int]:
    """Among a table's first rows, the index of the header (None if it has none) and of the first row of data."""
    if {"path", "label"} <= set(rows[0]):  # Even beside a column like `p_cat.jpg`, which looks like data.
        return 0, 1
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    first_image = next((i for i, row in enumerate(rows) if any(map(has_image_suffix, row))), len(rows))
    usual = Counter(filled[first_image:] or filled[::-1]).most_common(1)[0][0]
    # A title may hold a known word too, but it is narrower than the table.
    candidates = [i for i in range(first_image) if filled[i] >= min(usual, 2)]
    if not candidates:
        return None, first_image
    header = max(candidates, key=lambda i: (known_headers(rows[i], named), filled[i]))
    if first_image < len(rows) and not known_headers(rows[header], named):
        header = max(reversed(candidates), key=lambda i: filled[i])
    return header, header + 1


def matching_columns(columns: Sequence[str], tiers: Sequence[set[str]]) -> list[int]:
    keys = [header_key(column) for column in columns]
    return next((found for tier in tiers if (found := [i for i, key in enumerate(keys) if key in tier])), [])
