"""A classifier on a frozen backbone: the linear probe, the class names, or both."""

from dataclasses import replace

import numpy as np

from dubio._arrays import Array
from dubio._data.splits import assign_folds
from dubio._head.names import Sample, weigh_names
from dubio._inference.features import FeatureExtractor
from dubio._models.fitted_head import FittedHead
from dubio._models.text_tower import NameVectors
from dubio._noise.labels import Labels
from dubio._out_of_fold import NO_FOLD, OutOfFold
from dubio._processes import from_main
from dubio._settings import TrainSettings
from dubio._training.methods import method_for
from dubio._training.probe import FOLDS, train_probe
from dubio._training.task import Task, Training


def train_frozen(task: Task, extractor: FeatureExtractor) -> Training:
    features, learnt = extractor.of(task.images)[:, 0], ~task.validation
    labels, folds = task.labels.take(learnt), np.full(len(features), NO_FOLD)
    folds[learnt] = assign_folds(labels.counts(task.classes).argmax(1), labels.groups, FOLDS, task.settings.seed)
    inputs = features[learnt] if task.validation.any() else features  # Not copying saves memory.
    head, findings = from_main(lambda: train_probe(inputs, labels, folds[learnt], task.classes, task.settings)), None
    if names := task.names:
        others = extractor.of(task.unlabelled)[:, 0] if task.unlabelled else features[:0]
        labelled, unlabelled = _sample(head, inputs, folds[learnt]), _sample(head, others)
        evidence, findings = from_main(
            lambda: weigh_names(names, labelled, labels, unlabelled, allow_mistakes=task.settings.noise_model)
        )
        head = replace(head, names=evidence)
    record = OutOfFold(features, _sample(head, features, folds).logits, folds, task.labels)
    return Training(task.backbone, extractor, head, record, [], task.settings, findings)


def zero_shot_head(names: NameVectors, features: Array, settings: TrainSettings) -> FittedHead:
    """The class names alone. The features are those of unlabelled images."""
    sample, method = Sample(features, np.zeros((len(features), names.classes))), method_for(settings, names.classes)
    nothing = Sample(sample.features[:0], sample.logits[:0])
    evidence = weigh_names(names, nothing, Labels.single(np.zeros(0, int)), sample, allow_mistakes=False)[0]
    return replace(method.new_head(features.shape[1]).fitted(method.readout), names=evidence)


def _sample(head: FittedHead, features: Array, folds: Array | None = None) -> Sample:
    return Sample(features, head.outputs(features[:, None], folds).logits[:, 0])
