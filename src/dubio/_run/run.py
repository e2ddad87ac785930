"""Everything that training leaves behind."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._audit.issues import AuditNotes, ImageIssue
from dubio._audit.training_index import TrainingIndex
from dubio._console import note, quoted, warn
from dubio._data.checks import Check, new_class_names, question_key, remembered
from dubio._data.dataset import LabelledImages
from dubio._data.depth import PixelScale
from dubio._data.manifest import ClassFinder
from dubio._data.matching import History
from dubio._data.tables import text_column
from dubio._errors import ArgumentError, DubioError
from dubio._inference.answering import answering_network
from dubio._inference.features import FeatureExtractor, Network
from dubio._inference.held_out import HeldOut
from dubio._inference.onnx_network import Int8Network
from dubio._inference.predictor import Predictor, mismatches
from dubio._models.fitted_head import FittedHead
from dubio._models.names import NameFindings
from dubio._models.stored import StoredBackbone
from dubio._noise.calibration import Calibration
from dubio._noise.issues import LabelIssues
from dubio._noise.model import LabelNoise
from dubio._noise.spot_checks import Interval
from dubio._ood import OodDetector
from dubio._out_of_fold import NO_FOLD
from dubio._run.options import Options
from dubio._run.store import Store, UnreadStore
from dubio._run.wording import describe_tag_failures
from dubio._selective.baseline import Baseline
from dubio._selective.metrics import Diagnostics
from dubio._selective.misses import MissCurves, limited_risk, rules_to_certify
from dubio._selective.risk import EstimatedRisk, PredictionSets, RiskBound
from dubio._settings import AnswerSettings, TrainSettings, miss_rates, validated
from dubio._tta.views import ViewPlan
from dubio._tta.voting import Answers, needs_variance

ANNOTATOR_COLUMNS = ["annotator", "images", "accuracy"]
BROKEN = "broken"
_NO_MISSES = (
    "--max-miss needs the held-out answers to labelled images, which this run lacks. "
    "Train it again with labels, or run `dubio tune`."
)


@dataclass(frozen=True)
class Refutation:
    """The checked images that showed a promise to be broken."""

    date: str
    missed: str  # the class whose limit was broken, or empty for the error among answers
    rate: float  # as it was promised
    failures: float
    images: int
    keys: list[int]  # from the content of a few of those images; empty if the log of `monitor` holds them
    tags: bool = False  # as in a `Tally`

    def __str__(self) -> str:
        found = (
            f"{self.failures:,.0f} of {self.images:,} images of {quoted([self.missed])} were missed"
            if self.missed
            else f"{self.failures:,.0f} of {self.images:,} ok answers were wrong"
        )
        if self.tags:
            found = describe_tag_failures(self.missed, self.failures, self.images)
        return (
            f"The promise of {100 * self.rate:g}% is broken: on {self.date}, {found}. "
            "Train on such images, and certify on a new sample. If their labels were wrong, correct them and run "
            "`dubio monitor` on them again."
        )


@dataclass(frozen=True)
class SplitScores:
    """Of the data's test split, without its leaks. Its labels are taken as true."""

    images: int
    right: int
    answers: int
    wrong: int  # of those answers. For tags, these three count the rightly named, the named and the overlooked ones.
    leaks: int


@dataclass(frozen=True)
class Estimate:
    """What is fitted on held-out images whose labels may be wrong."""

    views: ViewPlan
    view_gain: float | None  # in accuracy, on images that the search had not seen; None if there was no search
    calibration: Calibration
    risk: EstimatedRisk
    sets: PredictionSets
    accuracy: Interval
    diagnostics: Diagnostics
    baseline: Baseline | None = None  # None without labels, and in runs of formats 1 and 2
    misses: MissCurves | None = None  # likewise
    test: SplitScores | None = None
    broken: Refutation | None = None


@dataclass(frozen=True)
class Measured:
    """What a checked sample shows besides the bound."""

    accuracy: Interval | None  # None if too many of the drawn images were not checked
    answers: list[int]  # the checked answers at the error rate that was certified, by the class that was answered
    wrong: list[int]
    # The answers that nobody checked, which the bound counts as wrong. None if the two lists include them.
    unconfirmed: int | None
    coverage: list[float]  # the share of the sample that is answered at each of the risk's thresholds


