"""Per-view outputs for labelled images, each from a part of the model that has not learnt it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dubio._data.dataset import LabelledImages
from dubio._engine.classifier import Classifier
from dubio._engine.features import FeatureExtractor
from dubio._engine.looking import Subject, look
from dubio._engine.pixels import checked_pixels
from dubio._engine.processes import agreed
from dubio._outputs import Array, ViewOutputs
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
        wanted = agreed(plan.wants_more(self.whole.logits[:, 0], 1))
        if not wanted.any():
            return Evidence.whole_only(self.whole)
        extractor, members, whole = self.extractor, self.members[wanted], self.whole.take(wanted).rows()[:, 0]

        def views_of(images: LabelledImages, positions: Array) -> list[Array]:
            pixels = checked_pixels(images, extractor.image_size, 2 * extractor.batch_size)
            subjects = map(Subject, pixels, images.digests, members[positions], ([row] for row in whole[positions]))
            return [np.array(subject.views) for subject in look(subjects, plan, extractor, self.classifier)]

        chunks = extractor.in_chunks(self.images.take(wanted), views_of, "Looking closer")
        views = [each for _, chunk in chunks for each in chunk]
        return Evidence(self.whole, wanted, ViewOutputs.padded(views, self.classifier.classes))
