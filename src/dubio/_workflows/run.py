"""Everything that training leaves behind."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dubio._engine.classifier import ALL_MEMBERS, Classifier
from dubio._engine.devices import choose_runtime
from dubio._engine.features import FeatureExtractor
from dubio._outputs import Array
from dubio._settings import NoveltyName, TrainSettings
from dubio._stats.answers import ViewPlan
from dubio._stats.calibration import Calibration
from dubio._stats.density import Density
from dubio._stats.diagnostics import Diagnostics
from dubio._stats.estimation import Accuracy
from dubio._stats.labels import Verdicts
from dubio._stats.novelty import Familiarity, Neighbours
from dubio._stats.promise import Promise
from dubio._workflows.report.gallery import Gallery

NOVELTIES: dict[NoveltyName, type[Familiarity]] = {"neighbours": Neighbours, "gmm": Density}
LEARNT = -2  # in place of a member: every part of the model has learnt this image's label


@dataclass(frozen=True)
class Estimate:
    """Fitted on held-out images whose labels may be wrong."""

    views: ViewPlan
    view_gain: float | None  # in accuracy, on images that the search had not seen; None if there was no search
    calibration: Calibration
    promise: Promise
    accuracy: Accuracy
    mistakes_follow_hardness: bool
    diagnostics: Diagnostics


@dataclass(frozen=True)
class Certificate:
    """Fitted on a random sample with checked labels."""

    calibration: Calibration
    promise: Promise
    int8: bool  # whether the network ran in 8 bits


@dataclass(frozen=True)
class SeenImages:
    """The training and validation images."""

    names: list[str]
    digests: list[str]
    members: Array  # for each, the member of the head that has not learnt it, or ALL_MEMBERS, or LEARNT
    verdicts: Verdicts

    def members_for(self, digests: list[str]) -> Array:
        return np.array([self._member_by_digest.get(digest, ALL_MEMBERS) for digest in digests], np.int64)

    def includes(self, digests: list[str]) -> Array:
        return np.array([digest in self._member_by_digest for digest in digests], bool)

    @cached_property
    def _member_by_digest(self) -> dict[str, int]:
        return dict(zip(self.digests, self.members.tolist(), strict=True))


@dataclass(frozen=True)
class Run:
    classes: list[str]
    settings: TrainSettings
    classifier: Classifier
    novelty: Familiarity
    seen: SeenImages
    history: list[dict[str, float]]
    estimate: Estimate
    gallery: Gallery
    certificate: Certificate | None = None

    @property
    def calibration(self) -> Calibration:
        return (self.certificate or self.estimate).calibration

    @property
    def promise(self) -> Promise:
        return (self.certificate or self.estimate).promise

    def extractor(self, device: str, *, cached: bool) -> FeatureExtractor:
        """Only a frozen backbone's features are ever cached, as no other run could use a trained one's."""
        runtime = choose_runtime(device, self.settings.mixed_precision)
        return FeatureExtractor(self.classifier.backbone, runtime, cached=cached and self.settings.frozen)

    def label_issues(self) -> pd.DataFrame:
        verdicts, names = self.seen.verdicts, np.array(self.classes, object)
        columns = {
            "path": self.seen.names,
            "given": names[verdicts.given],
            "suggested": names[verdicts.suggested],
            "score": verdicts.score,
            "flagged": verdicts.flagged,
        }
        return pd.DataFrame(columns).iloc[verdicts.worst_first()].reset_index(drop=True)
