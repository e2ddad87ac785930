"""A classifier on a frozen backbone: the linear probe, the class names, or both."""

import numpy as np

from dubio._arrays import Array
from dubio._console import note
from dubio._head import NUMPY_METHODS, fit_head
from dubio._head.loss import Loss
from dubio._head.names import Sample, weigh_names
from dubio._inference.features import FeatureExtractor
from dubio._models.fitted_head import FittedHead
from dubio._models.readouts import Readout
from dubio._models.text_tower import NameVectors
from dubio._noise.labels import Labels
from dubio._out_of_fold import OutOfFold
from dubio._processes import from_main
from dubio._settings import TrainSettings
from dubio._training.task import Task, Training


def train_frozen(task: Task, extractor: FeatureExtractor) -> Training:
    features = extractor.of(task.images)[:, 0]
    unlabelled = extractor.of(task.unlabelled)[:, 0] if task.names and task.unlabelled else None
    if task.settings.learning_rate and task.settings.method in NUMPY_METHODS:
        note("--learning-rate has no effect here, as the head on a frozen backbone finds its own step lengths.")
    inputs = features, task.labels, task.images.pixel_digests, task.validation, task.classes, task.settings
    fit = from_main(lambda: fit_head(*inputs, names=task.names, unlabelled=unlabelled))
    record = OutOfFold(features, fit.logits, fit.folds)
    return Training(task.backbone, extractor, fit.head, record, [], task.settings, fit.names, fit)


def zero_shot_head(names: NameVectors, features: Array, settings: TrainSettings) -> FittedHead:
    """The class names alone. The features are those of unlabelled images."""
    sample = Sample(features, np.zeros((len(features), names.classes)))
    nothing = Sample(sample.features[:0], sample.logits[:0])
    evidence = weigh_names(names, nothing, Labels.single(np.zeros(0, int)), sample, allow_mistakes=False)[0]
    if settings.method in NUMPY_METHODS:
        bias = Loss.of(settings, names.classes).initial_bias()
    else:
        from dubio._torch.training.methods import method_for

        bias = method_for(settings, names.classes).initial_bias().numpy()
    weight = np.zeros((features.shape[1], 1, len(bias)), np.float32)
    return FittedHead(weight, bias[None], Readout.of(settings, names.classes), names=evidence)
