"""Whether a device is the CPU. Torch takes seconds to import, so it is asked only where there may be a GPU."""

import os
import platform
import re
import sys
from contextlib import suppress
from ctypes.util import find_library
from importlib.util import find_spec
from pathlib import Path

from dubio._errors import ArgumentError
from dubio._processes import process_count
from dubio._settings import INT8_DEVICE, validated
from dubio._torch_extra import has_torch, require_torch

# NVIDIA's driver, the same on a Jetson, any GPU under WSL, and AMD's driver.
_LINUX_DRIVERS = ("/dev/nvidiactl", "/proc/driver/nvidia", "/dev/nvgpu", "/dev/nvhost-ctrl", "/dev/dxg", "/dev/kfd")


def is_cpu(device: str) -> bool:
    """It refuses a device that cannot be used. Under torchrun, the processes meet here."""
    device = validated("device", device, str)
    if process_count() > 1:
        require_torch("Running in several processes")
    elif device in ("cpu", INT8_DEVICE) or (device == "auto" and not (has_torch() and may_have_gpu())):
        return True
    elif re.fullmatch(r"auto|mps|cuda(:\d+)?", device):
        require_torch(f"--device {device}")
    elif not has_torch():
        raise ArgumentError(f"There is no device '{device}' here. --device must be one of: auto, cpu, {INT8_DEVICE}.")
    from dubio._torch.devices import choose_runtime

    return choose_runtime(device).device.type == "cpu"


def check_device(device: str = "auto") -> None:
    is_cpu(device)


def may_have_gpu() -> bool:
    """False only where torch is sure to find none."""
    if sys.modules.get("torch"):
        return True  # Asking it costs nothing.
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or _is_cpu_build():
        return False
    if sys.platform == "win32":
        return bool(find_library("nvcuda") or find_library("amdhip64_7") or find_library("amdhip64_6"))
    return sys.platform != "linux" or any(map(os.path.exists, _LINUX_DRIVERS))


def _is_cpu_build() -> bool:
    if (spec := find_spec("torch")) and spec.origin:
        with suppress(OSError):
            text = Path(spec.origin).with_name("version.py").read_text("utf-8")
            return all(re.search(rf"^{name}\b.*= None$", text, re.MULTILINE) for name in ("cuda", "hip"))
    return False
