"""The certificate of format 1. No values of today's kind answer as it does at every error rate, so its rule is kept."""

import numpy as np
import scipy  # It loads `stats` on first use, and predicting seldom needs that.

from dubio._selective.risk import DELTA, RiskBound, hedged


class FixedSampleRisk(RiskBound):
    """For a single try: Clopper and Pearson's bounds, up to the first that fails."""

    kind = "certified"

    def level(self, max_error: float) -> int | None:
        first = self._likeliest_to_pass(max_error)
        passed = int(np.argmin(np.append(self.bounds[first:] <= max_error, False)))
        return first + passed - 1 if passed else None

    def _likeliest_to_pass(self, max_error: float) -> int:
        """The first test is chosen by expectations that were fixed before the checked labels were seen."""
        binom = scipy.stats.binom
        counts = binom.ppf(0.01, self.images, self.coverage)  # The sample may hold fewer sure answers than expected.
        most_wrong = binom.ppf(DELTA, counts, max_error) - 1
        power = binom.cdf(most_wrong, counts, hedged(self.errors, max_error))
        return int(np.argmax(power >= 0.99 * power.max())) if power.any() else len(power) - 1
