"""The audit's part in a run: groups before the folds are drawn, and groups among new images."""

from dataclasses import replace

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.audit import Audit, Audited, audit_images
from dubio._audit.graph import neighbour_graph
from dubio._audit.issues import AuditNotes
from dubio._audit.pictures import Pictures
from dubio._audit.relatives import find_relatives
from dubio._audit.remarks import on_slices
from dubio._audit.searches import Searches
from dubio._audit.slices import find_weak_slices
from dubio._audit.traits import Traits
from dubio._audit.unrelated import unrelated_pictures
from dubio._console import counted, note, some_of
from dubio._data.dataset import Dataset, LabelledImages
from dubio._data.splits import joined_groups
from dubio._inference.features import FeatureExtractor
from dubio._large import rows_of
from dubio._out_of_fold import LEARNT
from dubio._processes import from_main
from dubio._run.store import Store
from dubio._run.training_set import TrainingSet


def audit_dataset(
    dataset: Dataset, extractor: FeatureExtractor | None, searches: Searches | None = None
) -> tuple[Dataset, Audit]:
    """The data set with each subject in one group, and the findings. The extractor remembers the features."""
    rows, count = dataset.images + dataset.unlabelled, len(dataset.images)
    if dataset.multi_label:  # The audit compares classes, and sets of tags are none.
        rows = replace(rows, labels=np.full(len(rows), -1))
    classes = [] if dataset.multi_label else dataset.classes
    from_val = set(dataset.moved_to_train)
    as_given = np.where([name in from_val for name in dataset.images.names], "val", dataset.split)
    data = Audited(rows, np.append(as_given, ["train"] * (len(rows) - count)), classes, columns=dataset.columns)
    if extractor:
        unrelated = unrelated_pictures()
        features = extractor.of(seen := rows.take(rows.distinct()[0]) + unrelated)[:, 0]
        extractor.remember(seen.cache_keys, features)
        data = replace(data, features=features[: -len(unrelated)], unrelated=features[-len(unrelated) :])
    audit = from_main(lambda: audit_images(data, searches or Searches()))
    images = replace(dataset.images, groups=joined_groups(dataset.images.groups, audit.groups[:count]))
    unlabelled = replace(dataset.unlabelled, groups=joined_groups(dataset.unlabelled.groups, audit.groups[count:]))
    moved = (dataset.split == "val") & np.isin(images.groups, images.groups[dataset.split == "train"])
    split = np.where(moved, "train", dataset.split)
    return replace(dataset, images=images, unlabelled=unlabelled, split=split), audit


def audit_for_training(
    dataset: Dataset, extractor: FeatureExtractor | None, earlier: Store | None
) -> tuple[Dataset, Audit, Searches]:
    searches = Searches(extractor.fingerprint if extractor else "", earlier.searches if earlier else None)
    audited, audit = audit_dataset(dataset, extractor, searches)
    if moved := list(dict.fromkeys(audited.images.take(audited.split != dataset.split).names)):
        count = counted(len(moved), "image")
        note(f"Moved {count} from val to train, which shows the same things: {some_of(moved, 3)}.")
    return audited, audit, searches


def with_weak_slices(notes: AuditNotes, data: TrainingSet, folds: Array, predicted: Array) -> AuditNotes:
    """The arrays have an entry for each of `data.images`."""
    if not (held_out := folds != LEARNT).any():
        return notes
    images, dataset = data.images.take(held_out), data.dataset
    traits = Traits.of(images, dataset.columns, quality=True)
    slices = list(find_weak_slices(traits, images.labels, images.groups, predicted[held_out] != images.labels))
    return notes._replace(remarks=[*notes.remarks, *on_slices(slices, dataset.classes)])


def groups_with_copies(images: LabelledImages, features: Array) -> Array:
    """The images' groups, joined where they hold copies or other shots of each other."""

    def find() -> Array:
        first, image_of_row = images.distinct()
        keys = (searches := Searches()).keys_of(distinct := images.take(first))
        graph = neighbour_graph(rows_of(features, first), constants.NEIGHBOURS)
        relatives = find_relatives(graph, Pictures.of(distinct), np.zeros(len(first), bool), keys, searches)
        return joined_groups(images.groups, relatives.groups[image_of_row])

    return from_main(find) if len(images) else images.groups
