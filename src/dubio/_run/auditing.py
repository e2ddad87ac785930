"""The audit's part in a run: groups before the folds are drawn, and copies of training images among new ones."""

from dataclasses import replace

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.audit import audit_images
from dubio._audit.graph import neighbour_graph
from dubio._audit.issues import ImageIssue
from dubio._audit.leaks import find_leaks
from dubio._audit.pictures import Pictures
from dubio._audit.relatives import find_relatives
from dubio._console import counted, note, some_of
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.splits import joined_groups
from dubio._inference.features import FeatureExtractor
from dubio._processes import from_main
from dubio._run.run import Run


def audit_dataset(dataset: Dataset, extractor: FeatureExtractor | None) -> tuple[Dataset, list[ImageIssue]]:
    """The data set with each subject in one group, and the findings. Training finds the features in the cache."""
    rows, count = dataset.images + dataset.unlabelled, len(dataset.images)
    as_given = np.where(np.isin(dataset.images.names, dataset.moved_to_train), "val", dataset.split)
    features = extractor.of(rows.take(rows.distinct()[0]))[:, 0] if extractor else None
    audit = from_main(lambda: audit_images(rows, np.append(as_given, ["train"] * (len(rows) - count)), features))
    images = replace(dataset.images, groups=joined_groups(dataset.images.groups, audit.groups[:count]))
    unlabelled = replace(dataset.unlabelled, groups=joined_groups(dataset.unlabelled.groups, audit.groups[count:]))
    moved = (dataset.split == "val") & np.isin(images.groups, images.groups[dataset.split == "train"])
    split = np.where(moved, "train", dataset.split)
    return replace(dataset, images=images, unlabelled=unlabelled, split=split), audit.issues


def audit_for_training(dataset: Dataset, extractor: FeatureExtractor | None) -> tuple[Dataset, list[ImageIssue]]:
    audited, issues = audit_dataset(dataset, extractor)
    if moved := list(dict.fromkeys(audited.images.take(audited.split != dataset.split).names)):
        note(
            f"Moved {counted(len(moved), 'image')} from val to train, which shows the same things: {some_of(moved, 3)}."
        )
    return audited, issues


def leaks_among(run: Run, images: LabelledImages, features: Array) -> Array:
    """Whether each image took part in training or tuning, or is a copy or another shot of a training image."""

    def find() -> Array:
        leaked = run.training_images.includes(images) | run.was_tuned_on(images)
        if not leaked.all() and (index := run.index()):
            leaked[~leaked] = find_leaks(index, Pictures.of(images.take(~leaked)), features[~leaked])
        return leaked

    return from_main(find)


def groups_with_copies(images: LabelledImages, features: Array) -> Array:
    """The images' groups, joined where they hold copies or other shots of each other."""

    def find() -> Array:
        first, image_of_row = images.distinct()
        graph = neighbour_graph(features[first], constants.NEIGHBOURS)
        relatives = find_relatives(graph, Pictures.of(images.take(first)), np.zeros(len(first), bool))
        return joined_groups(images.groups, relatives.groups[image_of_row])

    return from_main(find) if len(images) else images.groups
