"""All that needs the `torch` extra: other backbones, GPUs, whole-network training, comparison methods and `reproduce`.

The rest of the package imports from here only inside a function. Where it can name the option that needs the extra, it
calls `require_torch` first, for a better message than this one.
"""

from dubio._torch_extra import require_torch

require_torch("This part of dubio")
