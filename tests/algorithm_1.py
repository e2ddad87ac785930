"""The paper's Algorithm 1 as it is written: new crops and forward passes for every image, particle and round."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from dubio._torch.training.random_boxes import published_boxes
from dubio._tta.crops import crop
from dubio._tta.swarm import minimise

Network = Callable[[Tensor], tuple[Tensor, Tensor]]  # from images to logits and log-variances
_SMALLEST_SCALE = 0.1


@torch.no_grad()
def hard_votes(network: Network, images: Tensor, views: int, scale: float, threshold: float) -> Tensor:
    """[2, images]: the answers by confidence and by certainty. Where no view passes the threshold, all count."""
    outputs = [network(crop(images, published_boxes(len(images), scale, flip=False))) for _ in range(views)]
    logits, log_variance = map(torch.stack, zip(*outputs, strict=True))
    confidence, choice = logits.softmax(2).max(2)
    passed = torch.stack([confidence, torch.sigmoid(-log_variance)]) > threshold
    passed |= ~passed.any(1, keepdim=True)
    return (passed[..., None] * one_hot(choice, logits.shape[2])).sum(1).argmax(2)


def tuned_vote(network: Network, images: Tensor, labels: Tensor, views: int, seed: int) -> Callable[..., Tensor]:
    """Ten particles and ten rounds. The result takes images and a number of views, and gives answers."""
    better_rule = {}

    def setting(point: np.ndarray) -> tuple[float, float]:
        return float(_SMALLEST_SCALE + (0.99 - _SMALLEST_SCALE) * point[0]), float(point[1])

    def cost(point: np.ndarray) -> float:
        accuracies = (hard_votes(network, images, views, *setting(point)) == labels).double().mean(1)
        better_rule[setting(point)] = accuracies.argmax()
        return 1 - accuracies.max().item()

    torch.manual_seed(seed)
    best = setting(minimise(cost, 2, seed=seed))
    return lambda new, count: hard_votes(network, new, count, *best)[better_rule[best]]
