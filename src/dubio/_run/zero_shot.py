"""A first run from the class names alone, for images that have no labels yet. It promises nothing."""

from dataclasses import replace

import numpy as np

from dubio._arrays import Array
from dubio._audit.training_index import TrainingIndex
from dubio._console import note
from dubio._data.blank import blank_threshold
from dubio._data.dataset import Dataset, LabelledImages
from dubio._inference.features import FeatureExtractor
from dubio._models.fitted_head import FittedHead
from dubio._models.loading import load_backbone
from dubio._models.names import NameFindings
from dubio._noise.calibration import Calibration
from dubio._noise.issues import LabelIssues
from dubio._noise.spot_checks import Interval
from dubio._ood import OOD_DETECTORS
from dubio._out_of_fold import NO_FOLD
from dubio._processes import agreed
from dubio._run.auditing import audit_for_training
from dubio._run.fitting import pretrained_extractor, read_names, stored
from dubio._run.run import Estimate, Run, TrainingImages
from dubio._run.store import Store
from dubio._selective.metrics import Diagnostics
from dubio._selective.risk import EstimatedRisk, PredictionSets, levels, sums_above
from dubio._settings import TrainSettings
from dubio._training import has_enough
from dubio._training.frozen import zero_shot_head
from dubio._tta.views import NO_CROPS, ViewPlan


def is_zero_shot(dataset: Dataset) -> bool:
    learnt = dataset.images.take(dataset.split == "train")
    return bool(dataset.named and len(dataset.unlabelled)) and not has_enough(learnt.take(learnt.distinct()[0]))


def zero_shot_run(dataset: Dataset, settings: TrainSettings) -> Run:
    """Any labels are too few to learn from, and are only listed."""
    if settings.finetune:
        note("Fine-tuning needs labels, so the backbone stays frozen.")
    settings, backbone = settings.without_finetuning(), load_backbone(settings.model, settings.image_size)
    names = read_names(dataset, settings, backbone)
    assert names is not None
    extractor = pretrained_extractor(backbone, replace(settings, tune=False), dataset.unlabelled)
    dataset, audit, _ = audit_for_training(dataset, extractor, None)
    images, rows = dataset.unlabelled, dataset.images.take(dataset.split != "test")
    features, identity = extractor.of(images)[:, 0], Calibration.identity(len(dataset.classes))
    head = zero_shot_head(names, features, settings)
    probabilities = identity.probabilities(head.outputs(features[:, None]).logits[:, 0])
    every, random = np.ones(len(images), bool), np.random.default_rng(settings.seed)
    ood = OOD_DETECTORS[settings.novelty].fit(features, probabilities.argmax(1), images.groups, every, random)
    nothing = np.zeros(len(dataset.classes))
    estimate = Estimate(
        ViewPlan(NO_CROPS, "mean", {}, 0.0),
        None,
        identity,
        _unbounded_risk(probabilities.max(1)),
        PredictionSets(np.zeros(1), np.zeros(1)),  # Only the set of all classes is sure to hold the true one.
        Interval(float(probabilities.max(1).mean())),
        Diagnostics([], [], nothing, nothing, nothing, []),
    )
    ood, estimate = agreed((ood, estimate))
    return Run(
        classes=dataset.classes,
        settings=settings,
        backbone=stored(backbone, extractor),
        head=head,
        ood=ood,
        training_images=_listed(rows, head, extractor, dataset.dropped),
        label_quality=None,
        history=[],
        estimate=estimate,
        tuned_on=frozenset(images.pixel_digests),
        pixel_scale=dataset.scale,
        names=NameFindings(1.0, []),
        named=dataset.named,
        blank_threshold=blank_threshold(images.contrasts, images.labels),
        image_issues=audit.issues,
        audit_notes=audit.notes,
        kept_store=Store(TrainingIndex.of(images, features), []),
    )


def _unbounded_risk(confidence: Array) -> EstimatedRisk:
    """No error is ruled out. The errors that the confidences imply only plan the sample that can certify the run."""
    thresholds = levels(confidence)
    counts, wrong = (sums_above(confidence, thresholds, each) for each in (np.ones(len(confidence)), 1 - confidence))
    return EstimatedRisk(0, thresholds, counts / len(confidence), wrong / counts, np.ones(len(counts)))


def _listed(
    rows: LabelledImages, head: FittedHead, extractor: FeatureExtractor, dropped: dict[str, str]
) -> TrainingImages:
    predicted = head.outputs(extractor.of(rows)).logits[:, 0].argmax(1) if len(rows) else rows.labels
    issues = LabelIssues(rows.labels, rows.labels, np.zeros(len(rows)), np.zeros(len(rows), bool), np.zeros(len(rows)))
    digests, folds = (rows.digests, rows.pixel_digests), np.full(len(rows), NO_FOLD)
    return TrainingImages(rows.names, *digests, folds, issues, predicted, rows.originals, rows.checked, dropped)
