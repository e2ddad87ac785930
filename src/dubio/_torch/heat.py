"""Which parts of an image raise a score: Grad-CAM (Selvaraju et al., 2017).

The layer is found as the network runs, so any backbone will do. It is the last with a grid of patches or pixels that
the score depends on. Where patch tokens are pooled, the gradient passes through the head alone, and a class token's
gradient counts too: each patch is scored as if it were the whole image.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from dubio._arrays import Array
from dubio._inference.heat_maps import Gradient, HeatMapper
from dubio._models.stored import StoredBackbone
from dubio._torch.devices import choose_runtime, explained_gpu_errors
from dubio._torch.models.backbones import Backbone


def torch_heat_mapper(backbone: StoredBackbone, device: str) -> HeatMapper:
    place = choose_runtime(device).device

    def maps(images: Array, gradient: Gradient) -> tuple[Array, Array]:
        def score(features: Tensor) -> Tensor:
            return features * torch.from_numpy(gradient(features.detach().cpu().numpy())).to(place)

        with explained_gpu_errors():
            heat, features = heat_maps(backbone.module().to(place), torch.from_numpy(images).to(place), score)
        return heat.cpu().numpy(), features.cpu().numpy()

    return maps


def heat_maps(backbone: Backbone, images: Tensor, score: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The maps [batch, side, side] and the features of images [batch, 3, size, size]. `score` takes the features.

    The batch is one image and any tiles of it. A map is 0 at a patch that is like their mean patch.
    """
    members = list(cast(Iterable[nn.Module], backbone.network)) if backbone.architecture.copies > 1 else [backbone]
    outputs: list[list[object]] = [[] for _ in members]
    hooks = [
        module.register_forward_hook(partial(_record, seen))
        for member, seen in zip(members, outputs, strict=True)
        for module in member.modules()
    ]
    try:
        with torch.enable_grad():
            total = score(features := backbone.eval()(images.clone().requires_grad_())).sum()
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack([_of_last_grid(seen, total, len(images)) for seen in outputs]).sum(0), features.detach()


def _record(seen: list[object], _module: nn.Module, _inputs: object, output: object) -> None:
    seen.append(output)


def _of_last_grid(outputs: list[object], total: Tensor, batch: int) -> Tensor:
    tensors = [each for each in outputs if isinstance(each, Tensor) and each.requires_grad and each.ndim in (3, 4)]
    lengths = {each.shape[1] for each in tensors if each.ndim == 3}
    for output in reversed(tensors):
        of_attention_heads = output.ndim == 4 and output.shape[2] in lengths
        if len(output) == batch and not of_attention_heads:
            (gradient,) = torch.autograd.grad(total, output, retain_graph=True, allow_unused=True)
            if gradient is None:
                continue
            values, gradient = _tokens(output.detach()), _tokens(gradient)
            side = math.isqrt(values.shape[1])  # Any class and register tokens come first.
            if side > 1 and gradient[:, -(side**2) :].any():
                patches = values[:, -(side**2) :]
                heat = ((patches - patches.mean((0, 1))) * gradient.sum(1, keepdim=True)).sum(2)
                return heat.unflatten(1, (side, side))
    return total.new_zeros(batch, 1, 1)


def _tokens(values: Tensor) -> Tensor:
    """[batch, positions, channels], also from a map that has its channels first or last."""
    if values.ndim == 3:
        return values
    return values.flatten(2).mT if values.shape[2] == values.shape[3] else values.flatten(1, 2)
