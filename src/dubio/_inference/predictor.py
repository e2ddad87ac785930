"""From images to a row of answers for each. It prints nothing."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._data.images import ImageSource, load_images
from dubio._inference.features import FeatureExtractor
from dubio._models.classifier import Classifier
from dubio._noise.calibration import Calibration
from dubio._ood import OodDetector
from dubio._processes import require_same_input, shared
from dubio._selective.risk import PredictionSets, RiskBound
from dubio._tta.adaptive import PendingImage
from dubio._tta.views import DrawnViews, ViewPlan
from dubio._tta.voting import Answers, answer


@dataclass(frozen=True)
class Predictor:
    classes: list[str]
    extractor: FeatureExtractor
    classifier: Classifier
    plan: ViewPlan
    calibration: Calibration
    ood: OodDetector
    risk: RiskBound
    sets: PredictionSets
    max_error: float
    promise: str  # "certified" only where the certificate covers these views and this precision

    def decide(self, drawn: DrawnViews, features: Array) -> tuple[Answers, Array]:
        """The answers and their statuses. `features` are those of the whole images."""
        answers = answer(drawn, self.plan, self.calibration)
        status = np.where(answers.confidence >= self.risk.threshold(self.max_error), "ok", "unsure")
        return answers, np.where(self.ood.unfamiliar(features[:, 0]), "unfamiliar", status)

    def predict(self, names: list[str], sources: list[ImageSource], *, probabilities: bool) -> Iterator[pd.DataFrame]:
        """Yield a few rows at a time, in the order of the input."""
        extractor, views = self.extractor, 1 + self.plan.crops.count if self.plan.margin is None else 1
        size = math.ceil(extractor.chunk_size / views)
        require_same_input(names)

        def work(chunks: Sequence[range]) -> Iterator[pd.DataFrame]:
            own = (sources[position] for chunk in chunks for position in chunk)
            pixels = load_images(own, extractor.image_size, 2 * extractor.batch_size)
            images = extractor.draw_views(map(PendingImage, pixels), self.plan, self.classifier)
            for chunk in chunks:
                yield self._rows(
                    names[chunk.start : chunk.stop], list(itertools.islice(images, len(chunk))), probabilities
                )

        return shared([range(len(names))[start : start + size] for start in range(0, len(names), size)], work)

    def _rows(self, names: list[str], images: list[PendingImage], probabilities: bool) -> pd.DataFrame:
        readable = [position for position, image in enumerate(images) if image.views]
        features = np.array([images[position].features for position in readable], np.float32)
        features = features.reshape(len(readable), 1, self.classifier.head.shape["width"])
        drawn = DrawnViews.of_each([np.array(images[position].views) for position in readable], len(self.classes))
        answers, status = self.decide(drawn, features)
        columns = {
            "label": np.array(self.classes, object)[answers.labels],
            "confidence": answers.confidence,
            "status": status,
            "variance": drawn.variance(),
            "views": drawn.views(),
        }
        if probabilities:
            columns |= {f"p_{name}": values for name, values in zip(self.classes, answers.probabilities.T, strict=True)}
        rows = pd.DataFrame(columns, index=readable).reindex(range(len(images)))
        rows = rows.fillna({"label": "", "status": "unreadable", "views": 0})
        candidates = dict(zip(readable, self._candidates(answers), strict=True))
        rows.insert(0, "path", names)
        rows.insert(6, "candidates", [candidates.get(position, []) for position in range(len(images))])
        return rows.astype({"label": str, "status": str, "views": int})

    def _candidates(self, answers: Answers) -> list[list[str]]:
        """The names in each prediction set, likeliest first."""
        chosen, classes = self.sets.of(answers, self.max_error), np.array(self.classes, object)
        orders = np.argsort(-answers.probabilities, axis=1, kind="stable")
        return [classes[order[row[order]]].tolist() for row, order in zip(chosen, orders, strict=True)]
