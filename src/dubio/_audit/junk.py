"""Which possible junk to show next, as a person's verdicts on the clearest cases move the limit."""

from collections.abc import Mapping, Sequence

from dubio._audit.issues import JUNK, ImageIssue

_PATIENCE = 5  # cards


def junk_to_show(
    issues: Sequence[ImageIssue], next_junk: Sequence[ImageIssue], verdicts: Mapping[str, bool]
) -> list[ImageIssue]:
    """The undecided cards, clearest first. `verdicts` are by path, and true for an image that was dropped.

    Each kind's list ends after five images in a row were kept. It goes on into `next_junk`, which lies under the
    audit's own limit, while one of the last five was dropped.
    """
    shown = []
    for kind in JUNK:
        listed = [each for each in issues if each.issue == kind]
        ranked = listed + [each for each in next_junk if each.issue == kind]
        end, kept_in_a_row = len(listed), 0
        for rank, each in enumerate(ranked):
            if rank >= end or kept_in_a_row == _PATIENCE:
                break
            if each.path not in verdicts:
                shown.append(each)
            elif verdicts[each.path]:
                end, kept_in_a_row = max(end, rank + 1 + _PATIENCE), 0
            else:
                kept_in_a_row += 1
    return shown
