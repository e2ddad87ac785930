"""The one check for the `torch` extra."""

import functools
from importlib.util import find_spec

from dubio._errors import DubioError

_PACKAGES = ("torch", "torchvision", "timm", "transformers", "accelerate", "onnxscript")


def has_torch() -> bool:
    """Whether the whole extra is installed. It imports nothing."""
    return all(map(is_installed, _PACKAGES))


def require_torch(needed_by: str, *, alone: bool = False) -> None:
    """`needed_by` starts a sentence. With `alone`, torch is enough without the rest of the extra."""
    if missing := [name for name in _PACKAGES[: 1 if alone else None] if not is_installed(name)]:
        raise DubioError(f"{needed_by} needs {missing[0]}, which is not installed. Run: pip install 'dubio[torch]'")


@functools.cache
def is_installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except (ImportError, ValueError):
        return False