@dataclass(frozen=True)
class Certificate:
    """What is fitted on a random sample with checked labels."""

    calibration: Calibration
    risk: RiskBound
    sets: PredictionSets
    precision: str  # as `Runtime` names it
    measured: Measured | None  # None if it was not recorded
    runtime: str | None  # as `Network.runtime_here` names it, if that is known
    baseline: Baseline | None = None  # None in runs of formats 1 and 2
    broken: Refutation | None = None


@dataclass(frozen=True)
class RunMetrics:
    """A run's main figures."""

    wrong_labels: float  # the number that is expected
    accuracy: float
    answered: float
    max_error: float
    certified: bool


@dataclass(frozen=True)
class Changes:
    """How a run differs from the one that it replaced."""

    before: RunMetrics
    fixed: int  # images whose label has changed
    confirmed: int
    added: int
    removed: int
    undone: int  # images that had a checked label, and now have another that is not checked


@dataclass(frozen=True)
class Annotator:
    name: str
    images: int
    accuracy: float


@dataclass(frozen=True)
class LabelQuality:
    noise: LabelNoise | None  # None for tags, whose refit starts afresh
    wrong_share: Interval
    sampled: int  # the images in the random sample on which the intervals rest
    annotators: list[Annotator]
    missing: float | None = None  # for tags: the share of those that are there which is not given
    extra: float | None = None  # and the share of the given ones which is not there


@dataclass(frozen=True)
class TrainingImages:
    """A row for each training and validation label. For tags, a row is an image and a tag, labelled 0 or 1."""

    names: list[str]
    digests: list[str]
    pixel_digests: list[str]
    folds: Array  # as in `OutOfFold`
    issues: LabelIssues
    predicted: Array  # the class that the image alone suggests; -1 where the run did not record it
    originals: list[str]
    checked: Array
    dropped: dict[str, str] = field(default_factory=dict)  # the digest of each image that corrections dropped, by name
    tags: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # empty unless the rows are about tags
    places: Array = field(default_factory=lambda: np.zeros(0, np.uint64))  # likewise; in the order of the spot checks

    @property
    def labels(self) -> Array:
        """The class or the tag that each row gives its image, or -1."""
        return np.where(self.issues.given, self.tags, -1) if len(self.tags) else self.issues.given

    def folds_of(self, images: LabelledImages) -> Array:
        rows = self._rows_of(images)
        return np.append(self.folds, NO_FOLD)[rows]

    def includes(self, images: LabelledImages) -> Array:
        return self._rows_of(images) >= 0

    def _rows_of(self, images: LabelledImages) -> Array:
        """Each image's position here, or -1. Runs of format 1 know a file only by the digest of its bytes."""
        rows, pairs = self._row_by_digest, zip(images.pixel_digests, images.digests, strict=True)
        return np.array([rows.get(of_pixels, rows.get(of_file, -1)) for of_pixels, of_file in pairs], np.int64)

    @cached_property
    def _row_by_digest(self) -> dict[str, int]:
        return {digest: row for digests in (self.digests, self.pixel_digests) for row, digest in enumerate(digests)}


