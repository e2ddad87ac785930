"""A finding of the audit, and the table of them."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
import pandas as pd

from dubio._data.tables import text_column

IMAGE_ISSUES_FILE = "image_issues.csv"
Kind = Literal["leak", "duplicate", "near_duplicate", "blank", "dark", "blurry", "outlier", "shortcut", "same_subject"]
KINDS: tuple[Kind, ...] = get_args(Kind)
COPIES: tuple[Kind, ...] = ("leak", "duplicate", "near_duplicate")  # the same picture, and so safe to drop
JUNK: tuple[Kind, ...] = ("blank", "dark", "blurry", "outlier")


class ImageIssue(NamedTuple):
    path: str
    issue: Kind
    score: float  # from 0 to 1; higher is clearer
    related: str = ""  # the copy to keep, the first shot of the subject, or what gives the class away


class AuditNotes(NamedTuple):
    """What the audit has to say besides its table."""

    remarks: Sequence[str] = ()  # on the data set as a whole
    next_junk: Sequence[ImageIssue] = ()  # the outliers that come next under the limit

    @classmethod
    def from_json(cls, remarks: Sequence[str] = (), next_junk: Sequence[Any] = ()) -> Self:
        return cls(remarks, [ImageIssue(*each) for each in next_junk])


def clearest_first(issues: Iterable[ImageIssue]) -> list[ImageIssue]:
    return sorted(issues, key=lambda each: (KINDS.index(each.issue), -each.score))


def issue_table(issues: list[ImageIssue]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "path": text_column([each.path for each in issues]),
            "issue": text_column([each.issue for each in issues]),
            "score": np.array([each.score for each in issues], float),
            "related": text_column([each.related for each in issues]),
        }
    )
