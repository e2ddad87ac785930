"""The network that answers for a saved run. Torch is imported only if it is the one to run it."""

from dubio._inference.features import Network
from dubio._inference.hardware import is_cpu
from dubio._inference.onnx_network import Int8Network
from dubio._inference.precision import in_int8, network_on
from dubio._models.stored import StoredBackbone
from dubio._settings import INT8_DEVICE
from dubio._torch_extra import has_torch, require_torch


def answering_network(backbone: StoredBackbone, device: str, precision: str | None, mixed: bool | None) -> Network:
    """`auto` keeps the `precision` that the run was calibrated in. Any other device follows the `mixed` setting."""
    kept = precision if device == "auto" else None
    if kept == Int8Network.precision or device == INT8_DEVICE:
        return in_int8(backbone)
    if is_cpu(device) and backbone.is_dinov2 and not (mixed and has_torch()):
        return network_on(backbone, device, mixed=False)

    require_torch("This run's backbone")
    from dubio._torch.devices import choose_runtime, has_bfloat16_instructions

    backbone.module()  # Weights that do not fit their description are refused at once.
    if kept and mixed is None:
        # Where 16 bits would be slow or untried, float32 is the nearest to them.
        kind = choose_runtime(device).device.type
        mixed = kept != "float32" and (kind == "cuda" or (kind == "cpu" and has_bfloat16_instructions()))
    return network_on(backbone, device, mixed)
