"""A classifier on a frozen backbone: the linear probe, the class names, or both."""

import numpy as np

from dubio._arrays import Array
from dubio._data.splits import assign_folds
from dubio._inference.features import FeatureExtractor
from dubio._models.backbones import Backbone
from dubio._models.classifier import Classifier
from dubio._models.text_tower import NameVectors
from dubio._noise.labels import Labels
from dubio._out_of_fold import NO_FOLD, OutOfFold
from dubio._processes import from_main
from dubio._settings import TrainSettings
from dubio._training.methods import classifier_for, method_for
from dubio._training.names import Sample, weigh_names
from dubio._training.probe import FOLDS, train_probe
from dubio._training.recipe import Task, Training


def train_frozen(task: Task, *, cached: bool = True) -> Training:
    extractor, learnt = FeatureExtractor(task.backbone, task.runtime, cached=cached), ~task.validation
    features, labels = extractor.of(task.images)[:, 0], task.labels.take(learnt)
    folds = np.full(len(features), NO_FOLD)
    folds[learnt] = assign_folds(labels.counts(task.classes).argmax(1), labels.groups, FOLDS, task.settings.seed)
    inputs = features[learnt] if task.validation.any() else features  # Not copying saves memory.
    head = from_main(lambda: train_probe(inputs, labels, folds[learnt], task.classes, task.settings))
    classifier, findings = classifier_for(task.backbone, head, task.classes, task.settings), None
    if names := task.names:
        others = extractor.of(task.unlabelled)[:, 0] if task.unlabelled else features[:0]
        labelled, unlabelled = _sample(classifier, inputs, folds[learnt]), _sample(classifier, others)
        evidence, findings = from_main(
            lambda: weigh_names(names, labelled, labels, unlabelled, allow_mistakes=task.settings.noise_model)
        )
        head.add_names(evidence)
    logits = classifier.outputs(features[:, None], folds).logits[:, 0]
    return Training(classifier, OutOfFold(features, logits, folds, task.labels), [], task.settings, findings)


def zero_shot_classifier(
    backbone: Backbone, names: NameVectors, features: Array, settings: TrainSettings
) -> Classifier:
    """The class names alone. The features are those of unlabelled images."""
    sample = Sample(features, np.zeros((len(features), names.classes)))
    nothing = Sample(sample.features[:0], sample.logits[:0])
    head = method_for(settings, names.classes).new_head(features.shape[1])
    head.add_names(weigh_names(names, nothing, Labels.single(np.zeros(0, int)), sample, allow_mistakes=False)[0])
    return classifier_for(backbone, head, names.classes, settings)


def _sample(classifier: Classifier, features: Array, folds: Array | None = None) -> Sample:
    return Sample(features, classifier.outputs(features[:, None], folds).logits[:, 0])
