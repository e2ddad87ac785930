"""A backbone that torch runs, on any device."""

from functools import cached_property

import numpy as np
import torch

from dubio._arrays import Array
from dubio._inference.features import Network, Prepare
from dubio._models.stored import StoredBackbone
from dubio._torch.devices import Runtime, explained_gpu_errors, is_out_of_memory
from dubio._torch.models.backbones import Backbone


class TorchNetwork(Network):
    def __init__(self, backbone: StoredBackbone, runtime: Runtime) -> None:
        self._backbone, self._runtime = backbone, runtime
        self.image_size, self.precision = backbone.architecture.image_size, runtime.precision
        self.batch_size = self._fitting = runtime.batch_size(self.image_size)

    def describe(self) -> str:
        return self._runtime.describe()

    def fingerprint(self) -> str:
        return self._backbone.fingerprint

    def __call__(self, pixels: Array, views: Array, prepare: Prepare) -> Array:
        """A batch that does not fit in the GPU's memory is halved, and so are all later ones."""
        with explained_gpu_errors():
            while True:
                parts = [slice(start, start + self._fitting) for start in range(0, len(pixels), self._fitting)]
                try:
                    return np.concatenate([self._features(pixels[part], views[part], prepare) for part in parts])
                except RuntimeError as error:
                    if not is_out_of_memory(error) or self._fitting == 1:
                        raise
                    self._fitting //= 2

    @cached_property
    def _module(self) -> Backbone:
        return self._backbone.module().to(self._runtime.device)

    @torch.no_grad()
    def _features(self, pixels: Array, views: Array, prepare: Prepare) -> Array:
        images = prepare(*(torch.from_numpy(each).to(self._runtime.device) for each in (pixels, views)))
        with self._runtime.autocast(), self._runtime.without_tf32():
            features = self._module.eval()(images)
        return features.float().cpu().numpy()