@dataclass(frozen=True, kw_only=True)
class Run:
    classes: list[str]
    settings: TrainSettings
    backbone: StoredBackbone
    head: FittedHead
    head_tuning: dict[str, float] = field(default_factory=dict)  # what a refit of the head starts from
    ood: OodDetector
    training_images: TrainingImages
    label_quality: LabelQuality | None  # None if no noise model has judged its labels
    history: list[dict[str, float]]
    estimate: Estimate
    certificate: Certificate | None = None
    tuned_on: frozenset[str] = frozenset()  # the pixel digests of every image that `tune` has been given
    tuned_groups: frozenset[str] = frozenset()  # their values in the --group column
    pixel_scale: PixelScale | None = None  # Without one, each image of more than 8 bits has its own.
    changes: Changes | None = None
    names: NameFindings | None = None  # None unless the model has a text tower
    named: dict[str, str] = field(default_factory=dict)  # the classes in --classes, with any descriptions
    blank_threshold: float = 0.0  # An image with less contrast is unfamiliar.
    image_issues: list[ImageIssue] | None = None  # None if its images were not audited
    audit_notes: AuditNotes = field(default_factory=AuditNotes)
    kept_store: Store | UnreadStore | None = None
    checks: list[Check] = field(default_factory=list)  # oldest first
    options: Options | None = None  # None if they are not known, as in a run that has been shipped

    @property
    def label_names(self) -> list[str]:
        """What the numbers in the label issues stand for."""
        return self.classes

    @property
    def label_count(self) -> int:
        """The number of labels that the wrong share is of."""
        return len(self.training_images.names)

    def answers_to(self, logits: Array) -> Answers:
        probabilities = self.calibration.probabilities(logits)
        return Answers(probabilities.argmax(1), probabilities)

    @cached_property
    def row_tags(self) -> list[str]:
        """The tag that each training label is about, which is empty for a class."""
        images = self.training_images
        return [self.classes[tag] for tag in images.tags.tolist()] or [""] * len(images.names)

    @cached_property
    def subjects(self) -> list[str]:
        """What a check of each training label is about, as `subject_of` names it."""
        images = self.training_images.pixel_digests
        return list(map(question_key, images, self.row_tags)) if self.settings.multi_label else images

    def store(self) -> Store | None:
        return self.kept_store.store if isinstance(self.kept_store, UnreadStore) else self.kept_store

    def index(self) -> TrainingIndex | None:
        """The distinct images that it was trained on, with the labels that they have now."""
        return self._index

    @cached_property
    def _index(self) -> TrainingIndex | None:
        if not ((store := self.store()) and store.votes):
            return store.images if store else None
        images, labels = self.training_images, defaultdict[int, Counter[int]](Counter)
        for digest, given in zip(images.pixel_digests, images.issues.given.tolist(), strict=True):
            labels[store.positions[digest]][given] += 1
        commonest = np.array([votes.most_common(1)[0][0] for votes in labels.values()], np.int64)
        return replace(store.images.take(list(labels)), labels=commonest)

    @cached_property
    def known_groups(self) -> frozenset[str]:
        """The values in the --group column of the images that it was trained or tuned on. Shipping leaves them out."""
        if not (self.settings.group and (store := self.store())):
            return self.tuned_groups
        trained = set(self.training_images.pixel_digests)
        return self.tuned_groups.union(vote.group_name for vote in store.votes if vote.pixel_digest in trained) - {""}

    def history_of_checks(self) -> History:
        """What it takes to find the images that a person means, who has seen this run's paths."""
        images, store = self.training_images, self.store()
        seen = dict(zip(store.images.names, store.images.digests, strict=True)) if store else {}
        seen |= zip(images.names, images.pixel_digests, strict=True)
        seen |= {vote.name: vote.pixel_digest for vote in store.votes} if store else {}
        dropped = {check.name: check.image for check in remembered(self.checks) if check.name in images.dropped}
        thumbnail = store.thumbnail if store else History.thumbnail
        return History(self.checks, dropped | seen, thumbnail, frozenset(images.originals) - {""})

    @property
    def zero_shot(self) -> bool:
        """Whether it rests on the class names alone, and no labels have measured it."""
        return self.estimate.risk.images == 0

    @property
    def calibration(self) -> Calibration:
        return (self.certificate or self.estimate).calibration

    @cached_property
    def risk(self) -> RiskBound:
        """With the run's own limits on misses."""
        if self.certificate:
            return self.certificate.risk
        estimate = self.estimate
        if not (self.limits and estimate.misses and estimate.baseline):
            return estimate.risk
        return limited_risk(estimate.risk, estimate.misses, estimate.baseline, self.limits)

    def pilot(self, max_error: float) -> RiskBound:
        """The rules that a certificate tests, with what the held-out images lead one to expect of each."""
        estimate = self.estimate
        if not self.limits:
            return estimate.risk
        if not (estimate.misses and estimate.baseline):
            raise ArgumentError(_NO_MISSES)
        return rules_to_certify(estimate.risk, estimate.misses, estimate.baseline, self.limits, max_error)

    @property
    def limits(self) -> dict[int, float]:
        """The accepted share of misses, by class."""
        rates = self._miss_rates()
        return {position: rates[name] for position, name in enumerate(self.classes) if name in rates}

    def _miss_rates(self) -> dict[str, float]:
        """A limit follows its class through a renaming. Of two that are merged, the stricter stays."""
        rates = sorted(miss_rates(self.settings.max_miss).items(), key=lambda each: -each[1])
        renamed = new_class_names(self.checks) if rates else {}
        return {name if name in self.classes else renamed.get(name, name): rate for name, rate in rates}

    def limited(self, max_miss: object) -> "Run":
        """The run with these limits laid over its own. A certificate covers only the limits that it was made with."""
        own = {self.classes[position]: rate for position, rate in self.limits.items()}
        if (rates := spelt_limits(self.classes, max_miss, own)) == validated("max_miss", own, tuple):
            return self
        if not self.estimate.misses:
            raise ArgumentError(_NO_MISSES)
        estimate = replace(self.estimate, broken=self.broken)
        return replace(self, settings=replace(self.settings, max_miss=rates), estimate=estimate, certificate=None)

    @property
    def baseline(self) -> Baseline | None:
        return (self.certificate or self.estimate).baseline

    @property
    def broken(self) -> Refutation | None:
        return (self.certificate or self.estimate).broken

    def marked_as(self, broken: Refutation | None) -> "Run":
        if self.certificate:
            return replace(self, certificate=replace(self.certificate, broken=broken))
        return replace(self, estimate=replace(self.estimate, broken=broken))

    @property
    def promise(self) -> str:
        return BROKEN if self.broken else self.risk.kind

    @property
    def precision(self) -> str | None:
        """The precision that it was calibrated in, if that is known."""
        return self.certificate.precision if self.certificate else self.backbone.precision

    def answered(self, max_error: float) -> float:
        """The share of images that get an answer: as a certificate's sample measured it, or else as estimated."""
        level, measured = self.risk.level(max_error), self.certificate and self.certificate.measured
        coverage = measured.coverage if measured else self.risk.coverage
        return 0.0 if level is None else float(coverage[level])

    def metrics(self) -> RunMetrics:
        max_error, wrong = self.settings.max_error, float(self.training_images.issues.score.sum())
        accuracy = self.estimate.accuracy.estimate
        return RunMetrics(wrong, accuracy, self.answered(max_error), max_error, self.certificate is not None)

    def network(self, device: str) -> Network:
        return answering_network(self.backbone, device, self.precision, self.settings.mixed_precision)

    def extractor(self, device: str, *, read_only: bool = False) -> FeatureExtractor:
        """Only a frozen backbone's features are ever cached, as no other run could use a trained one's."""
        return FeatureExtractor(
            self.network(device), self.backbone.tiles, cached=self.settings.frozen, read_only=read_only
        )

    def held_out(self, images: LabelledImages, device: str) -> HeldOut:
        extractor = self.extractor(device)
        folds = self.training_images.folds_of(images)
        return HeldOut(self.head, extractor, images, folds, extractor.of(images))

    def predictor(self, options: AnswerSettings, device: str, *, cached: bool = False) -> Predictor:
        """The run's way of answering, with a caller's options laid over it. It notes what those cost."""
        if (limited := self.limited(options.max_miss)) is not self:
            if self.certificate:
                note("The certificate is not for this --max-miss, so here the promise is only estimated.")
            # The network stays the one that a certificate chose.
            limited = replace(limited, backbone=replace(self.backbone, precision=self.precision))
            return limited.predictor(replace(options, max_miss=()), device, cached=cached)
        tuned, max_error = self.estimate.views, options.max_error or self.settings.max_error
        plan = replace(tuned, rule=options.vote or tuned.rule)
        if options.views is not None:
            plan = replace(plan, crops=replace(plan.crops, count=options.views - 1), margin=None)
        if needs_variance(plan.rule) and not self.head.readout.has_variance:
            raise DubioError(
                f"--vote {plan.rule} needs a variance, which --method {self.settings.method} does not learn. "
                "Choose another rule."
            )
        if options.vote and plan.whole_only:
            note("--vote has no effect on a single view. Pass --views too.")
        extractor = self.extractor(device, read_only=not cached)
        reasons = mismatches(plan, extractor.network, tuned, self.certificate)
        for reason in reasons.values():
            note(reason)
        for warning in self.warnings():
            warn(warning)
        promise = EstimatedRisk.kind if reasons and not self.broken else self.promise
        if self.risk.level(max_error) is None:
            cure = (
                "Label some images, or certify the run." if self.zero_shot else "Raise it, or train with more images."
            )
            note(f"No answer can be promised at --max-error {max_error:g}, so none is marked ok. {cure}")
        return self._predictor(extractor, plan, max_error, promise)

    def warnings(self) -> list[str]:
        """What anyone who uses its answers must know."""
        lines = self._standing_warnings()
        if (limits := self.risk.limits) and (level := self.risk.level(self.settings.max_error)) is not None:
            closed = [self.classes[each] for each, cutoff in limits.cutoffs_at(level).items() if not cutoff]
            if closed:
                lines.append(
                    f"There are too few images of {quoted(closed)} to vouch for its --max-miss, so no answer of "
                    "another class is ok. Add images of it, or raise the rate."
                )
        return lines

    def _standing_warnings(self) -> list[str]:
        lines = [str(self.broken)] if self.broken else []
        if lost := [name for name in self._miss_rates() if name not in self.classes]:
            lines.append(f"--max-miss has no effect for {quoted(lost)}, which the checks have removed as a class.")
        return lines

    def plain_predictor(self, device: str) -> Predictor:
        """With the run's own options, and without a note."""
        return self._predictor(self.extractor(device), self.estimate.views, self.settings.max_error, self.promise)

    def predictor_to_certify(self, device: str) -> Predictor:
        """Nothing in it depends on an earlier certificate's sample, or a second try would test another model.

        `auto` takes float32 in place of 16 bits, as every device and an exported file can then keep the certificate.
        """
        precision = self.precision if self.precision == Int8Network.precision else "float32"
        network = answering_network(self.backbone, device, precision, self.settings.mixed_precision)
        extractor = FeatureExtractor(network, self.backbone.tiles, cached=self.settings.frozen)
        estimated = replace(self, certificate=None)
        return estimated._predictor(extractor, self.estimate.views, self.settings.max_error, EstimatedRisk.kind)

    def _predictor(self, extractor: FeatureExtractor, plan: ViewPlan, max_error: float, promise: str) -> Predictor:
        return Predictor(
            classes=self.classes,
            extractor=extractor,
            head=self.head,
            plan=plan,
            calibration=self.calibration,
            ood=self.ood,
            risk=self.risk,
            sets=(self.certificate or self.estimate).sets,
            max_error=max_error,
            promise=promise,
            scale=self.pixel_scale,
            blank_threshold=self.blank_threshold,
            baseline=self.baseline,
        )

    def label_issues(self) -> pd.DataFrame:
        issues, names = self.training_images.issues, np.array([*self.classes, ""], object)
        columns = {
            "path": text_column(self.training_images.names),
            "given": text_column(names[issues.given]),
            "suggested": text_column(names[issues.suggested]),
            "score": issues.score,
            "flagged": issues.flagged,
            "predicted": text_column(names[self.training_images.predicted]),
            "original": text_column(self.training_images.originals),
            "checked": self.training_images.checked,
        }
        return pd.DataFrame(columns).iloc[issues.worst_first()].reset_index(drop=True)

    def annotators(self) -> pd.DataFrame:
        """A row for each annotator, least accurate first."""
        people = sorted(self.label_quality.annotators if self.label_quality else [], key=lambda each: each.accuracy)
        columns = (
            text_column([each.name for each in people]),
            [each.images for each in people],
            [each.accuracy for each in people],
        )
        return pd.DataFrame(dict(zip(ANNOTATOR_COLUMNS, columns, strict=True)))


def spelt_limits(classes: list[str], max_miss: object, earlier: dict[str, float] | None = None) -> tuple[str, ...]:
    """The limits on misses under the classes' own names, laid over any `earlier` ones. A rate of 1 is no limit."""
    known, rates = ClassFinder(classes), miss_rates(max_miss)
    if unknown := [name for name in rates if known.find(name) is None]:
        raise ArgumentError(f"--max-miss names {quoted(unknown)}, but the classes are {quoted(classes, 20)}.")
    merged = (earlier or {}) | {known.find(name): rate for name, rate in rates.items()}
    return validated("max_miss", {name: rate for name, rate in merged.items() if rate < 1}, tuple)
