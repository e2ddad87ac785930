"""From a data set with tags, and its features, to all of a run that depends on them. A refit takes the same way."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dubio._arrays import Array
from dubio._data.checks import ANSWERS, new_class_names, remembered
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.tags import require_tags
from dubio._head.tags import TagFit, fit_tag_head
from dubio._head_cache import HeadCache
from dubio._noise.calibration import Calibration
from dubio._noise.labels import UNCHECKED, Labels, Review, design_effect
from dubio._noise.spot_checks import Interval
from dubio._noise.tag_issues import find_tag_issues, missing_and_extra, tag_figures, tagger_accuracy
from dubio._noise.tag_labels import TagLabels
from dubio._ood import OOD_DETECTORS
from dubio._out_of_fold import OutOfFold
from dubio._processes import from_main
from dubio._run.estimating import most_estimated
from dubio._run.run import Annotator, Estimate, LabelQuality, Run, TrainingImages
from dubio._run.tag_run import NO, YES
from dubio._run.training_set import SHOWN, spot_check_places
from dubio._selective.baseline import Baseline
from dubio._selective.metrics import diagnose_tags
from dubio._selective.risk import PredictionSets
from dubio._selective.tags import TagAnswers, estimate_tag_risk
from dubio._settings import TrainSettings
from dubio._tag_sets import NO_TAGS, marks_of, rarest_tags, tags_in
from dubio._training import require_enough
from dubio._tta.views import NO_CROPS, ViewPlan


@dataclass(frozen=True)
class TagSet:
    """As `TrainingSet`."""

    dataset: Dataset
    tags: list[str]
    rows: LabelledImages
    image_of_row: Array
    images: LabelledImages  # distinct ones, each with its rarest tag as its class
    labels: TagLabels
    annotators: list[str]
    validation: Array

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        rows, renamed = dataset.images.take(used := dataset.split != "test"), new_class_names(dataset.checks)
        (first, image), checks = rows.distinct(), remembered(dataset.checks, answers=True)
        now, validation = [dataset.classes[label] for label in rows.labels], dataset.split[used][first] == "val"
        images = rows.take(first)
        require_enough(images.take(~validation))
        places = {key: place for keys in (images.digests, images.pixel_digests) for place, key in enumerate(keys)}
        checks = [check for check in checks if check.image in places]
        learnt = {label for label, split in zip(now, dataset.split[used], strict=True) if split == "train"}
        named = [tag for label in learnt for tag in tags_in(label, renamed)]
        named += [check.label for check in checks if check.verdict == "present" and check.label != NO_TAGS]
        tags = require_tags(named)

        voting = np.array(rows.originals, object) != ""
        people, annotator = np.unique(np.array(rows.annotators, object)[voting], return_inverse=True)
        review = replace(Review.by_user(len(first)), places=spot_check_places(images.pixel_digests))
        voters = Labels(image[voting], 0 * annotator, annotator, np.full(len(first), UNCHECKED), images.groups, review)
        labels = TagLabels.of(voters, marks_of(rows.originals, tags, renamed)[voting], spot_check_places(tags))
        labels.checked[image[rows.checked]] = marks_of(now, tags, renamed)[rows.checked]
        columns = {tag: column for column, tag in enumerate(tags)}
        for check in checks:
            if check.verdict == "label":
                labels.record(
                    places[check.image],
                    slice(None),
                    marks_of([check.label], tags, renamed)[0],
                    bulk=check.reason == "bulk",
                )
            elif check.verdict in ANSWERS and check.label in columns:
                cell = places[check.image], columns[check.label]
                labels.record(
                    *cell, check.verdict == "present", SHOWN.get(check.reason, 0), bulk=check.reason == "bulk"
                )
        images = replace(images, labels=rarest_tags(labels.shares >= 0.5))
        return cls(dataset, tags, rows, image, images, labels, people.tolist(), validation)

    def was_learnt_by(self, run: Run) -> bool:
        """Whether the run has these images, tags and checks."""
        images, places = run.training_images, {key: place for place, key in enumerate(self.images.pixel_digests)}
        if self.tags != run.classes or set(images.names) != set(self.rows.names):
            return False
        cells = np.array([places.get(key, 0) for key in images.pixel_digests]), images.tags
        given, checked = np.zeros((2, *self.labels.checked.shape), bool)
        given[cells], checked[cells] = images.issues.given, images.checked
        return np.array_equal([given, checked], [self.labels.shares >= 0.5, self.labels.checked != UNCHECKED])


def fit_tags(
    data: TagSet, features: Array, settings: TrainSettings, cache: HeadCache | None = None
) -> tuple[dict[str, Any], OutOfFold, Array]:
    """The run's fields, the record, and the position there of each row of the training images."""

    def fitted() -> tuple[dict[str, Any], OutOfFold, Array]:
        labels, groups = data.labels, data.images.groups
        fit = fit_tag_head(features, labels, data.images.pixel_digests, data.validation, settings, cache)
        wrong, accuracy, sampled = tag_figures(fit.logits >= 0, fit.posterior, fit.before_checks, labels)
        people = zip(data.annotators, *(each.tolist() for each in tagger_accuracy(fit.posterior, labels)), strict=True)
        annotators = [Annotator(*each) for each in people if each[0]]
        classes = np.unique(rarest_tags(fit.posterior >= 0.5), return_inverse=True)[1]
        every, random = np.ones(len(labels), bool), np.random.default_rng(settings.seed)
        listed, image_of_row = _training_images(data, fit)
        fields = {
            "classes": data.tags,
            "head": fit.head,
            "head_tuning": fit.tuning,
            "ood": OOD_DETECTORS[settings.novelty].fit(features, classes, groups, every, random, cache),
            "training_images": listed,
            "label_quality": LabelQuality(None, wrong, sampled, annotators, *missing_and_extra(fit.posterior, labels)),
            "estimate": _estimate(
                data, fit, features, fit.posterior if settings.noise_model else labels.shares, accuracy
            ),
        }
        return fields, OutOfFold(features, fit.logits, fit.folds), image_of_row

    return from_main(fitted)


