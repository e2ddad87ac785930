"""Comparing, ordering and listing names the way people do."""

import re
import unicodedata
from collections.abc import Iterable

_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f\u2060"))
_LONGEST_SHOWN = 200


def tidy(name: str) -> str:
    """The name without the differences that nobody can see: stray spaces and decomposed accents."""
    return unicodedata.normalize("NFC", " ".join(name.translate(_INVISIBLE).split()))


def fold(name: str) -> str:
    """A key that is equal for two spellings of one name."""
    return tidy(tidy(name).casefold())


def natural_key(name: str) -> tuple[list[tuple[int, str]], str]:
    """Sorts `2` before `10`. Numbers are compared by length and digits, as `int` refuses very long ones."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(part.lstrip("0")), part.lstrip("0")) if i % 2 else (0, part) for i, part in enumerate(parts)], name


def some_of(names: Iterable[str], limit: int = 5) -> str:
    """`a, b, c and 7 more`."""
    names = list(names)
    shown = ", ".join(name if len(name) <= _LONGEST_SHOWN else name[:_LONGEST_SHOWN] + "…" for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def quoted(names: Iterable[str], limit: int = 5) -> str:
    return some_of((f"'{name}'" for name in names), limit)


def counted(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}"
