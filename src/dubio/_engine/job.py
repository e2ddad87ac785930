"""What there is to learn, and with what."""

from dataclasses import dataclass

from dubio._data.dataset import LabelledImages
from dubio._engine.devices import Runtime
from dubio._nn.backbones import Backbone
from dubio._outputs import Array
from dubio._settings import TrainSettings


@dataclass(frozen=True)
class Job:
    backbone: Backbone
    images: LabelledImages
    validation: Array  # true for the images that are not to be learnt
    classes: int
    settings: TrainSettings
    runtime: Runtime
