from types import SimpleNamespace

import pytest
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from dubio import DubioError
from dubio._torch.devices import Runtime
from dubio._torch.training.loop import Schedule, run_epochs
from dubio._torch.training.weight_average import WeightAverage


def train(factors, *, fused=True, dtype=torch.float32):
    """One epoch, in which each step's loss is a weight times one of the factors."""
    weight, method = torch.nn.Parameter(torch.ones(1)), SimpleNamespace(start_epoch=id, rate_share=lambda _: 1)
    optimiser, schedule = torch.optim.AdamW([weight], 0.1, fused=fused), Schedule(2 * len(factors), 1, 2)

    def losses(_):
        return (weight.to(dtype).sum().float() * factor for factor in factors)

    [loss] = run_epochs(losses, method, optimiser, schedule, Runtime(torch.device("cpu"), dtype), id)
    return weight.item(), optimiser.state[weight]["step"].item(), loss


def test_a_step_whose_gradient_is_not_finite_is_skipped():
    factors = [1, torch.nan, 2, torch.inf, -1]
    assert train(factors) == pytest.approx(train(factors, fused=False))
    assert train(factors)[1] == 3


def test_only_many_skipped_steps_in_a_row_end_the_training():
    train([torch.nan] * 29 + [1] + [torch.nan] * 29)
    with pytest.raises(DubioError, match="diverged"):
        train([1] + [torch.nan] * 30 + [1])


def test_finding_a_scale_for_float16_is_no_divergence():
    """A gradient of 8 overflows at the first four scales."""
    assert train([8] * 3, dtype=torch.float16)[1] == 0
    assert train([8] * 6, dtype=torch.float16)[1] == 2


@pytest.mark.parametrize("factors", [[torch.nan] * 3, [1e30] * 50], ids=["loss", "gradient at every scale"])
def test_what_no_scale_makes_finite_is_divergence_in_float16_too(factors):
    with pytest.raises(DubioError, match="diverged"):
        train(factors, dtype=torch.float16)


def test_no_step_reads_a_value_from_the_device(monkeypatch):
    reads = []
    for name in ("item", "__bool__"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda self, read=read: reads.append(1) or read(self))
    train([1] * 50)
    assert len(reads) < 10


def test_the_weight_average_is_torchs():
    network = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    own = WeightAverage(network, 0.8)
    expected = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.8), use_buffers=True)
    for _ in range(3):
        network(torch.randn(4, 2))
        torch.nn.init.normal_(network[0].weight)
        own.update(network)
        expected.update_parameters(network)
    assert torch.allclose(own.module[0].weight, expected.module[0].weight, atol=1e-6)
    assert torch.allclose(own.module[1].running_mean, expected.module[1].running_mean, atol=1e-6)
