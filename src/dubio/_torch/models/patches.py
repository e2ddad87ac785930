"""Features that need neither labels nor a download: responses to whitened random patches (Coates et al., 2011)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dubio._models.architecture import Architecture
from dubio._torch.models.backbones import Backbone

SIDE = 32
_PATCH, _FILTERS, _GRID = 6, 192, 3
_MOST_PATCHES = 50_000
_IMAGES_AT_ONCE = 4  # on a CPU, whose cache then holds their responses
_WHITENING_FLOOR = 0.01  # of the mean variance, so that directions with little signal are not blown up


def patch_backbone(images: Tensor) -> Backbone:
    """Draw the filters from some images [batch, 3, SIDE, SIDE] in 0 to 1."""
    patches = functional.unfold(images, _PATCH, stride=2).transpose(1, 2).flatten(0, 1)
    patches = patches[torch.randperm(len(patches))[:_MOST_PATCHES]]
    centred = patches - patches.mean(0)
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(patches))
    whitening = axes * (variances.clamp(min=0) + _WHITENING_FLOOR * variances.mean() + 1e-8).rsqrt()
    filters = functional.normalize(centred[:_FILTERS] @ whitening, dim=1) @ whitening.T
    network = _Responses(filters.view(-1, 3, _PATCH, _PATCH), -filters @ patches.mean(0))
    return Backbone(Architecture("dubio", {}, SIDE, [0.0] * 3, [1.0] * 3), network)


class _Responses(nn.Module):
    def __init__(self, filters: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.filters, self.bias = nn.Parameter(filters, False), nn.Parameter(bias, False)

    def forward(self, images: Tensor) -> Tensor:
        parts = images.split(_IMAGES_AT_ONCE) if images.is_cpu else [images]
        return torch.cat([self._pooled(part) for part in parts])

    def _pooled(self, images: Tensor) -> Tensor:
        responses = functional.conv2d(images, self.filters, self.bias)
        strong = (each.relu_() for each in (responses - 1, -1 - responses))
        pooled = [functional.avg_pool2d(each, responses.shape[2] // _GRID) for each in strong]
        return torch.cat(pooled, 1).sqrt().flatten(1)
