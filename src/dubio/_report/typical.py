"""Which images show what a class looks like."""

import numpy as np

from dubio._arrays import Array
from dubio._large import rows_of
from dubio._run.run import Run

_TYPICAL, _DOUBTFUL, _MOST_COMPARED = 4, 0.2, 500


def typical_rows(run: Run, label: int, positions: Array, features: Array) -> Array:
    """A few trusted labels of the class. `positions` has each row's place among the features, or -1 to leave it out."""
    issues = run.training_images.issues
    rows = np.flatnonzero(
        ~issues.flagged & (issues.score < _DOUBTFUL) & (run.training_images.labels == label) & (positions >= 0)
    )
    rows = rows[np.unique(positions[rows], return_index=True)[1]][:_MOST_COMPARED]
    if len(rows):
        own = rows_of(features, positions[rows]).astype(np.float32)
        rows = rows[np.argsort(np.linalg.norm(own - own.mean(0), axis=1), kind="stable")]
    # The very nearest to the class's mean are often alike, so these are spread over the nearer third.
    return rows[:: max(1, len(rows) // (3 * _TYPICAL))][:_TYPICAL]
