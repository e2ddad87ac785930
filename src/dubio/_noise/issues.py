"""Label issues: the chance that each label is wrong, and what to put in its place."""

from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array
from dubio._large import by_rows, cells_of, joined, likeliest_in, parts_of
from dubio._noise.constants import LOWEST_FLAGGED, SURE
from dubio._noise.labels import UNCHECKED, Labels


@dataclass(frozen=True)
class LabelIssues:
    """A row for each label."""

    given: Array
    suggested: Array  # the consensus of an image's labels and of the model, if any of its labels is flagged
    score: Array  # the chance that the label is wrong
    flagged: Array
    doubt: Array  # the chance that the image's likeliest class is not its true one

    @property
    def sure(self) -> Array:
        """True for the mistakes whose suggestion is safe enough to accept without a look."""
        return self.flagged & (self.doubt <= 1 - SURE)

    def worst_first(self) -> Array:
        return np.argsort(-self.score, kind="stable")


def find_label_issues(posterior: Array, labels: Labels, image: Array, given: Array) -> LabelIssues:
    """Judge the label `given` to each `image`, by the `posterior` [images, classes] of its true class."""
    score, counts = (1 - cells_of(posterior, image, given)).clip(0, 1), labels.counts(posterior.shape[1])
    # The model learns a class from its other images, and each of those is about as likely as not to show it enough.
    unlearnt = 0.5 ** ((counts > 0).sum(0)[given] - 1).clip(0) * (labels.checked[image] == UNCHECKED)
    score += unlearnt * (np.average(score, weights=1 - unlearnt + 1e-9) - score)
    # Where votes disagree and one is for the likeliest class, that one is the best label that there is to suggest.
    for_likeliest = given == likeliest_in(posterior)[image]
    disputed = np.bincount(image, ~for_likeliest, len(posterior))[image] > 0
    flagged = (score >= flag_threshold(score)) & ~(disputed & for_likeliest)

    def suggested(part: slice) -> Array:
        """An image keeps one of its own labels unless all are flagged, and then gets the likeliest other class."""
        inside, chances = (part.start <= image) & (image < part.stop), posterior[part]
        kept, refused = ((image[rows] - part.start, given[rows]) for rows in (inside & ~flagged, inside & flagged))
        choices = np.where(np.isin(np.arange(len(chances)), kept[0])[:, None], -1.0, chances)
        choices[refused] = -1
        choices[kept] = chances[kept]
        return choices.argmax(1)

    doubt = np.maximum(1 - by_rows(lambda rows: rows.max(1), posterior)[image], np.minimum(score, 1 - score)).clip(0)
    return LabelIssues(given, joined(map(suggested, parts_of(posterior)))[image], score, flagged, doubt)


def vote_scores(posterior: Array, labels: Labels) -> Array:
    """[votes]: the chance that each is wrong, or that the class which has replaced it is."""
    settled = labels.settled[labels.image]
    return (1 - cells_of(posterior, labels.image, np.where(settled == UNCHECKED, labels.label, settled))).clip(0, 1)


def flag_threshold(scores: Array) -> float:
    """The score from which flags have the highest expected F1 (Lipton et al., 2014)."""
    falling = np.sort(scores)[::-1]
    expected_f1 = 2 * falling.cumsum() / (np.arange(1, len(scores) + 1) + falling.sum())
    return max(LOWEST_FLAGGED, float(expected_f1.max() / 2))


def annotator_accuracy(posterior: Array, labels: Labels) -> tuple[Array, Array]:
    """Each annotator's number of images, and the expected share of their labels that is right.

    Two labels of average accuracy are added to each, so that nobody is judged on one or two alone.
    """
    images = np.bincount(labels.annotator, labels.weight)
    right = np.bincount(labels.annotator, labels.weight * cells_of(posterior, labels.image, labels.label))
    return images.round().astype(int), (right + 2 * right.sum() / images.sum()) / (images + 2)


def commonest_pairs(pairs: Array, most: int) -> list[tuple[int, int, int]]:
    """From classes [images, 2]: each pair with its number of images."""
    found, counts = np.unique(pairs, axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:most]
    return [(int(found[index, 0]), int(found[index, 1]), int(counts[index])) for index in commonest]
