"""One table cell as text, and the rule that stops a spreadsheet from running it as a formula."""

import re

import numpy as np
import pandas as pd

# Leading apostrophes count too, so that a name which really starts with one is told apart from a protected cell.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_PLAIN_NUMBER = re.compile(r"[+-][0-9]+(?:\.[0-9]+)?")
# A file name that is not valid UTF-8 reaches Python with lone surrogates, which no UTF-8 file can hold.
_ESCAPE = re.compile(r"\\u(dc[89a-f][0-9a-f]|0000|005c)")
_UNWRITABLE = re.compile(rf"[\udc80-\udcff\0]|(?={_ESCAPE.pattern})\\")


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
    return str(value)


def protect(text: str) -> str:
    text = _UNWRITABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return "'" + text if _needs_protection(text) else text


def unprotect(text: str) -> str:
    if text.startswith("'") and _needs_protection(text[1:]):
        text = text[1:]
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text) if "\\u" in text else text


def _needs_protection(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _PLAIN_NUMBER.fullmatch(text)
