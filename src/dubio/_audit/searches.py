"""The audit's searches for neighbours. A run keeps them, so that its next audit only has to add the new images."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.graph import Graph, directions, extended_graph, neighbour_graph
from dubio._audit.thumbnails import Thumbnails
from dubio._data.dataset import LabelledImages
from dubio._data.image_stats import VERSION
from dubio._data.splits import content_keys
from dubio._large import by_rows, interleaved, rows_of


class Searches:
    """Each search has a name, and is kept in `tensors` with a key for each of its images."""

    def __init__(self, encoder: str = "", earlier: Mapping[str, Array] | None = None) -> None:
        """`encoder` is the fingerprint of the network that gives the features."""
        self._encoder, self._earlier, self.tensors = encoder, earlier or {}, dict[str, Array]()

    def keys_of(self, images: LabelledImages) -> Array:
        """Equal for two images only if their features and their outlines are."""
        contents = zip(images.cache_keys, images.pixel_digests, strict=True)
        return content_keys([f"{self._encoder}/{VERSION}/{key}/{digest}" for key, digest in contents], 0)

    def graph(self, name: str, keys: Array, features: Array, count: int) -> Graph:
        before, names = self._rows_before(name, keys), [f"{name}.neighbours", f"{name}.distances"]
        if (before >= 0).any():
            graph = extended_graph(features, count, Graph(*(self._earlier[each] for each in names)), before)
        else:
            graph = neighbour_graph(features, count)
        self.tensors |= dict(zip(names, vars(graph).values(), strict=True))
        return graph

    def outline_graphs(self, keys: Array, thumbnails: Thumbnails) -> list[Graph]:
        """One for each kind in `Thumbnails.outlines`. Only the new images' thumbnails are decoded."""
        before, graphs = self._rows_before("outlines", keys), []
        is_new = before < 0
        for kind, outlines in zip(("whole", "inside"), thumbnails.take(np.flatnonzero(is_new)).outlines(), strict=True):
            kept = by_rows(lambda rows: directions(rows).astype(np.float16), outlines)
            if not is_new.all():
                sources = _rows_in(self._earlier[f"outlines.{kind}"], before[~is_new]), kept.__getitem__
                kept = interleaved(is_new, sources, kept.shape[1], np.float16)
            self.tensors[f"outlines.{kind}"] = kept
            graphs.append(self.graph(kind, keys, kept, constants.OUTLINE_NEIGHBOURS))
        return graphs

    def _rows_before(self, name: str, keys: Array) -> Array:
        """Where the earlier search of this name has each image, or −1."""
        self.tensors[f"{name}.keys"] = keys
        return np.asarray(pd.Index(self._earlier.get(f"{name}.keys", keys[:0])).get_indexer(pd.Index(keys)))


def _rows_in(array: Array, rows: Array) -> Callable[[slice], Array]:
    return lambda part: rows_of(array, rows[part])
