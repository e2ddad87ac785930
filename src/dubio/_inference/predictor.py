"""From images to a row of answers for each. It prints nothing."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd

from dubio._arrays import Array, cast
from dubio._data.blank import contrast
from dubio._data.dataset import LabelledImages
from dubio._data.depth import PixelScale
from dubio._data.images import ImageSource, on_scale, try_images
from dubio._data.tables import STATUSES, UNREADABLE, text_column
from dubio._inference.features import FeatureExtractor, Network
from dubio._inference.held_out import HeldOut
from dubio._models.fitted_head import FittedHead
from dubio._noise.calibration import Calibration
from dubio._ood import OodDetector
from dubio._out_of_fold import NO_FOLD
from dubio._processes import require_same_input, shared
from dubio._selective.baseline import Baseline
from dubio._selective.drift import Change, changes_in_answers
from dubio._selective.risk import PredictionSets, RiskBound, Rule
from dubio._tta.adaptive import PendingImage
from dubio._tta.views import DrawnViews, ViewOutputs, ViewPlan
from dubio._tta.voting import Answers, answer, vote

# The name of each image that was not read, or not all of it, and the reason.
Faults = list[tuple[str, str]]
Mismatch = Literal["views", "precision", "runtime"]


class CertifiedOn(Protocol):
    """The network that a certificate was made with. A runtime of None stands for any."""

    @property
    def precision(self) -> str: ...

    @property
    def runtime(self) -> str | None: ...


def mismatches(
    plan: ViewPlan, network: Network, fitted: ViewPlan, certificate: CertifiedOn | None
) -> dict[Mismatch, str]:
    """How these views and this network differ from those that the error rate was fitted for, each with a note.

    With any of them, the promise is only estimated.
    """
    found: dict[Mismatch, str] = {}
    if plan != fitted and not (plan.whole_only and fitted.whole_only):
        found["views"] = (
            "Confidence and the error rate were fitted for the run's own views and vote, and may be off for these."
        )
    if certificate and certificate.precision != network.precision:
        found["precision"] = f"The certificate is for {certificate.precision}, so here the promise is only estimated."
    elif certificate and certificate.runtime and certificate.runtime not in (network.runtime, network.runtime_here):
        found["runtime"] = (
            f"The certificate is for {certificate.runtime}, and {network.runtime_here} may answer differently in int8, "
            "so here the promise is only estimated. Use that version on the same kind of CPU, or run `dubio calibrate` "
            "again on the same sample."
        )
    return found


class Decision(NamedTuple):
    """An exported file has these outputs, under these names."""

    label: Array
    confidence: Array
    status: Array  # a position in `STATUSES`
    variance: Array
    candidates: Array  # [images, classes]
    probabilities: Array  # [images, classes]


class Judged(NamedTuple):
    """What `predict` would say of some images that have been checked."""

    views: DrawnViews
    answers: Answers
    familiar: Array


@dataclass(frozen=True)
class Predictor:
    outputs: ClassVar[tuple[str, ...]] = Decision._fields
    classes: list[str]
    extractor: FeatureExtractor
    head: FittedHead
    plan: ViewPlan
    calibration: Calibration
    ood: OodDetector
    risk: RiskBound
    sets: PredictionSets
    max_error: float
    # "certified" only where the certificate covers these limits, views and precision; "broken" once it is refuted
    promise: str
    scale: PixelScale | None
    blank_threshold: float
    baseline: Baseline | None

    @cached_property
    def rule(self) -> Rule:
        return self.risk.rule(self.max_error)

    @property
    def max_miss(self) -> dict[str, float]:
        limits = self.risk.limits
        rates = zip(limits.classes, limits.rates, strict=True) if limits else ()
        return {self.classes[position]: float(rate) for position, rate in rates if position >= 0}

    def decide(self, views: ViewOutputs, unfamiliar: Array) -> Decision:
        """Export traces this, so the file decides by the same code."""
        answers = vote(views, self.plan, self.calibration)
        status, candidates = self.status(answers, unfamiliar), self.sets.of(answers, self.max_error)
        return Decision(answers.labels, answers.confidence, status, views.variance(), candidates, answers.probabilities)

    def status(self, answers: Answers, unfamiliar: Array) -> Array:
        unsure = cast(~self.rule.accepts(answers), "int64")
        return np.where(unfamiliar, STATUSES.index("unfamiliar"), unsure)

    def changes(self, labels: Array, ok: Array, familiar: Array) -> list[Change]:
        """What a batch's answers alone say against the promise."""
        own = self.rule, self.max_error, self.classes, labels, ok, familiar
        return changes_in_answers(self.baseline, *own) if self.baseline else []

    def look_at(self, images: LabelledImages) -> HeldOut:
        """The images' features, to be answered by the whole model as new images are."""
        return HeldOut(self.head, self.extractor, images, np.full(len(images), NO_FOLD), self.extractor.of(images))

    def judge(self, seen: HeldOut) -> Judged:
        views, unfamiliar = seen.draw(self.plan), self._unfamiliar(seen.features, self.extractor.contrasts(seen.images))
        return Judged(views, self.answers(views), ~unfamiliar)

    def answers(self, views: DrawnViews) -> Answers:
        return answer(views, self.plan, self.calibration)

    def predict(
        self, names: list[str], sources: list[ImageSource], *, probabilities: bool, faults: Faults | None = None
    ) -> Iterator[pd.DataFrame]:
        """Yield a few rows at a time, in the order of the input. What goes wrong with an image is added to `faults`."""
        extractor, views = self.extractor, 1 + self.plan.crops.count if self.plan.margin is None else 1
        size = math.ceil(extractor.chunk_size / views)
        require_same_input(names)
        contrasts = np.zeros(len(names), np.float32)

        def pending(positions: list[int]) -> Iterator[PendingImage]:
            own = (on_scale(sources[position], self.scale) for position in positions)
            loaded = try_images(own, extractor.image_size, 2 * extractor.batch_size)
            for position, (pixels, reasons, digest) in zip(positions, loaded, strict=True):
                if faults is not None:
                    faults.extend((names[position], reason) for reason in reasons)
                contrasts[position] = 0 if pixels is None else contrast(pixels)
                yield PendingImage(pixels, digest)

        def work(chunks: Sequence[range]) -> Iterator[pd.DataFrame]:
            images = extractor.draw_views(pending(list(itertools.chain(*chunks))), self.plan, self.head)
            for chunk in chunks:
                answered, part = list(itertools.islice(images, len(chunk))), slice(chunk.start, chunk.stop)
                yield self._rows(names[part], answered, contrasts[part], probabilities)

        return shared([range(len(names))[start : start + size] for start in range(0, len(names), size)], work)

    def _unfamiliar(self, features: Array, contrasts: Array) -> Array:
        of_features = self.ood.unfamiliar(features.reshape(len(contrasts), self.head.width))
        return of_features | (contrasts < self.blank_threshold)

    def _rows(
        self, names: list[str], images: list[PendingImage], contrasts: Array, probabilities: bool
    ) -> pd.DataFrame:
        """The columns are made whole in NumPy, as each step in pandas would cost a service a millisecond."""
        readable = [position for position, image in enumerate(images) if image.views]
        features = np.array([images[position].features for position in readable], np.float32)
        unfamiliar = self._unfamiliar(features, contrasts[readable])
        views = ViewOutputs.padded([np.array(images[position].views) for position in readable], len(self.classes))
        decision = self.decide(views, unfamiliar)

        def column(values: Array, unreadable: object) -> Array:
            whole = np.full((len(images), *values.shape[1:]), unreadable, values.dtype)
            whole[readable] = values
            return whole

        def lists(chosen: Array) -> list[list[str]]:
            own = dict(zip(readable, self._names(chosen, decision.probabilities), strict=True))
            return [own.get(position, []) for position in range(len(images))]

        label, classes = decision.label, np.array(self.classes, object)
        columns = {
            "path": text_column(names),
            "label": lists(label) if label.ndim > 1 else text_column(column(classes[label], "")),
            "confidence": column(decision.confidence, np.nan),
            "status": column(np.array(STATUSES, object)[decision.status], UNREADABLE).tolist(),
            "variance": column(decision.variance, np.nan),
            "views": column(views.drawn.sum(1), 0),
            "candidates": lists(decision.candidates),
            **{name: lists(getattr(decision, name)) for name in self.outputs[len(Decision._fields) :]},
        }
        if not probabilities:
            return pd.DataFrame(columns, copy=False)
        # The headers go in last, as pandas would take them for its own type of text, which cannot hold every name.
        rows = pd.DataFrame(dict(enumerate([*columns.values(), *column(decision.probabilities, np.nan).T])), copy=False)
        headers = text_column([*columns, *(f"p_{name}" for name in self.classes)])
        return rows.set_axis(pd.Index(headers, dtype=headers.dtype), axis=1)

    def _names(self, chosen: Array, probabilities: Array) -> list[list[str]]:
        """The names that are `chosen` for each image, likeliest first."""
        classes = np.array(self.classes, object)
        orders = np.argsort(-probabilities, axis=1, kind="stable")
        return [classes[order[row[order]]].tolist() for row, order in zip(chosen, orders, strict=True)]
