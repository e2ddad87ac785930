"""Ridge regression, with its exact leave-one-out predictions."""

from functools import cached_property

import numpy as np
import scipy  # It loads each part on first use, and predicting needs none of these.

from dubio._arrays import Array


class Ridge:
    """One factorisation of G + λI, in G's precision, which then serves any targets.

    G is XᵀX of inputs X, or for kernel ridge regression the kernel between the images.
    """

    def __init__(self, gram: Array, penalty: float) -> None:
        regularised = gram.copy()
        regularised.flat[:: len(gram) + 1] += penalty
        self._factor = scipy.linalg.cho_factor(regularised.T, lower=True, overwrite_a=True, check_finite=False)

    def solve(self, right_side: Array) -> Array:
        """The weights, from XᵀY for inputs X, or from the targets Y themselves for a kernel."""
        return scipy.linalg.cho_solve(self._factor, right_side.astype(self._factor[0].dtype), check_finite=False)

    def left_out(self, targets: Array) -> Array:
        """For a kernel: each image's prediction from all the others."""
        return targets - self.solve(targets) / self._inverse_diagonal[:, None]

    @cached_property
    def _inverse_diagonal(self) -> Array:
        invert = scipy.linalg.get_lapack_funcs("trtri", self._factor[:1])
        return np.square(np.tril(invert(self._factor[0], lower=True)[0])).sum(0)
