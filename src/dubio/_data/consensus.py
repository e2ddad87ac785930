"""One label for an image that has several, for every command that needs just one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction

from dubio._data.manifest import Entry
from dubio._data.text import class_key, fold, tidy
from dubio._tag_sets import label_of, tags_in


def consensus(rows: Sequence[Entry]) -> str:
    """The label with the most votes among the rows of one image. It is empty if there is none, or if two are tied.

    A check outranks the votes, and an empty label is no vote. As in training, an annotator has one vote on an image,
    which is divided among their rows.
    """
    labelled = [row for row in rows if tidy(row.label)]
    voting = [row for row in labelled if row.checked] or labelled
    rows_by = Counter(fold(row.annotator) for row in voting if row.vote_count is None)
    votes: defaultdict[str, Fraction] = defaultdict(Fraction)
    for row in voting:
        votes[class_key(row.label)] += row.vote_count or Fraction(1, rows_by[fold(row.annotator)])
    most = max(votes.values(), default=0)
    leading = [key for key, count in votes.items() if count == most]
    return min(tidy(row.label) for row in voting if class_key(row.label) in leading) if len(leading) == 1 else ""


def tag_consensus(rows: Sequence[Entry]) -> str:
    """The label of the tags that at least half of the annotators gave, as a tag is sooner forgotten than invented."""
    labelled = [row for row in rows if row.label]
    voting = {(fold(row.annotator), row.label) for row in [row for row in labelled if row.checked] or labelled}
    votes = Counter(tag for _, label in voting for tag in tags_in(label))
    return label_of(tag for tag, count in votes.items() if 2 * count >= len(voting)) if voting else ""
