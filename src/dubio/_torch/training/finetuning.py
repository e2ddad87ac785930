"""Fine-tuning that starts from the linear probe (Kumar et al., 2022), and must beat it."""

import numpy as np
from torch import nn

from dubio._arrays import TINY, Array
from dubio._errors import ArgumentError
from dubio._noise.labels import design_effect
from dubio._noise.model import Evidence
from dubio._ridge import Ridge

_RIDGE = 0.03  # of a centred feature vector's squared length
# A tie keeps the probe: the network's epoch was chosen on these same images, and the whole probe learns them too.
_STANDARD_ERRORS = 1.64


def linear_start(features: Array, outputs: Array) -> Array:
    """[width + 1, outputs]: the weights, and then the bias, of the linear head that is nearest to these outputs."""
    centre = features.mean(0, np.float64)
    inputs = features - centre
    weights = Ridge(inputs.T @ inputs, _RIDGE * inputs.var(0).sum() + TINY).solve(inputs.T @ outputs)
    return np.vstack([weights, outputs.mean(0) - centre @ weights]).astype(np.float32)


def clearly_better(logits: Array, rival: Array, evidence: Evidence) -> bool:
    """A paired test of the held-out labels' log-likelihood, with each side calibrated on them."""
    own, other = (evidence.log_likelihoods(evidence.calibration(each).probabilities(each)) for each in (logits, rival))
    gains = own - other
    independent = len(gains) / design_effect(gains, evidence.groups)
    return independent > 1 and bool(gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(independent - 1))


def freeze_all_but(network: nn.Module, last_blocks: int) -> list[nn.Module]:
    """Freeze what comes before the last blocks. Returns those layers, which must also stay in evaluation mode."""
    blocks = _blocks(network)
    if not blocks:
        raise ArgumentError("This model is not made of repeated blocks. Leave out --blocks.")
    if last_blocks > len(blocks):
        raise ArgumentError(f"This model has {len(blocks)} blocks, so --blocks can be at most {len(blocks)}.")
    modules = list(network.modules())
    earlier = modules[: modules.index(blocks[-last_blocks])]
    for module in earlier:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
    return [module for module in earlier if not any(module.children())]


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The innermost composite layers that stand in a row, as a transformer's layers or a ResNet's blocks do."""
    in_a_row = isinstance(module, nn.ModuleList | nn.Sequential)
    return [
        block
        for child in module.children()
        for block in _blocks(child) or ([child] if in_a_row and _is_composite(child) else [])
    ]


def _is_composite(module: nn.Module) -> bool:
    return sum(parameter.ndim > 1 for parameter in module.parameters()) > 1
