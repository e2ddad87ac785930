"""Grad-CAM (Selvaraju et al., 2017) for any backbone. DINOv2 on a CPU needs no torch for it."""

from collections.abc import Callable

import numpy as np

from dubio._arrays import Array
from dubio._inference.hardware import is_cpu
from dubio._inference.onnx_network import session_of, thread_count
from dubio._models.dinov2 import Config
from dubio._models.stored import StoredBackbone
from dubio._torch_extra import require_torch

# From features [batch, width] to a score's gradient at them.
Gradient = Callable[[Array], Array]
# From an image and any tiles of it [batch, 3, size, size] to their maps [batch, rows, columns] and their features.
HeatMapper = Callable[[Array, Gradient], tuple[Array, Array]]


def heat_mapper(backbone: StoredBackbone, device: str) -> HeatMapper:
    """It computes in float32, whatever the run's precision."""
    if is_cpu(device) and backbone.is_dinov2:
        return _of_dinov2(backbone)
    require_torch("A heat map of this run's backbone")
    from dubio._torch.heat import torch_heat_mapper

    return torch_heat_mapper(backbone, device)


def _of_dinov2(backbone: StoredBackbone) -> HeatMapper:
    """The features are pooled straight from the last tokens, so the gradient passes through no layer of the network."""
    from dubio._inference.dinov2_graph import dinov2_graph  # onnx is slow to import.

    architecture = backbone.architecture
    graph = dinov2_graph(architecture, backbone.dinov2_weights(), "float32", with_patches=True)
    session = session_of(graph.SerializeToString(), thread_count())
    grid = Config.of(architecture.config).grid(architecture.image_size)

    def maps(images: Array, gradient: Gradient) -> tuple[Array, Array]:
        features, patches = session.run(None, {"views": images})
        of_class_token, of_mean_patch = np.split(gradient(features), 2, axis=1)
        heat = (patches - patches.mean((0, 1))) @ (of_class_token + of_mean_patch)[..., None]
        return heat.reshape(-1, *grid), features

    return maps
