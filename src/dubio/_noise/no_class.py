"""Training images that may fit no class. Whatever their label is, it is then wrong."""

from dataclasses import replace

import numpy as np

from dubio._arrays import Array
from dubio._noise.issues import LabelIssues


def wrong_or_without_class(scores: Array, chances: Array) -> Array:
    """`scores` are the chances of a wrong label if the image has a class, and `chances` are those that it has none."""
    return scores + chances * (1 - scores)


def allowing_for_no_class(issues: LabelIssues, chances: Array) -> LabelIssues:
    """A likely one is flagged with no other class to suggest. Its doubt keeps it from being accepted in bulk."""
    likely = chances > 0.5
    return replace(
        issues,
        suggested=np.where(likely, issues.given, issues.suggested),
        score=wrong_or_without_class(issues.score, chances).astype(issues.score.dtype),
        flagged=issues.flagged | likely,
        doubt=wrong_or_without_class(issues.doubt, chances).astype(issues.doubt.dtype),
    )
