"""Where the network runs, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from dubio._arrays import Array
from dubio._errors import DubioError
from dubio._processes import join, process_count

INT8 = "cpu-int8"
# Pixels in an inference batch. On a CPU a small batch stays in the cache, and is faster for it.
_BATCH_PIXELS = {"cpu": 4 * 224**2, "mps": 32 * 224**2, "cuda": 128 * 224**2}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32
    int8: bool = False  # where the backbone only gives features; training stays in `dtype`

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Leaves the caller's generators for the CPU and this GPU as they were."""
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield

    def batch_size(self, image_size: int) -> int:
        return max(1, min(1024, _BATCH_PIXELS[self.device.type] // image_size**2))

    def images(self, pixels: list[Array]) -> Tensor:
        """Arrays [size, size, 3] of uint8 to a batch [batch, 3, size, size] in 0 to 1 on the device."""
        return torch.from_numpy(np.stack(pixels)).to(self.device).permute(0, 3, 1, 2) / 255


def choose_runtime(device: str = "auto", mixed_precision: bool | None = None) -> Runtime:
    if device == INT8:
        require_onnx(f"--device {INT8}")
        return replace(choose_runtime("cpu", mixed_precision=False), int8=True)
    available = _available_devices()
    if device != "auto" and device not in available:
        raise DubioError(
            f"There is no device '{device}' here. Pass --device one of: auto, {', '.join(available)}, {INT8}."
        )
    chosen = torch.device(available[0] if device == "auto" else device)
    if process_count() > 1:
        own = join(cpu=chosen.type == "cpu")
        chosen = own if own.type == chosen.type else chosen
    if not (chosen.type == "cuda" if mixed_precision is None else mixed_precision):
        return Runtime(chosen)
    has_bfloat16 = chosen.type == "cpu" or (chosen.type == "cuda" and torch.cuda.get_device_capability(chosen)[0] >= 8)
    return Runtime(chosen, torch.bfloat16 if has_bfloat16 else torch.float16)


def require_onnx(wanted: str) -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise DubioError(f"{wanted} needs ONNX's libraries. Install them with: pip install onnx onnxscript onnxruntime")


def _available_devices() -> list[str]:
    """Fastest first. Several processes each take a GPU of their own, and cannot share Apple's."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    chosen_by_hand = [*gpus, *(["mps"] if torch.backends.mps.is_available() else [])]
    return [*(["cuda"] if gpus else []), *(chosen_by_hand if process_count() == 1 else []), "cpu"]
