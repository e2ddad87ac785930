"""Parts for a user's own PyTorch loop. They need torch, but not the rest of the extra."""

from dubio._torch_extra import require_torch

require_torch("Using dubio.UANLLLoss or dubio.MultiView", alone=True)
