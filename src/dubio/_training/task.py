"""What training is given, and what it gives back."""

from dataclasses import dataclass

from dubio._arrays import Array
from dubio._data.dataset import LabelledImages
from dubio._head import HeadFit
from dubio._inference.features import FeatureExtractor
from dubio._models.fitted_head import FittedHead
from dubio._models.names import NameFindings
from dubio._models.stored import StoredBackbone
from dubio._models.text_tower import NameVectors
from dubio._noise.labels import Labels
from dubio._out_of_fold import OutOfFold
from dubio._settings import TrainSettings


@dataclass(frozen=True)
class Task:
    backbone: StoredBackbone
    images: LabelledImages  # distinct ones, of which only the pixels are used
    labels: Labels
    validation: Array  # true for the images that are not to be learnt
    classes: int
    settings: TrainSettings
    names: NameVectors | None = None
    unlabelled: LabelledImages | None = None  # They matter only to the names.


@dataclass(frozen=True)
class Training:
    backbone: StoredBackbone
    extractor: FeatureExtractor  # It runs that backbone.
    head: FittedHead
    record: OutOfFold
    history: list[dict[str, float]]
    settings: TrainSettings  # They say that the backbone is frozen if fine-tuning has lost to the probe.
    names: NameFindings | None = None
    fit: HeadFit | None = None  # for a frozen backbone, with the noise model of the record's logits
