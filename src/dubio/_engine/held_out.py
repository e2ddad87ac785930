"""Per-view outputs for labelled images, each from a part of the model that has not learnt it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dubio._data.dataset import LabelledImages
from dubio._engine.classifier import Classifier
from dubio._engine.features import FeatureExtractor
from dubio._engine.processes import agreed
from dubio._outputs import Array, Crops, ViewOutputs
from dubio._stats.answers import Evidence, ViewPlan


@dataclass(frozen=True)
class HeldOut:
    classifier: Classifier
    extractor: FeatureExtractor
    images: LabelledImages
    members: Array
    features: Array  # [images, 1, width]

    def __len__(self) -> int:
        return len(self.images)

    def take(self, chosen: Array) -> Self:
        return replace(
            self, images=self.images.take(chosen), members=self.members[chosen], features=self.features[chosen]
        )

    def sample(self, most: int, seed: int, among: Array | None = None) -> Self:
        positions = np.arange(len(self)) if among is None else np.flatnonzero(among)
        return self.take(np.sort(np.random.default_rng(seed).permutation(positions)[:most]))

    @cached_property
    def whole(self) -> ViewOutputs:
        return self.classifier.outputs(self.features, self.members)

    def evidence(self, plan: ViewPlan) -> Evidence:
        wanted = agreed(plan.wants_crops(self.whole))
        if not wanted.any():
            return Evidence.whole_only(self.whole)
        return Evidence(self.whole, wanted, self.take(wanted)._all_views(plan.crops))

    def _all_views(self, crops: Crops) -> ViewOutputs:
        chunks = self.extractor.chunks(self.images, crops)
        parts = [self.classifier.outputs(features, self.members[positions]) for positions, features in chunks]
        return ViewOutputs.join([self.whole, ViewOutputs.join(parts)], axis=1)
