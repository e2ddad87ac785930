"""Views drawn one at a time while an answer is in doubt, in batches that stay full."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from dubio._arrays import Array, log_softmax
from dubio._out_of_fold import NO_FOLD
from dubio._tta.views import ViewPlan


@dataclass(eq=False)
class PendingImage:
    """An image and its views so far. One that arrives with its whole view is known to need more."""

    pixels: Array | None  # None if it is unreadable, and once it is answered
    digest: str = ""  # only for the cache
    fold: int = NO_FOLD
    views: list[Array] = field(default_factory=list)  # for each, the logits and the log-variance
    features: Array | None = None  # of the whole image
    pooled: Array | float = -np.inf
    queued: int = 0


# From images and a view of each: the features [batch, width], and the logits with the log-variance.
Network = Callable[[list[PendingImage], list[int]], tuple[Array, Array]]


def draw_views(
    pending: Iterable[PendingImage], plan: ViewPlan, network: Network, batch_size: int
) -> Iterator[PendingImage]:
    """Yield the images in order, each with all its views. An answered image's place in the batch goes to a new one."""
    incoming, waiting, queue = iter(pending), deque[PendingImage](), deque[tuple[PendingImage, int]]()

    def enqueue(image: PendingImage) -> None:
        drawn = len(image.views)
        views = range(drawn, 1 + (plan.crops.count if plan.margin is None else drawn))
        queue.extend((image, view) for view in views)
        image.queued = len(views)

    while True:
        while len(queue) < batch_size and (image := next(incoming, None)):
            waiting.append(image)
            if image.views:
                image.pooled = log_softmax(image.views[0][:-1].astype(np.float64))
            if image.pixels is not None:
                enqueue(image)
        if not waiting:
            return
        batch = [queue.popleft() for _ in range(min(len(queue), batch_size))]
        for image in _draw(batch, plan, network) if batch else ():
            enqueue(image)
        while waiting and not waiting[0].queued:
            yield waiting.popleft()


def _draw(batch: list[tuple[PendingImage, int]], plan: ViewPlan, network: Network) -> Iterator[PendingImage]:
    """Yield the images that need another view."""
    pending, views = [image for image, _ in batch], [view for _, view in batch]
    features, rows = network(pending, views)
    for position, own in enumerate(log_softmax(rows[:, :-1].astype(np.float64), axis=1)):
        image = pending[position]
        image.views.append(rows[position])
        image.pooled, image.queued = np.logaddexp(image.pooled, own), image.queued - 1
        if views[position] == 0:
            image.features = features[position]
    if idle := [image for image in dict.fromkeys(pending) if not image.queued]:
        pooled, counts = np.array([each.pooled for each in idle]), np.array([len(each.views) for each in idle])
        for image, doubtful in zip(idle, plan.wants_more(pooled, counts), strict=True):
            if doubtful:
                yield image
            else:
                image.pixels = None
