"""Views drawn one at a time while an answer is in doubt, in batches that stay full."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_softmax

from dubio._engine.classifier import ALL_MEMBERS, Classifier
from dubio._engine.features import FeatureExtractor
from dubio._outputs import Array
from dubio._stats.answers import ViewPlan


@dataclass(eq=False)
class Subject:
    """An image, and what has been seen of it. One that comes with its whole view has been found doubtful."""

    pixels: Array | None  # None if it is unreadable, and once it is answered
    digest: str = ""  # only for the cache
    member: int = ALL_MEMBERS
    views: list[Array] = field(default_factory=list)  # for each, the logits and the log-variance
    features: Array | None = None  # of the whole image
    pooled: Array | float = -np.inf
    queued: int = 0


def look(
    subjects: Iterable[Subject], plan: ViewPlan, extractor: FeatureExtractor, classifier: Classifier
) -> Iterator[Subject]:
    """Yields them in order, each with all its views. An answered image's place in the batch goes to a new one."""
    incoming, waiting, queue = iter(subjects), deque[Subject](), deque[tuple[Subject, int]]()

    def enqueue(subject: Subject) -> None:
        drawn = len(subject.views)
        views = range(drawn, 1 + (plan.crops.count if plan.margin is None else drawn))
        queue.extend((subject, view) for view in views)
        subject.queued = len(views)

    while True:
        while len(queue) < extractor.batch_size and (subject := next(incoming, None)):
            waiting.append(subject)
            if subject.views:
                subject.pooled = log_softmax(subject.views[0][:-1].astype(np.float64))
            if subject.pixels is not None:
                enqueue(subject)
        if not waiting:
            return
        batch = [queue.popleft() for _ in range(min(len(queue), extractor.batch_size))]
        for subject in _draw(batch, plan, extractor, classifier) if batch else ():
            enqueue(subject)
        while waiting and not waiting[0].queued:
            yield waiting.popleft()


def _draw(
    batch: list[tuple[Subject, int]], plan: ViewPlan, extractor: FeatureExtractor, classifier: Classifier
) -> Iterator[Subject]:
    """Yields those that need another view."""
    subjects, views = [subject for subject, _ in batch], [view for _, view in batch]
    pixels = [subject.pixels for subject in subjects if subject.pixels is not None]
    features = extractor.of_views(pixels, views, plan.crops, [subject.digest for subject in subjects])
    rows = classifier.outputs(features[:, None], np.array([subject.member for subject in subjects])).rows()[:, 0]
    for position, own in enumerate(log_softmax(rows[:, :-1].astype(np.float64), axis=1)):
        subject = subjects[position]
        subject.views.append(rows[position])
        subject.pooled, subject.queued = np.logaddexp(subject.pooled, own), subject.queued - 1
        if views[position] == 0:
            subject.features = features[position]
    if idle := [subject for subject in dict.fromkeys(subjects) if not subject.queued]:
        pooled, counts = np.array([each.pooled for each in idle]), np.array([len(each.views) for each in idle])
        for subject, doubtful in zip(idle, plan.wants_more(pooled, counts), strict=True):
            if doubtful:
                yield subject
            else:
                subject.pixels = None
