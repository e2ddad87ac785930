"""One table cell as text, and the rule that stops a spreadsheet from running it as a formula."""

import re

import numpy as np
import pandas as pd

# Leading apostrophes count too, so that a name which really starts with one is told apart from a protected cell.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_PLAIN_NUMBER = re.compile(r"[+-][0-9]+(?:\.[0-9]+)?")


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
    return "'" + text if _needs_protection(text) else text


def unprotect(text: str) -> str:
    return text[1:] if text.startswith("'") and _needs_protection(text[1:]) else text


def _needs_protection(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _PLAIN_NUMBER.fullmatch(text)
