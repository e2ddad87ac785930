"""What the report and the store need from a training, besides the run."""

from dataclasses import dataclass

from dubio._arrays import Array
from dubio._data.dataset import Dataset
from dubio._out_of_fold import OutOfFold
from dubio._run.estimating import ViewSample
from dubio._run.store import Store


@dataclass(frozen=True)
class TrainingDetails:
    dataset: Dataset  # with the audit's groups
    record: OutOfFold
    image_of_row: Array  # for each row of the run's training images, its position in the record
    views: ViewSample | None  # None for tags, which have no crops
    encoder: str  # the fingerprint of what gave the features
    without_class: Store  # the images that the checks say fit no class
    searches: dict[str, Array]  # what the audit keeps for the next one
