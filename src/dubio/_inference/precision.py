"""Choosing what runs a backbone, and in which precision. Nothing is built until a feature is missing."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from dubio._arrays import TINY, Array, lengths
from dubio._cache import cached_bytes
from dubio._console import note
from dubio._data.dataset import LabelledImages
from dubio._errors import DubioError
from dubio._inference.features import FeatureExtractor, Network
from dubio._inference.hardware import is_cpu
from dubio._inference.onnx_network import Float32Network, Int8Network
from dubio._models.dinov2 import GRAPH_VERSION
from dubio._models.stored import StoredBackbone
from dubio._processes import agreed, from_main
from dubio._settings import INT8_DEVICE, TrainSettings
from dubio._torch_extra import require_torch

# A smaller network takes about as long as decoding its images, so nothing is won by fewer bits.
_FEWEST_WEIGHTS = 2_000_000
_COMPARED = 16
# The features' error, as a share of how much the user's images differ. On clothing, 12% costs no accuracy, and 25%
# costs a point or two. Very similar images leave less room, so they get a higher precision.
_MOST_ERROR = 0.2
# Raise this with any change to DINOv2's graph in int8 alone, as it keys the cache.
_INT8_VERSION = 2


def network_on(backbone: StoredBackbone, device: str, mixed: bool | None = None) -> Network:
    """The backbone as the options ask for it. Its weights must be final."""
    on_cpu = is_cpu(device)
    if device == INT8_DEVICE:
        return in_int8(backbone)
    if on_cpu and backbone.is_dinov2 and not mixed:
        return Float32Network(backbone)
    require_torch("--mixed-precision" if backbone.is_dinov2 else "This run's backbone")
    from dubio._torch.devices import choose_runtime
    from dubio._torch.network import TorchNetwork

    return TorchNetwork(backbone, choose_runtime(device, mixed))


def fastest_network(backbone: StoredBackbone, settings: TrainSettings, images: LabelledImages) -> Network:
    """With `--device auto` on a CPU: the first fast path whose features of some of these images are near float32's."""
    exact = network_on(backbone, settings.device, settings.mixed_precision)
    left_open = settings.device == "auto" and settings.mixed_precision is None and is_cpu(settings.device)
    if not left_open or sum(math.prod(each.shape) for each in backbone.weights.values()) < _FEWEST_WEIGHTS:
        return exact
    # The sample follows the content, so that training again finds it in the cache.
    sample = images.take(np.unique(images.pixel_digests, return_index=True)[1][:_COMPARED])
    true, chosen, too_coarse = None, exact, []
    for network in _fast_paths(backbone):
        true = FeatureExtractor(exact, cached=True).of(sample)[:, 0] if true is None else true
        if agreed(relative_error(FeatureExtractor(network, cached=True).of(sample)[:, 0], true)) <= _MOST_ERROR:
            chosen = network
            break
        too_coarse.append(network.precision)
    if too_coarse:
        verb = "is" if len(too_coarse) == 1 else "are"
        note(f"Using {chosen.precision}, because {' and '.join(too_coarse)} {verb} too coarse for these images.")
    return chosen


def relative_error(found: Array, true: Array) -> float:
    """Medians keep one odd image from hiding how alike the others are."""
    return float(np.median(lengths(found - true)) / (np.median(lengths(true - np.median(true, 0))) + TINY))


def in_int8(backbone: StoredBackbone) -> Int8Network:
    """A run keeps the graph that it was fitted on. Any other is converted once, and then cached."""

    def convert() -> bytes:
        from dubio._inference.onnx_graphs import backbone_graph  # It is slow to import.

        note("Converting the network to int8, once.")
        return backbone_graph(backbone, int8=True).SerializeToString()

    def cached() -> bytes:
        # Other networks go through ONNX Runtime's quantiser, so their graphs depend on its version.
        converter = f"{GRAPH_VERSION}.{_INT8_VERSION}" if backbone.is_dinov2 else Int8Network.runtime
        key = hashlib.sha256(f"{backbone.fingerprint}/{converter}".encode()).hexdigest()
        return cached_bytes(f"int8-one-{key[:32]}.bin", convert)

    return Int8Network(backbone.int8_graph or from_main(cached), backbone.architecture.image_size)


def _fast_paths(backbone: StoredBackbone) -> Iterator[Network]:
    """int8 comes first, as every CPU has it, and answering then needs no torch. It leaves convolutions as they are."""
    if not backbone.is_convolutional():
        with suppress(DubioError):  # Not every network can be converted.
            network = in_int8(backbone)
            if not backbone.is_dinov2:
                network.check()
            yield network
    if not backbone.is_dinov2:  # An exported file could not keep a certificate in bfloat16.
        from dubio._torch.devices import has_bfloat16_instructions

        if agreed(has_bfloat16_instructions()):
            yield network_on(backbone, "cpu", mixed=True)
