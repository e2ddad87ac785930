"""Choosing the precision of a backbone's features when a run is trained."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from dubio._arrays import TINY, Array, lengths
from dubio._cache import cached_bytes
from dubio._console import note
from dubio._data.dataset import LabelledImages
from dubio._errors import DubioError
from dubio._inference.devices import Runtime, has_bfloat16_instructions
from dubio._inference.features import FeatureExtractor, Network
from dubio._inference.int8_network import Int8Network
from dubio._inference.torch_network import TorchNetwork
from dubio._models.backbones import Backbone
from dubio._processes import agreed, from_main
from dubio._settings import TrainSettings

# A smaller network takes about as long as decoding its images, so nothing is won by fewer bits.
_FEWEST_WEIGHTS = 2_000_000
_COMPARED = 16
# The features' error, as a share of how much the user's images differ. On clothing, 12% costs no accuracy, and 25%
# costs a point or two. Very similar images leave less room, so they get a higher precision.
_MOST_ERROR = 0.2


def network_on(backbone: Backbone, runtime: Runtime) -> Network:
    """The backbone as the options ask for it. Its weights must be final."""
    return in_int8(backbone) if runtime.int8 else TorchNetwork(backbone, runtime)


def fastest_network(backbone: Backbone, runtime: Runtime, settings: TrainSettings, images: LabelledImages) -> Network:
    """With `--device auto` on a CPU: the first fast path whose features of some of these images are near float32's."""
    exact = network_on(backbone, runtime)
    left_open = settings.device == "auto" and settings.mixed_precision is None and runtime.device.type == "cpu"
    if not left_open or sum(map(torch.numel, backbone.parameters())) < _FEWEST_WEIGHTS:
        return exact
    # The sample follows the content, so that training again finds it in the cache.
    sample = images.take(np.unique(images.pixel_digests, return_index=True)[1][:_COMPARED])
    for network in _fast_paths(backbone, runtime):
        true, found = (FeatureExtractor(each, cached=True).of(sample)[:, 0] for each in (exact, network))
        if (error := agreed(relative_error(found, true))) <= _MOST_ERROR:
            return network
        note(f"{network.precision} is not used: its features are off by {error:.0%} of how much these images differ.")
    return exact


def relative_error(found: Array, true: Array) -> float:
    """Medians keep one odd image from hiding how alike the others are."""
    return float(np.median(lengths(found - true)) / (np.median(lengths(true - np.median(true, 0))) + TINY))


def in_int8(backbone: Backbone) -> Int8Network:
    def convert() -> bytes:
        from dubio._inference.onnx_graphs import dynamic_graph  # It is slow to import.

        note("Converting the network to int8, once.")
        return dynamic_graph(backbone).SerializeToString()

    def cached() -> bytes:
        # The quantiser is part of ONNX Runtime, so the graph depends on its version.
        key = hashlib.sha256(f"{backbone.fingerprint()}/{Int8Network.runtime}".encode()).hexdigest()
        return cached_bytes(f"int8-one-{key[:32]}.bin", convert)

    graph = from_main(cached)
    return Int8Network(graph, backbone.architecture.image_size)


def _fast_paths(backbone: Backbone, runtime: Runtime) -> Iterator[Network]:
    """int8 comes first, as every CPU has it, and answering then needs no torch. It leaves convolutions as they are."""
    if not backbone.is_convolutional():
        with suppress(DubioError):  # Not every network can be converted.
            yield in_int8(backbone)
    if agreed(has_bfloat16_instructions()):
        yield TorchNetwork(backbone, replace(runtime, dtype=torch.bfloat16))
