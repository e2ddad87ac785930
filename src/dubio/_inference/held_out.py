"""Per-view outputs for labelled images, each from a part of the model that has not learnt it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dubio._arrays import Array
from dubio._data.dataset import LabelledImages
from dubio._inference.features import FeatureExtractor
from dubio._large import rows_of
from dubio._models.fitted_head import FittedHead
from dubio._processes import agreed
from dubio._tta.adaptive import PendingImage
from dubio._tta.views import DrawnViews, ViewOutputs, ViewPlan


@dataclass(frozen=True)
class HeldOut:
    head: FittedHead
    extractor: FeatureExtractor
    images: LabelledImages
    folds: Array
    features: Array  # [images, 1, width]

    def __len__(self) -> int:
        return len(self.images)

    def take(self, chosen: Array) -> Self:
        part = replace(
            self, images=self.images.take(chosen), folds=self.folds[chosen], features=rows_of(self.features, chosen)
        )
        if "whole" in vars(self):
            vars(part)["whole"] = self.whole.take(chosen)
        return part

    @cached_property
    def whole(self) -> ViewOutputs:
        return self.head.outputs(self.features, self.folds)

    def draw(self, plan: ViewPlan) -> DrawnViews:
        wanted = agreed(plan.wants_more(self.whole.logits[:, 0], 1))
        if not wanted.any():
            return DrawnViews.whole_only(self.whole)
        extractor, folds, whole = self.extractor, self.folds[wanted], self.whole.take(wanted).rows()[:, 0]

        def views_of(images: LabelledImages, positions: Array) -> list[Array]:
            pixels = images.load(extractor.image_size, 2 * extractor.batch_size)
            pending = map(
                PendingImage, pixels, images.cache_keys, folds[positions], ([row] for row in whole[positions])
            )
            return [np.array(image.views) for image in extractor.draw_views(pending, plan, self.head)]

        chunks = extractor.in_chunks(self.images.take(wanted), views_of, "Looking closer")
        views = [each for _, chunk in chunks for each in chunk]
        return DrawnViews(self.whole, wanted, ViewOutputs.padded(views, self.head.readout.classes))
