"""From a data set's rows, of which an image may have several, to distinct images and the votes on them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dubio._arrays import Array
from dubio._data.dataset import Dataset, LabelledImages
from dubio._noise.labels import UNCHECKED, Labels
from dubio._training import require_enough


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
        rows = dataset.images.take(used := dataset.split != "test")
        (first, image_of_row), (labels, annotators) = rows.distinct(), labels_of(rows, dataset.classes)
        images = replace(rows.take(first), labels=labels.counts(len(dataset.classes)).argmax(1))
        validation = dataset.split[used][first] == "val"
        require_enough(images.take(~validation))
        return cls(dataset, rows, image_of_row, images, labels, annotators, validation)


def labels_of(rows: LabelledImages, classes: list[str]) -> tuple[Labels, list[str]]:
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
    return Labels(image[voting], original[voting], annotator, checked, rows.groups[first], people), names.tolist()
