import pytest
from torch import nn

from dubio._settings import train_settings
from dubio._torch.training.recipe import Recipe


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({}, 2e-3),
        ({"batch_size": 32}, 1e-3),
        ({"batch_size": 256}, 2e-3),
        ({"batch_size": 32, "learning_rate": 0.01}, 0.01),
    ],
)
def test_a_small_batch_lowers_the_default_rate_from_scratch(options, rate):
    network = nn.ModuleDict({"backbone": nn.Linear(2, 2), "head": nn.Linear(2, 2)})
    recipe = Recipe.default(1000, train_settings({"model": "cnn9-small"} | options))
    assert recipe.optimiser([network]).param_groups[0]["lr"] == pytest.approx(rate)
