"""Which tags are missing or extra, and how many are."""

from dataclasses import replace

import numpy as np

from dubio._arrays import TINY, Array
from dubio._noise.issues import LabelIssues, flag_threshold
from dubio._noise.labels import UNCHECKED
from dubio._noise.spot_checks import Interval, accuracy, random_sample, wrong_share
from dubio._noise.tag_labels import TagLabels

_MOST_ASKED = 2_000  # of the doubtful cells, and of the spot checks to come. A refit lists the next ones.
_NEGLIGIBLE = 1e-3


def tag_scores(posterior: Array, labels: TagLabels) -> Array:
    """[images, tags]: the chance that each cell is wrong. A tag is given if at least half of the votes name it."""
    given = labels.shares >= 0.5
    # The model learns a tag from its other images, and each of those is about as likely as not to show it enough.
    learnt = 1 - 0.5 ** (given.sum(0) - 1).clip(0, 60).astype(np.float32)
    return np.where(given, (1 - posterior) * learnt, posterior)


def find_tag_issues(posterior: Array, labels: TagLabels, images: Array) -> tuple[Array, Array, LabelIssues]:
    """The cells that are worth listing for these `images`: their positions among those, their tags and their issues.

    Those are the given, flagged and checked cells, those that a review may ask about, and one at least of each image.
    """
    scores = tag_scores(posterior, labels)
    flagged = scores >= flag_threshold(np.append(scores[scores > _NEGLIGIBLE], 0))
    doubt, settled = np.minimum(scores, 1 - scores), labels.settled != UNCHECKED
    listed = (labels.shares > 0) | flagged | settled
    listed[np.arange(len(labels)), doubt.argmax(1)] = True
    listed.flat[np.argpartition(-doubt.ravel(), min(_MOST_ASKED, doubt.size - 1))[:_MOST_ASKED]] = True
    listed[*(each[: _MOST_ASKED + np.count_nonzero(labels.shown)] for each in labels.random_cells)] = True
    rows, tags = np.nonzero(listed[images])
    given, cells = labels.shares[images[rows], tags] >= 0.5, (images[rows], tags)
    answers = given.astype(np.int64), (given ^ flagged[cells]).astype(np.int64)
    return rows, tags, LabelIssues(*answers, scores[cells], flagged[cells], doubt[cells])


def tag_figures(
    answers: Array, posterior: Array, before_checks: Array, labels: TagLabels
) -> tuple[Interval, Interval, int]:
    """The share of cells that are wrong, the share of right `answers`, and the size of their random sample.

    Several people's votes count as the one that they agree on.
    """
    cells, scores = labels.random_cells, tag_scores(posterior, labels)
    own, given = labels.cells(*cells), labels.as_given().shares[cells] >= 0.5
    each = np.arange(len(given))
    own = replace(own, image=each, label=given.astype(np.int64), annotator=0 * each)
    expectations = np.column_stack([1 - before_checks[cells], before_checks[cells]])
    wrong = wrong_share(scores[cells], expectations, own)
    estimate = np.clip(scores.mean(dtype=float), wrong.low or 0, 1 if wrong.high is None else wrong.high)
    right = float(np.where(answers, posterior, 1 - posterior).mean(dtype=float))
    right_share = accuracy(right, answers[cells].astype(np.int64), expectations, own, np.ones(2))
    return replace(wrong, estimate=float(estimate)), right_share, len(random_sample(own))


def missing_and_extra(posterior: Array, labels: TagLabels) -> tuple[float, float]:
    """The share of the tags that are there which is not given, and the share of the given ones which is not there."""
    scores, given = tag_scores(posterior, labels), labels.shares >= 0.5
    missing, extra = scores[~given].sum(dtype=float), scores[given].sum(dtype=float)
    return float(missing / (missing + given.sum() - extra + TINY)), float(extra / (given.sum() + TINY))


def tagger_accuracy(posterior: Array, labels: TagLabels) -> tuple[Array, Array]:
    """Each annotator's number of images, and the expected F1 of their tags. Two average images are added to each."""
    voters = labels.voters
    own, images = posterior[voters.image], np.bincount(voters.annotator, voters.weight)
    right, both = (
        np.bincount(voters.annotator, voters.weight * each)
        for each in (2 * (own * labels.given).sum(1), own.sum(1) + labels.given.sum(1))
    )
    prior = 2 / (images.sum() + TINY)
    return images.round().astype(int), (right + prior * right.sum()) / (both + prior * both.sum() + TINY)
