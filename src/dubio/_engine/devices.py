"""Where the network runs, and in what precision."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dubio._errors import DubioError
from dubio._outputs import Array

# Pixels in an inference batch. On a CPU a small batch stays in the cache, and is faster for it.
_BATCH_PIXELS = {"cpu": 4 * 224**2, "mps": 32 * 224**2, "cuda": 128 * 224**2}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    def batch_size(self, image_size: int) -> int:
        return max(1, min(1024, _BATCH_PIXELS[self.device.type] // image_size**2))

    def images(self, pixels: list[Array]) -> Tensor:
        """Arrays [size, size, 3] of uint8 to a batch [batch, 3, size, size] in 0 to 1 on the device."""
        return torch.from_numpy(np.stack(pixels)).to(self.device).permute(0, 3, 1, 2) / 255


def choose_runtime(device: str = "auto", mixed_precision: bool | None = None) -> Runtime:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = [*(["cuda", *gpus] if gpus else []), *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if device != "auto" and device not in available:
        raise DubioError(f"There is no device '{device}' here. Pass --device one of: auto, {', '.join(available)}.")
    chosen = torch.device(available[0] if device == "auto" else device)
    if not (chosen.type == "cuda" if mixed_precision is None else mixed_precision):
        return Runtime(chosen)
    has_bfloat16 = chosen.type == "cpu" or (chosen.type == "cuda" and torch.cuda.get_device_capability(chosen)[0] >= 8)
    return Runtime(chosen, torch.bfloat16 if has_bfloat16 else torch.float16)
