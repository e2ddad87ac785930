"""From features and labels to a head, its out-of-fold logits and the noise model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dubio._arrays import Array
from dubio._data.splits import content_folds
from dubio._head.names import Sample, weigh_names
from dubio._models.fitted_head import FittedHead
from dubio._models.names import NameFindings
from dubio._models.text_tower import NameVectors
from dubio._noise.fit import fit_noise
from dubio._noise.labels import Labels
from dubio._noise.model import LabelNoise
from dubio._out_of_fold import NO_FOLD
from dubio._settings import TrainSettings

FOLDS = 5


@dataclass(frozen=True)
class HeadStart:
    """What a saved run keeps of an earlier fit."""

    head: FittedHead
    noise: LabelNoise
    tuning: dict[str, float]  # as in `HeadFit`, or empty


@dataclass(frozen=True)
class HeadFit:
    head: FittedHead
    folds: Array  # [images]; NO_FOLD for validation images
    logits: Array  # [images, classes], each from the member that has not learnt the image
    noise: LabelNoise  # fitted to these logits, with its range
    tuning: dict[str, float]  # the penalties and scales that were chosen, which a later fit can start from
    names: NameFindings | None

    @property
    def start(self) -> HeadStart:
        return HeadStart(self.head, self.noise, self.tuning)


class HeadCache:
    """Work that does not depend on the labels. Pass the same one to each fit, which renews it if the images differ."""


def fit_head(
    features: Array,
    labels: Labels,
    digests: Sequence[str],
    validation: Array,
    classes: int,
    settings: TrainSettings,
    *,
    start: HeadStart | None = None,
    cache: HeadCache | None = None,
    names: NameVectors | None = None,
    unlabelled: Array | None = None,
) -> HeadFit:
    """Fit to distinct images, given by their `features` [images, width] and pixel `digests`.

    Images where `validation` is true are judged but not learnt. `start` and `cache` only save time, and what does not
    fit the images or classes is ignored. The features of `unlabelled` images matter only to the class `names`.
    """
    from dubio._training.probe import train_probe

    folds, learnt = np.full(len(features), NO_FOLD), ~validation
    folds[learnt] = content_folds(np.asarray(digests)[learnt], labels.groups[learnt], FOLDS, settings.seed)
    inputs, taught = features[learnt], labels.take(learnt)
    head, findings = train_probe(inputs, taught, folds[learnt], classes, settings), None
    if names:
        labelled, others = (
            _sample(head, inputs, folds[learnt]),
            _sample(head, features[:0] if unlabelled is None else unlabelled),
        )
        evidence, findings = weigh_names(names, labelled, taught, others, allow_mistakes=settings.noise_model)
        head = replace(head, names=evidence)
    logits = _sample(head, features, folds).logits
    return HeadFit(head, folds, logits, fit_noise(logits, labels), {}, findings)


def _sample(head: FittedHead, features: Array, folds: Array | None = None) -> Sample:
    return Sample(features, head.outputs(features[:, None], folds).logits[:, 0])
