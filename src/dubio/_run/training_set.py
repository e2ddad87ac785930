"""From a data set's rows, of which an image may have several, to distinct images and the votes on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dubio._arrays import Array
from dubio._data.checks import Check, remembered
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.splits import content_keys
from dubio._noise.labels import UNCHECKED, Labels, Review, Shown

SHOWN = {"model": Shown.BY_MODEL, "random": Shown.RANDOM}
_SEED_OF_SPOT_CHECKS = -1  # No run has this seed, so the order has nothing to do with its folds.


@dataclass(frozen=True)
class TrainingSet:
    """The train and val splits."""

    dataset: Dataset
    rows: LabelledImages
    image_of_row: Array  # a position in `images`
    images: LabelledImages  # distinct ones, each with its commonest label
    labels: Labels
    annotators: list[str]  # by their numbers in `labels`
    validation: Array  # true for the images of val

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        from dubio._training import require_enough  # The live review starts sooner without all that this imports.

        rows = dataset.images.take(used := dataset.split != "test")
        (first, image_of_row), (labels, annotators) = rows.distinct(), labels_of(rows, dataset.classes, dataset.checks)
        images = replace(rows.take(first), labels=labels.commonest)
        validation = dataset.split[used][first] == "val"
        require_enough(images.take(~validation))
        return cls(dataset, rows, image_of_row, images, labels, annotators, validation)


def labels_of(rows: LabelledImages, classes: list[str], checks: list[Check]) -> tuple[Labels, list[str]]:
    """The rows as votes on distinct images, and the annotators' names. A corrected row keeps its original vote."""
    (first, image), numbers = rows.distinct(), {name: number for number, name in enumerate(classes)}
    original = np.array([numbers.get(name, -1) for name in rows.originals], np.int64)
    if (original < 0).all():  # Every label came from the corrections.
        original = rows.labels
    voting = original >= 0  # The original may be empty, or of a class that the corrections have emptied.
    names, annotator = np.unique(np.array(rows.annotators, object)[voting], return_inverse=True)
    checked = np.full(len(first), UNCHECKED)
    checked[image[rows.checked]] = rows.labels[rows.checked]
    people = rows.people()[voting] if rows.vote_counts.any() else None
    review, in_bulk = _review_of(rows.take(first), checks, numbers)
    checked[in_bulk] = UNCHECKED
    labels = Labels(image[voting], original[voting], annotator, checked, rows.groups[first], review, people)
    return labels, names.tolist()


def _review_of(images: LabelledImages, checks: list[Check], numbers: dict[str, int]) -> tuple[Review, Array]:
    """Also returns the images whose label has only been accepted in bulk.

    A person who changes their mind about an image does not change why it was first shown.
    """
    places = {key: place for keys in (images.digests, images.pixel_digests) for place, key in enumerate(keys)}
    shown, accepted = np.full(len(images), Shown.BY_USER), np.full(len(images), UNCHECKED)
    in_bulk, without_class = np.zeros(len(images), bool), {reason: set[str]() for reason in SHOWN}
    for check in remembered(checks):
        if (place := places.get(check.image)) is None:
            if check.verdict == "no class" and check.reason in SHOWN:
                without_class[check.reason].add(check.image)
        elif check.verdict == "label":
            in_bulk[place] = check.reason == "bulk" and check.label in numbers
            if in_bulk[place]:
                accepted[place] = numbers[check.label]
            shown[place] = max(shown[place], SHOWN.get(check.reason, Shown.BY_USER))
    gone = len(without_class["random"]), spot_check_places(sorted(without_class["model"] - without_class["random"]))
    return Review(shown, accepted, spot_check_places(images.pixel_digests), *gone), in_bulk


def spot_check_places(pixel_digests: Sequence[str]) -> Array:
    """The order of spot checks depends on the images' content alone, so that a sample outlasts any later training."""
    return content_keys(pixel_digests, _SEED_OF_SPOT_CHECKS)
