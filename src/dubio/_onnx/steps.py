"""The steps around the backbone, as ONNX graphs. Each is traced from the code that `predict` runs."""

from typing import Any

import numpy as np
import onnx

from dubio._arrays import cast
from dubio._data.blank import contrasts
from dubio._inference.predictor import Predictor
from dubio._onnx.tracing import trace
from dubio._tta.crops import view_of
from dubio._tta.tiles import passes, pooled_over_tiles, tiled
from dubio._tta.views import NO_CROPS, ViewOutputs, pooled_logits


class Steps:
    """They pass a table [batch, views, columns] along: each view's logits, its log-variance, and 1 if it is unfamiliar.

    A view that has not been drawn is NaN.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._tiles = predictor, predictor.extractor.tiles
        self._crops = NO_CROPS if predictor.plan.whole_only else predictor.plan.crops
        self.views, self.columns = 1 + self._crops.count, len(predictor.classes) + 2
        self.outputs = predictor.outputs

    def view(self, images: Any, views: Any) -> Any:
        return tiled(view_of(images, views, self._crops), self._tiles)

    def row(self, features: Any) -> Any:
        features = pooled_over_tiles(features, self._tiles)
        unfamiliar = self._predictor.ood.is_unfamiliar(features)
        return cast(np.concatenate([self._predictor.head.rows(features), unfamiliar[:, None]], 1), "float32")

    def doubtful(self, table: Any) -> Any:
        outputs = ViewOutputs.of_rows(table[..., :-1])
        return self._predictor.plan.wants_more(pooled_logits(outputs), cast(outputs.drawn, "float32").sum(1))

    def decide(self, table: Any, images: Any) -> tuple[Any, ...]:
        unfamiliar = (table[:, 0, -1] > 0) | (contrasts(images) < self._predictor.blank_threshold)
        decision = self._predictor.decide(ViewOutputs.of_rows(table[..., :-1]), unfamiliar)
        return tuple(cast(each, "float32") if each.dtype.kind == "f" else each for each in decision)

    def graphs(self) -> dict[str, onnx.GraphProto]:
        side = self._predictor.extractor.image_size
        images, views = np.zeros((1, side, side, 3), np.uint8), np.zeros(1, np.int64)
        features = np.zeros((passes(self._tiles), self._predictor.head.width), np.float32)
        table = np.zeros((1, self.views, self.columns), np.float32)
        return {
            "View": trace(self.view, {"images": images, "views": views}, ["pixels"]),
            "Row": trace(self.row, {"features": features}, ["row"]),
            "Doubtful": trace(self.doubtful, {"table": table}, ["doubtful"]),
            "Decide": trace(self.decide, {"table": table, "images": images}, self.outputs),
        }
