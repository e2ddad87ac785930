"""Telling which columns of a table hold its labels: one of names, or several that are one-hot, counts or raters."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dubio._console import one_line, quoted
from dubio._data.table_files import Form, form_option, header_key, matching_columns, parse_form
from dubio._data.tables import CLEAN_LABEL, Table, is_image_cell, without_added
from dubio._data.text import as_number, class_key, fold, tidy
from dubio._errors import DubioError

_ANSWERS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")  # The comma may be a decimal one.
_MOST_VOTES = 10**9
_ROW_NUMBERS = {"id", "imageid", "imgid", "index", "idx", "unnamed:0"}
_PERSON = r"rater|annotator|labell?er|worker|reader|expert|judge|reviewer|coder|observer|grader|voter"
_RATER = re.compile(rf"(?:label[ _.-]?)?(?:{_PERSON})(?:[ _.#-]*(?:\d+|[a-z])(?:[ _.-]label)?|[ _.:-]+[^\W_]+)")
_NUMBERED_ANSWER = re.compile(r"(?:r|label|vote|rating|annotation|answer)[ _.#-]*\d+")
_MOST_STRAY = 0.02
_NEARLY_ALL = 0.8
# Kappa up to this is "slight" agreement (Landis and Koch, 1977), which unrelated columns reach by chance.
_LEAST_KAPPA = 0.2
_FEWEST_ROWS, _FIRST_ROWS = 5, 100
_MEANINGS: dict[Form, str] = {
    "counts": "count each class's votes",
    "one-hot": "mark each image's class",
    "raters": "hold one person's labels each",
}


@dataclass(frozen=True)
class LabelColumns:
    form: Form
    columns: list[int]  # It is empty if the table has no labels.

    def describe(self, table: Table) -> str:
        headers = quoted(tidy(table.columns[column]) for column in self.columns)
        kinds = {"names": "", "one-hot": "the one-hot columns ", "counts": "the vote counts ", "raters": "the raters "}
        return kinds[self.form] + headers if headers else "no column"


def named_label_columns(table: Table, name: str) -> LabelColumns:
    """What --label-column says."""
    if name in table.columns:
        return LabelColumns("names", [table.named_column(name, "--label-column")])
    form, names = parse_form(name)
    if not names:
        raise DubioError(f"--label-column {name} names no column. Write them after it, as in {form}:a,b,c.")
    columns = [table.named_column(each, "--label-column") for each in names]
    if len(set(columns)) < len(columns):
        raise DubioError(f"--label-column {one_line(name)} names a column twice. Name each once.")
    return LabelColumns(form, columns)


def find_label_columns(
    table: Table, used: Sequence[int], listed: Sequence[int], *, optional: bool, tags: bool = False
) -> LabelColumns:
    """The one clear reading of the columns that are not `used`, going by the rows in `listed`."""
    named = table.label_columns(used)
    if tags and table.answers is None:  # Beside a column of classes, it is the one that is meant.
        named = matching_columns(table.columns, [{"tags"}]) or named
    own = without_added(table.columns)
    # `dubio clean` writes its result in one column, beside any that it came from.
    written = [name for name in (CLEAN_LABEL, "label") if name in own and table.is_cleaned]
    if written and table.answers is None:
        return LabelColumns("names", [own.index(written[0])])
    if listed and table.answers is None and table.labels_in is None:
        free = [i for i, name in enumerate(own) if i not in used and name.strip() and not _is_row_number(table, i)]
        wide = _WideTable(table, free, listed)
        if tags and len(marks := wide.marks()) > 1 and set(named) <= set(marks):
            return LabelColumns("one-hot", marks)
        if found := wide.around(named) if named else wide.reading(optional=optional):
            return found
    return LabelColumns("names", named if len(named) == 1 or (optional and not named) else [table.label_column(used)])


def whole_number(text: str) -> int | None:
    """A count, or a mark such as `yes`. An empty cell is 0."""
    if (number := as_number(text)) is None:
        return _ANSWERS.get(fold(text))
    is_whole = 0 <= number <= _MOST_VOTES and number == int(number) and not _THOUSANDS.fullmatch(text.strip())
    return int(number) if is_whole else None


class _WideTable:
    """The evidence that several columns hold the labels together."""

    def __init__(self, table: Table, free: list[int], listed: Sequence[int]) -> None:
        self._table, self._free, self._listed = table, free, listed

    def marks(self) -> list[int]:
        return list(_marks(self._numbers(self._free)))

    def around(self, named: list[int]) -> LabelColumns | None:
        """A column that is called `label` or `Y` may be one class among others."""
        if not all(column in self._free and self._numbers([column]) for column in named):
            return None
        numbers = self._numbers(self._free)
        marks, counts = _marks(numbers), _without_total(numbers)
        letters = [column for column in numbers if len(header_key(self._table.columns[column])) == 1]
        in_alphabet = named[0] in letters and len(letters) > 2
        others = _totals(each for column, each in counts.items() if column not in named)
        own = _totals(numbers[column] for column in named)
        if own.any() and others.any() and np.ptp(others) == 0 and len(counts) > len(named) + 1:
            return None  # Without it the other columns add up, so it is their summary.
        if _are_counts(counts) and counts.keys() > set(named):
            if in_alphabet or np.ptp(_totals(counts.values())) == 0:
                return LabelColumns("counts", list(counts))
            raise self._ambiguity({"counts": list(counts)}, named)
        if marks.keys() > set(named):
            totals = _totals(marks.values())
            apart = {column: v for column, v in marks.items() if column in named or (v.any() and not (own * v).any())}
            if (totals == 1).all() and (sum(each.any() for each in marks.values()) > 1 or in_alphabet):
                return LabelColumns("one-hot", list(marks))
            if not own.any() and not in_alphabet:
                return None
            if len(apart) > 1 and (_totals(apart.values()) == 1).all():
                raise self._ambiguity({"one-hot": list(apart)}, named)
            nearly = (totals > own).any() and (totals == 1).mean() >= _NEARLY_ALL
            if nearly or (totals.max() == 1 and len(apart) > (1 if named[0] in letters else 2)):
                raise self._ambiguity({"one-hot": list(marks)}, named)
        if in_alphabet:
            raise self._ambiguity({"one-hot" if marks.keys() >= set(letters) else "counts": letters}, named)
        return None

    def reading(self, *, optional: bool) -> LabelColumns | None:
        """For a table in which no header names the labels. If they are `optional`, it takes more to doubt that."""
        numbers = self._numbers(self._free)
        marks, counts = _marks(numbers), _without_total(numbers)
        totals, only_marks = _totals(marks.values()), marks.keys() >= counts.keys()
        for pattern, least in ((_RATER, -1.0), (_NUMBERED_ANSWER, _LEAST_KAPPA)):
            raters = [column for column in self._free if pattern.fullmatch(fold(self._table.columns[column]))]
            raters = [column for column in raters if any(self._keys(column))]
            if len(raters) < 2 or (marks.keys() >= set(raters) and (totals == 1).all()):
                continue
            if self._sharing_labels(raters) == raters and self._kappa(raters) > least:
                return LabelColumns("raters", raters)
        if self._has_header() and _are_counts(counts):
            return LabelColumns("counts", list(counts))
        if len(marks) > 1 and (totals == 1).mean() >= _NEARLY_ALL:
            return LabelColumns("one-hot", list(marks))
        alike = self._sharing_labels(self._free)
        agreeing = alike if len(alike) > 1 and self._kappa(alike) > _LEAST_KAPPA else []
        if len(marks) > 1 and only_marks and not marks.keys() & agreeing:
            return LabelColumns("one-hot", list(marks))

        readings: dict[Form, list[int]] = {"raters": agreeing} if agreeing else {}
        if len(counts) > 1 and not only_marks:
            readings["counts"] = list(counts)
        if len(marks) > 1 and (only_marks or not _with_zeros(counts) - marks.keys() or (totals == 1).mean() > 0.5):
            readings["one-hot"] = list(marks)
        if len(alike) > 1:
            readings.setdefault("raters", alike)
        # Whole numbers without a zero are mostly sizes or dates, which a table without labels has too.
        likely = len(_with_zeros(counts)) > 1 or set(agreeing) - numbers.keys()
        if readings and (likely or not optional):
            raise self._ambiguity(readings, [])
        return None

    def _has_header(self) -> bool:
        return not all(name in ("", str(place)) for place, name in enumerate(self._table.columns, start=1))

    def _texts(self, column: int) -> list[str]:
        if any(map(is_image_cell, self._table.values(column)[:1])):
            return [""] * len(self._listed)
        texts = self._table.texts(column)
        return [texts[row] for row in self._listed]

    def _numbers(self, columns: Iterable[int]) -> dict[int, np.ndarray]:
        """The columns of whole numbers. A stray cell must not make its class vanish: reading the rows names it."""
        found = {}
        for column in columns:
            uses = Counter(texts := self._texts(column))
            if all(whole_number(text) is None for text in texts[:_FIRST_ROWS]):  # It saves parsing a million names.
                continue
            values = {text: whole_number(text) for text in uses}
            strays = sum(count for text, count in uses.items() if values[text] is None)
            if any(values[text] is not None for text in uses if text.strip()) and _are_few(strays, len(texts)):
                found[column] = np.array([values[text] or 0 for text in texts], np.int64)
        return found

    def _sharing_labels(self, columns: list[int]) -> list[int]:
        """The columns in which most cells hold a value that another of them has too."""
        uses = {column: Counter(filter(None, self._keys(column))) for column in columns}
        holders = Counter(key for each in uses.values() for key in each)
        shared = {column: sum(n for key, n in each.items() if holders[key] > 1) for column, each in uses.items()}
        return [column for column in columns if 2 * shared[column] >= uses[column].total() > 0]

    def _keys(self, column: int) -> list[str]:
        texts = self._texts(column)
        keys = {text: class_key(text) for text in set(texts)}
        return [keys[text] for text in texts]

    def _kappa(self, columns: list[int]) -> float:
        """Fleiss's kappa, pooled over the pairs of cells in a row. It is 1 if none differs, and -1 if all do."""
        rows = [Counter(filter(None, row)) for row in zip(*map(self._keys, columns), strict=True)]
        uses = Counter(key for row in rows for key in row.elements())
        pairs = sum(row.total() * (row.total() - 1) for row in rows)
        agreeing = sum(count * (count - 1) for row in rows for count in row.values())
        chance = sum((count / uses.total()) ** 2 for count in uses.values())
        if agreeing in (0, pairs):
            return 1.0 if agreeing == pairs else -1.0
        return (agreeing / pairs - chance) / (1 - chance)

    def _ambiguity(self, readings: dict[Form, list[int]], named: list[int]) -> DubioError:
        table = self._table
        lines = [f"Cannot tell which columns of {table.name} hold the labels. {table.columns_found()}"]
        for form, columns in readings.items():
            lines.append(f"If several {_MEANINGS[form]}, pass {form_option(form, [table.columns[i] for i in columns])}")
        single = form_option("names", [table.columns[named[0]]]) if named else "--label-column and its name."
        return DubioError("\n".join([*lines, f"If one column holds the labels, pass {single}"]))


