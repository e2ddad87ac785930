"""The steps around the backbone, as ONNX graphs. Each is traced from the code that `predict` runs."""

import math
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import nn

from dubio._arrays import cast
from dubio._data.blank import contrasts
from dubio._inference.onnx_graphs import graph_of
from dubio._inference.predictor import Decision, Predictor
from dubio._tta.crops import view_of
from dubio._tta.tiles import passes, pooled_over_tiles, tiled
from dubio._tta.views import NO_CROPS, ViewOutputs, pooled_logits

_EXAMPLES = 2  # Torch would fix a batch of one.


class Steps:
    """They pass a table [batch, views, columns] along: each view's logits, its log-variance, and 1 if it is unfamiliar.

    A view that has not been drawn is NaN.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._tiles = predictor, predictor.extractor.tiles
        self._crops = NO_CROPS if predictor.plan.whole_only else predictor.plan.crops
        self.views, self.columns = 1 + self._crops.count, len(predictor.classes) + 2

    def view(self, images: Any, views: Any) -> Any:
        return tiled(view_of(images, views, self._crops), self._tiles)

    def row(self, features: Any) -> Any:
        features = pooled_over_tiles(features, self._tiles)
        unfamiliar = self._predictor.ood.is_unfamiliar(features)
        return torch.cat([self._predictor.head.rows(features), cast(unfamiliar[:, None], "float32")], 1)

    def doubtful(self, table: Any) -> Any:
        outputs = ViewOutputs.of_rows(table[..., :-1])
        return self._predictor.plan.wants_more(pooled_logits(outputs), cast(outputs.drawn, "float32").sum(1))

    def decide(self, table: Any, images: Any) -> tuple[Any, ...]:
        unfamiliar = (table[:, 0, -1] > 0) | (contrasts(images) < self._predictor.blank_threshold)
        return tuple(self._predictor.decide(ViewOutputs.of_rows(table[..., :-1]), unfamiliar))

    def graphs(self) -> dict[str, onnx.ModelProto]:
        side, each = self._predictor.extractor.image_size, passes(self._tiles)
        images = torch.zeros(_EXAMPLES, side, side, 3, dtype=torch.uint8)
        features = torch.zeros(_EXAMPLES * each, self._predictor.head.width)
        table = torch.full((_EXAMPLES, self.views, self.columns), math.nan)
        graphs = {
            "View": graph_of(_Step(self.view), {"images": images, "views": images[:, 0, 0, 0].long()}, ["pixels"]),
            "Row": graph_of(_Step(self.row), {"features": features}, ["row"], batch_of=each),
            "Decide": graph_of(_Step(self.decide), {"table": table, "images": images}, Decision._fields),
        }
        if self.views > 1:
            graphs["Doubtful"] = graph_of(_Step(self.doubtful), {"table": table}, ["doubtful"])
        return graphs


class _Step(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function
