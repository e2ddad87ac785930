"""Every kind of issue, from one neighbour graph and the measurements that were taken while the images were checked."""

from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array
from dubio._audit import constants
from dubio._audit.copies import list_relatives
from dubio._audit.graph import neighbour_graph
from dubio._audit.issues import COPIES, ImageIssue, clearest_first
from dubio._audit.outliers import find_outliers, typical_class_size
from dubio._audit.pictures import Pictures
from dubio._audit.quality import find_spoilt
from dubio._audit.relatives import Relatives, find_relatives
from dubio._data.dataset import LabelledImages

_FEW_COPIES = 0.1  # of the images


@dataclass(frozen=True)
class Audit:
    issues: list[ImageIssue]
    groups: Array  # for each row; equal for the images that show one thing


def audit_images(rows: LabelledImages, split: Array, features: Array | None) -> Audit:
    """`features` are of the distinct images. Without them, outlines propose the copies, and nothing is an outlier."""
    first, image_of_row = rows.distinct()
    images, labels = rows.take(first), rows.labels[first]
    pictures, scores = Pictures.of(images), find_spoilt(images.stats, labels)
    graph = neighbour_graph(pictures.thumbnails.outlines()[1] if features is None else features, constants.NEIGHBOURS)
    relatives = find_relatives(graph, pictures, scores["blank"] > 0)

    if features is not None:
        # Bursts would fill each other's lists of neighbours, so then one image stands for each set.
        _, one_of_each, set_of_image = np.unique(relatives.groups, return_index=True, return_inverse=True)
        if len(one_of_each) < (1 - _FEW_COPIES) * len(labels):
            graph, own = neighbour_graph(features[one_of_each], constants.NEIGHBOURS), labels[one_of_each]
            scores["outlier"] = find_outliers(graph, own, typical_class_size(own))[set_of_image]
        else:
            scores["outlier"] = find_outliers(graph, labels, typical_class_size(labels))

    faults: dict[str, ImageIssue] = {}
    for kind, of_images in scores.items():  # A blank image is dark and blurry too, and only the first is named.
        for row in np.flatnonzero(of_images[image_of_row]).tolist():
            faults.setdefault(rows.names[row], ImageIssue(rows.names[row], kind, float(of_images[image_of_row[row]])))
    of_rows = Relatives(*(each[image_of_row] for each in relatives))
    copies = [each for each in list_relatives(rows, split, of_rows) if each.issue in COPIES]
    return Audit(clearest_first([*copies, *faults.values()]), of_rows.groups)
