"""Train an image classifier from partly wrong labels, find those labels, and abstain when in doubt."""

import importlib
import os
import sys
from importlib.metadata import version as _version
from typing import TYPE_CHECKING

from dubio import _console  # noqa: F401 (it sets the logger up, before the caller changes that)
from dubio._errors import DubioError
from dubio._no_class import NO_CLASS
from dubio._torch_extra import is_installed as _is_installed

if TYPE_CHECKING:
    from dubio._functions import audit, load, train, update
    from dubio._model import Model
    from dubio._nn.losses import UANLLLoss
    from dubio._nn.multi_view import MultiView
    from dubio._noise_model import NoiseModel

__all__ = [
    "NO_CLASS",
    "DubioError",
    "Model",
    "MultiView",
    "NoiseModel",
    "UANLLLoss",
    "audit",
    "load",
    "train",
    "update",
]
__version__ = _version("dubio")

# ONNX Runtime sends telemetry unless this variable is set when it loads. Once loaded, it has to be told directly.
if "ORT_DISABLE_TELEMETRY" not in os.environ and (_onnxruntime := sys.modules.get("onnxruntime")):
    _onnxruntime.disable_telemetry_events()
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# transformers would ask a web service to convert each hub model that has only `.bin` weights.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
# An operation that Apple's GPU lacks then runs on the CPU. Torch 2.11 lacks one for fine-tuning DINOv2 with registers.
if sys.platform == "darwin":
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

# Imported on first use, as torch takes seconds to load and `dubio --help` should not.
_MODULES = {
    "Model": "_model",
    "audit": "_functions",
    "load": "_functions",
    "train": "_functions",
    "update": "_functions",
    "MultiView": "_nn.multi_view",
    "NoiseModel": "_noise_model",
    "UANLLLoss": "_nn.losses",
}
if not _is_installed("torch"):  # `import *` and `help` would fail on them.
    __all__ = [name for name in __all__ if name not in ("MultiView", "UANLLLoss")]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'dubio' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dubio.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