def _is_row_number(table: Table, column: int) -> bool:
    """The header alone does not tell, as a finger may be `index` and a document `ID`."""
    if header_key(table.columns[column]) not in _ROW_NUMBERS:
        return False
    values = set(table.texts(column))
    return 2 * len(values) > len(table.rows) and any(whole_number(value) not in (0, 1) for value in values)


def _are_few(strays: int, rows: int) -> bool:
    return strays <= 1 + _MOST_STRAY * rows and 2 * strays < rows


def _totals(columns: Iterable[np.ndarray]) -> np.ndarray:
    return np.asarray(sum(columns, np.zeros(1, np.int64)))


def _marks(numbers: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    """The columns of 0 and 1, allowing for stray cells."""
    return {column: each for column, each in numbers.items() if _are_few(int((each > 1).sum()), len(each))}


def _with_zeros(numbers: dict[int, np.ndarray]) -> set[int]:
    return {column for column, each in numbers.items() if not each.all()}


def _without_total(numbers: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    totals = _totals(numbers.values())
    rest = {column: each for column, each in numbers.items() if not np.array_equal(2 * each, totals)}
    return rest if len(rest) == len(numbers) - 1 > 1 else numbers


def _are_counts(numbers: dict[int, np.ndarray]) -> bool:
    """Classes compete for an image's votes, so the totals vary less with each of their columns than without it.

    That fails for raters' class numbers, which rise together, and for any column that is no class. Rows that all sum to
    100 may be percentages.
    """
    totals = _totals(numbers.values())
    if len(_with_zeros(numbers)) < 2 or (totals == 100).all() or (np.ptp(totals) and len(totals) < _FEWEST_ROWS):
        return False
    highest = max(each.max() for each in numbers.values())
    if highest <= 1 or (np.ptp(totals) and len(_marks(numbers)) == len(numbers)):
        return False  # They are one-hot, perhaps with a stray cell.
    voted = totals > 0
    spread = totals[voted].var()
    return all((totals - each)[voted].var() > spread for each in numbers.values() if each.any())
