"""Where torch runs a network, and in what precision."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from dubio._console import note
from dubio._errors import ArgumentError, DubioError
from dubio._models.hub import first_line
from dubio._processes import process_count
from dubio._settings import INT8_DEVICE, validated
from dubio._torch.processes import join

# Pixels in an inference batch. On a CPU a small batch stays in the cache, and is faster for it.
_BATCH_PIXELS = {"cpu": 4 * 224**2, "mps": 32 * 224**2, "cuda": 128 * 224**2}

_note_once = functools.cache(note)
_SETTING_PRECISION = threading.Lock()  # Torch has one such setting for all threads.


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def memory_format(self) -> torch.memory_format:
        """Channels last is faster, but gives BatchNorm wrong gradients on MPS before torch 2.14."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    def describe(self) -> str:
        name = f" ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else ""
        return f"{self.device}{name} in {self.precision}"

    def autocast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    @contextmanager
    def without_tf32(self) -> Iterator[None]:
        """By default cuDNN rounds float32 to 11 bits in a convolution, and the answers are then not a CPU's."""
        if self.device.type != "cuda" or self.dtype != torch.float32:
            yield
            return
        with _SETTING_PRECISION:
            convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
            before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
            try:
                yield
            finally:
                convolutions.fp32_precision = before

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Leaves the caller's generators for the CPU and this GPU as they were."""
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield

    def batch_size(self, image_size: int) -> int:
        return max(1, min(1024, _BATCH_PIXELS.get(self.device.type, _BATCH_PIXELS["mps"]) // image_size**2))


def choose_runtime(device: str = "auto", mixed_precision: bool | None = None) -> Runtime:
    if (device := validated("device", device, str)) == INT8_DEVICE:
        return choose_runtime("cpu", mixed_precision=False)  # Only features are in int8, and training is not.
    available = _available_devices()
    if device != "auto" and device not in available:
        raise ArgumentError(
            f"There is no device '{device}' here. --device must be one of: auto, {', '.join(available)}, {INT8_DEVICE}."
        )
    chosen = torch.device(available[0] if device == "auto" else device)
    if process_count() > 1:
        own = join(cpu=chosen.type == "cpu")
        chosen = own if own.type == chosen.type else chosen
    if fault := _fault_of(chosen):
        if device != "auto" or process_count() > 1:
            raise DubioError(
                f"This torch cannot use {chosen}: {fault}\nUpdate torch or the driver, or pass --device cpu."
            )
        _note_once(f"Using the CPU, as this torch cannot use {chosen}: {fault}")
        chosen = torch.device("cpu")
    if not (chosen.type == "cuda" if mixed_precision is None else mixed_precision):
        return Runtime(chosen)
    has_bfloat16 = chosen.type == "cpu" or (chosen.type == "cuda" and torch.cuda.get_device_capability(chosen)[0] >= 8)
    return Runtime(chosen, torch.bfloat16 if has_bfloat16 else torch.float16)


def is_out_of_memory(error: BaseException) -> bool:
    """MPS raises a plain `RuntimeError`."""
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and "out of memory" in str(error)
    )


@contextmanager
def explained_gpu_errors(cure: str = "Close other programs that use it") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) and "MPS" in str(error):
            raise DubioError(
                "This torch lacks an operation on Apple's GPU. Set PYTORCH_ENABLE_MPS_FALLBACK=1 before torch is "
                "imported, upgrade torch, or pass --device cpu."
            ) from error
        if not is_out_of_memory(error):
            raise
        raise DubioError(f"The GPU is out of memory. {cure}, or pass --device cpu.") from error


def has_bfloat16_instructions() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _fault_of(device: torch.device) -> str | None:
    """Torch counts a GPU that is too old for it, or whose driver is. Only trying an operation shows that."""
    try:
        (torch.ones(1, device=device) + 1).item()
    except (RuntimeError, AssertionError) as error:
        return first_line(error)
    return None


def _available_devices() -> list[str]:
    """The devices, fastest first. Several processes each take a GPU of their own, and cannot share Apple's."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    chosen_by_hand = [*gpus, *(["mps"] if torch.backends.mps.is_available() else [])]
    return [*(["cuda"] if gpus else []), *(chosen_by_hand if process_count() == 1 else []), "cpu"]
