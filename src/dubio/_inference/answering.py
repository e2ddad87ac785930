"""The network that answers for a saved run. Torch is imported only if it is the one to run it."""

from dubio._inference.features import Network
from dubio._inference.int8_network import Int8Network
from dubio._models.stored import StoredBackbone
from dubio._settings import INT8_DEVICE


def answering_network(backbone: StoredBackbone, device: str, precision: str | None, mixed: bool | None) -> Network:
    """`auto` keeps the `precision` that the run was calibrated in. Any other device follows the `mixed` setting."""
    kept = precision if device == "auto" else None
    if kept == Int8Network.precision or device == INT8_DEVICE:
        if backbone.int8_graph is None:
            from dubio._inference.precision import in_int8

            return in_int8(backbone.module())
        return Int8Network(backbone.int8_graph, backbone.architecture.image_size)

    from dubio._inference.devices import choose_runtime, has_bfloat16_instructions
    from dubio._inference.torch_network import TorchNetwork

    runtime = choose_runtime(device, mixed)
    if kept and mixed is None:
        # Where 16 bits would be slow or untried, float32 is the nearest to them.
        quick = runtime.device.type == "cuda" or (runtime.device.type == "cpu" and has_bfloat16_instructions())
        runtime = choose_runtime(device, quick and kept != "float32")
    return TorchNetwork(backbone.module(), runtime)
