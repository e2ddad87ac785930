"""Names and table cells as text: comparing and ordering them, and keeping a spreadsheet from running them."""

import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd

from dubio._errors import DubioError

_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f\u2060"))
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)[.,]0{1,2}")
_NUMBER = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]+)?(?:e[+-][0-9]{1,2})?")
# Leading apostrophes count too, so that a name which really starts with one is told apart from a protected cell.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
# A sign may start a number or stand for an empty cell. Neither can run anything.
_HARMLESS = re.compile(r"[+-](?:(?:[0-9]+(?:[.,][0-9]*)*|[.,][0-9]+)(?:e[+-]?[0-9]+)?%?|inf(?:inity)?)|-", re.I)
# Windows takes these names for devices, whatever follows a dot.
_DEVICE = r"(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³])"
_RESERVED = re.compile(rf"{_DEVICE} *(?=\.|$)", re.I)
_CLASS_MARK = " (class)"
_MARKED = re.compile(rf"{_DEVICE} *?(?:{re.escape(_CLASS_MARK)})*(?=\.|$)", re.I)
# A file name that is not valid UTF-8 reaches Python with lone surrogates, which no UTF-8 file can hold.
_ESCAPE = re.compile(r"\\u(dc[89a-f][0-9a-f]|0000|005c)")
_UNWRITABLE = re.compile(rf"[\udc80-\udcff\0]|(?={_ESCAPE.pattern})\\")


def tidy(name: str) -> str:
    """The name without the differences that nobody can see: stray spaces and decomposed accents."""
    return unicodedata.normalize("NFC", " ".join(name.translate(_INVISIBLE).split()))


def fold(name: str) -> str:
    """A key that is equal for two spellings of one name."""
    return tidy(tidy(name).casefold())


def class_key(label: str) -> str:
    """As `fold`, and equal too for a whole number that pandas has saved as `2.0`, or that was typed in full width."""
    narrow = fold(label).translate(_FULL_WIDTH)
    return whole[1] if (whole := _WHOLE_FLOAT.fullmatch(narrow)) else narrow


def as_number(label: str) -> Decimal | None:
    key = class_key(label)
    return Decimal(key.replace(",", ".")) if _NUMBER.fullmatch(key) else None


def natural_key(name: str) -> tuple[list[tuple[int, str]], str]:
    """Sorts `2` before `10`. Numbers are compared by length and digits, as `int` refuses very long ones."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(part.lstrip("0")), part.lstrip("0")) if i % 2 else (0, part) for i, part in enumerate(parts)], name


def cell_text(value: object) -> str:
    """A value from a DataFrame, a workbook or a list of labels, as its owner would type it."""
    if isinstance(value, str):
        return str(value)
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float | np.floating):
        # One missing value turns a column of whole numbers into floats.
        return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
    try:
        return str(value)
    except RecursionError as error:
        raise DubioError("A cell of the table holds data that is nested too deeply. Remove it.") from error


def is_reserved(name: str) -> bool:
    """Whether Windows refuses it as the name of a file or folder."""
    return bool(_RESERVED.match(name))


def folder_for_class(name: str) -> str:
    """`aux (class)` for a name that Windows reserves. It is the same everywhere, so that the folders can be copied."""
    return start[0] + _CLASS_MARK + name[start.end() :] if (start := _MARKED.match(name)) else name


def class_of_folder(name: str) -> str:
    """The inverse of `folder_for_class`."""
    return start[0].removesuffix(_CLASS_MARK) + name[start.end() :] if (start := _MARKED.match(name)) else name


def protect(text: str) -> str:
    text = _UNWRITABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return "'" + text if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def unprotect(text: str) -> str:
    if text.startswith("'") and _FORMULA.match(text[1:]):
        text = text[1:]
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text) if "\\u" in text else text
