"""Every finding, from the images' neighbours and from what was measured while the images were checked."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._audit import constants, remarks
from dubio._audit.copies import list_relatives
from dubio._audit.issues import AuditNotes, ImageIssue, clearest_first
from dubio._audit.outliers import outlier_scores
from dubio._audit.pictures import Pictures
from dubio._audit.quality import find_spoilt
from dubio._audit.relatives import Relatives, find_relatives
from dubio._audit.searches import Searches
from dubio._audit.shift import differing_traits, separability
from dubio._audit.shortcuts import find_shortcuts
from dubio._audit.traits import Traits, independent
from dubio._data.dataset import LabelledImages
from dubio._data.splits import joined_groups
from dubio._large import rows_of

_FEW_COPIES = 0.1  # of the images
_NEXT_JUNK = 100  # images


@dataclass(frozen=True)
class Audited:
    """A row for each label."""

    rows: LabelledImages
    split: Array
    classes: list[str]
    # These are of the distinct images. Without them, outlines propose the pairs, and nothing is an outlier.
    features: Array | None = None
    unrelated: Array | None = None  # the features of `unrelated_pictures`
    columns: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Audit:
    issues: list[ImageIssue]
    groups: Array  # for each row; equal for the images that show one thing
    notes: AuditNotes


def audit_images(data: Audited, searches: Searches) -> Audit:
    rows, features = data.rows, data.features
    first, image_of_row = rows.distinct()
    images = replace(rows.take(first), labels=commonest_labels(rows, image_of_row))
    pictures, scores = Pictures.of(images), find_spoilt(images.stats, images.labels)
    vectors = pictures.thumbnails.outlines()[1] if features is None else features
    graph = searches.graph("features", keys := searches.keys_of(images), vectors, constants.NEIGHBOURS)
    relatives = find_relatives(graph, pictures, scores["blank"] > 0, keys, searches)

    unusual = np.zeros(len(images))
    if features is not None and data.unrelated is not None:
        # Bursts would fill each other's lists of neighbours, so then one image stands for each group.
        _, chosen, place = np.unique(relatives.groups, return_index=True, return_inverse=True)
        if len(chosen) < (1 - _FEW_COPIES) * len(images):
            graph = searches.graph("groups", keys[chosen], features := rows_of(features, chosen), constants.NEIGHBOURS)
        else:
            chosen = place = np.arange(len(images))
        unusual = outlier_scores(graph, images.labels[chosen], features, data.unrelated)[place]
    scores["outlier"] = np.where(unusual > constants.OUTLIER, unusual, 0)

    junk: dict[str, ImageIssue] = {}
    for kind, of_images in scores.items():  # A blank image is dark and blurry too, and only the first is named.
        for row in np.flatnonzero(of_rows := of_images[image_of_row]).tolist():
            junk.setdefault(rows.names[row], ImageIssue(rows.names[row], kind, float(of_rows[row])))
    ranked = np.argsort(-unusual)[: min(np.count_nonzero(unusual), len(junk) + _NEXT_JUNK)].tolist()
    unlisted = [each for each in ranked if images.names[each] not in junk][:_NEXT_JUNK]
    next_junk = [ImageIssue(images.names[each], "outlier", float(unusual[each])) for each in unlisted]

    related = Relatives(*(each[image_of_row] for each in relatives))
    copies = list(list_relatives(rows, data.split, related))
    images = replace(images, groups=joined_groups(images.groups, relatives.groups))
    shortcuts, on_traits = _by_traits(data, images, data.split[first], image_of_row)
    notes = AuditNotes([*_on_files(data, copies, related.groups), *on_traits], next_junk)
    return Audit(clearest_first([*copies, *junk.values(), *shortcuts]), related.groups, notes)


def commonest_labels(rows: LabelledImages, owner: Array) -> Array:
    """The label with the most votes for each of the numbers in `owner`, which count up from 0."""
    votes = pd.Series(np.where(rows.labels < 0, 0, rows.vote_counts.clip(1))).groupby([owner, rows.labels]).sum()
    ranked = votes.sort_values(ascending=False, kind="stable").index.to_frame().to_numpy()
    return ranked[np.unique(ranked[:, 0], return_index=True)[1], 1]


def _on_files(data: Audited, copies: list[ImageIssue], groups: Array) -> list[str]:
    names, first, file_of_row = np.unique(np.array(data.rows.names, object), return_index=True, return_inverse=True)
    labels = np.array([*data.classes, ""], object)[commonest_labels(data.rows, file_of_row)]
    involved = list({name for each in copies for name in (each.path, each.related)})
    by_name = dict(zip(involved, labels[np.searchsorted(names, np.array(involved, object))], strict=True))
    return [*remarks.on_leaks(labels, data.split[first], groups[first]), *remarks.on_conflicts(copies, by_name)]


def _by_traits(
    data: Audited, images: LabelledImages, split: Array, image_of_row: Array
) -> tuple[list[ImageIssue], list[str]]:
    """The shortcuts' images, and the remarks on shortcuts and shift. `images` and `split` are of the distinct ones."""
    traits = Traits.of(images, data.columns)
    shortcuts = list(find_shortcuts(traits, np.where(split == "test", -1, images.labels), images.groups))
    issues: dict[str, ImageIssue] = {}
    for each in sorted(shortcuts, key=lambda each: each.outside - each.inside):
        for name in np.array(data.rows.names, object)[each.images[image_of_row]]:
            issues.setdefault(name, ImageIssue(name, "shortcut", max(0, each.inside - each.outside), each.trait))
    lines = list(remarks.on_shortcuts(shortcuts, data.classes))

    in_train, tested = split == "train", independent(images.groups, np.unique(split, return_inverse=True)[1])
    for name in ("val", "test"):
        if (in_split := split == name).any() and in_train.any():
            # A split that has no labels does not differ in its classes.
            known = [in_split & (images.labels >= 0), in_train & (images.labels >= 0)]
            differences = [
                *differing_traits(Traits.of_classes(images.labels, data.classes), known[0], known[1], tested),
                *differing_traits(traits, in_split, in_train, tested),
            ]
            sides = [np.flatnonzero(tested & each) for each in (in_split, in_train)]
            apart = None if data.features is None else separability(data.features, *sides)
            lines += remarks.on_shift(name, differences, apart)
    return list(issues.values()), lines