def _training_images(data: TagSet, fit: TagFit) -> tuple[TrainingImages, Array]:
    labels, files = data.labels, np.unique(np.array(data.rows.names, object), return_index=True)[1]
    files.sort()
    rows, tags, issues = find_tag_issues(fit.posterior, labels, data.image_of_row[files])
    own, images = files[rows].tolist(), data.image_of_row[files[rows]]
    originals = np.where(labels.voted[images, 0], np.where(labels.as_given().shares[images, tags] > 0, YES, NO), "")
    listed = TrainingImages(
        names=[data.rows.names[row] for row in own],
        digests=[data.rows.digests[row] for row in own],
        pixel_digests=[data.rows.pixel_digests[row] for row in own],
        folds=fit.folds[images],
        issues=issues,
        predicted=(fit.logits[images, tags] >= 0).astype(np.int64),
        originals=originals.tolist(),
        checked=labels.checked[images, tags] != UNCHECKED,
        dropped=data.dataset.dropped,
        tags=tags,
        places=labels.places(images, tags),
    )
    return listed, images


def _estimate(data: TagSet, fit: TagFit, features: Array, truth: Array, accuracy: Interval) -> Estimate:
    keys = data.labels.voters.review.places
    some = np.argsort(keys)[: most_estimated(len(data.tags))]
    answers, truth, groups = TagAnswers.of(fit.logits[some]), truth[some], data.images.groups[some]
    risk, misses = estimate_tag_risk(
        answers.probabilities, truth, design_effect(np.abs(answers.labels - truth).sum(1), groups)
    )
    baseline = Baseline.of(features[some], answers, truth, np.ones(len(some), bool), groups, keys[some])
    plan, no_sets = ViewPlan(NO_CROPS, "mean", {}, 0.0), PredictionSets(np.zeros(0), np.zeros(0))
    calibration, diagnostics = Calibration.identity(len(data.tags)), diagnose_tags(answers, truth)
    return Estimate(plan, None, calibration, risk, no_sets, accuracy, diagnostics, baseline, misses)
