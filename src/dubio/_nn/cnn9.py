"""The 9-layer CNN of Han et al. (2018), on which the paper's results were measured."""

from itertools import pairwise

from torch import nn

PAPER_WIDTH = 128


def cnn9(width: int = PAPER_WIDTH) -> nn.Sequential:
    """Images [batch, 3, size, size] to features [batch, width]. The size must be at least 28."""
    return nn.Sequential(
        *_convolutions([3, width, width, width], padding=1),
        nn.MaxPool2d(2),
        nn.Dropout2d(0.25),
        *_convolutions([width, 2 * width, 2 * width, 2 * width], padding=1),
        nn.MaxPool2d(2),
        nn.Dropout2d(0.25),
        *_convolutions([2 * width, 4 * width, 2 * width, width], padding=0),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def _convolutions(channels: list[int], padding: int) -> list[nn.Module]:
    return [
        layer
        for before, after in pairwise(channels)
        for layer in (
            nn.Conv2d(before, after, 3, padding=padding),
            nn.BatchNorm2d(after),
            nn.LeakyReLU(0.01, inplace=True),
        )
    ]
