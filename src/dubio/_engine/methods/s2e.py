"""S2E (Yao et al., 2020): co-teaching whose schedule of forgetting is found by a search."""

from dubio._engine.methods.coteaching import CoTeaching
from dubio._outputs import Array
from dubio._stats.forgetting import forgotten_share


class SearchedCoTeaching(CoTeaching):
    curve: Array  # set by whoever trains, from `search_forgetting`

    def forgotten_share(self) -> float:
        return forgotten_share(self.curve, self.epoch / self.epochs)
