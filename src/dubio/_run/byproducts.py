"""What the report needs from a training, and the run does not keep."""

from dataclasses import dataclass

from dubio._arrays import Array
from dubio._out_of_fold import OutOfFold
from dubio._run.estimating import ViewSample


@dataclass(frozen=True)
class Byproducts:
    record: OutOfFold
    image_of_row: Array  # for each row of the run's training images, its position in the record
    views: ViewSample
