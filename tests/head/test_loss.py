import numpy as np
import pytest
import torch
from scipy.optimize import rosen, rosen_der

from dubio._head.lbfgs import minimise
from dubio._head.loss import Loss
from dubio._ridge import Ridge
from dubio._settings import TrainSettings
from dubio._torch.training.methods import method_for
from dubio._torch.training.methods.base import Batch


@pytest.mark.parametrize("method", ["uanll", "mse", "ce"])
@pytest.mark.parametrize("smoothing", [None, 0.1])
@pytest.mark.parametrize("noisy", [False, True])
def test_the_loss_and_its_gradient_equal_torchs(method, smoothing, noisy):
    random, settings = np.random.default_rng(0), TrainSettings(method=method, smoothing=smoothing)
    loss, reference = Loss.of(settings, 4), method_for(settings, 4)
    assert loss.initial_bias() == pytest.approx(reference.initial_bias().numpy())
    outputs = (loss.initial_bias() + random.normal(0, 2, (3, 30, len(loss.initial_bias())))).astype(np.float32)
    outputs[0, 0, -1] = 16 if method == "uanll" else 0  # This log-variance is beyond its bound.
    labels, trusted = random.integers(4, size=30), np.arange(30) % 4 == 0
    transition = random.dirichlet(np.ones(4), 4).astype(np.float32) if noisy else None

    # Torch limits an image's weight only behind a matrix, and the head always does.
    reference.transition = torch.from_numpy(transition) if noisy else torch.eye(4)
    tensor, learns = torch.tensor(outputs, requires_grad=True), torch.ones(3, 30, dtype=torch.bool)
    batch = Batch(tensor, torch.from_numpy(labels), torch.from_numpy(trusted), torch.arange(30), learns)
    (expected := reference.training_losses(batch)).sum().backward()

    losses, gradient = loss(outputs.transpose(0, 2, 1).copy(), labels, trusted, transition)
    assert losses == pytest.approx(expected.detach().numpy(), rel=1e-4, abs=1e-5)
    assert gradient.transpose(0, 2, 1) == pytest.approx(tensor.grad.numpy(), rel=1e-3, abs=1e-5)


def test_the_solver_follows_a_curved_valley():
    found = minimise(lambda point: (rosen(point), rosen_der(point)), np.zeros(5), np.full(5, 100.0), 1e-12, 200)
    assert found == pytest.approx(1, abs=1e-4)


def test_leaving_one_out_equals_fitting_without_it():
    random = np.random.default_rng(0)
    inputs, targets = random.normal(size=(12, 5)), random.normal(size=(12, 3))
    expected = []
    for row in range(12):
        others, theirs = np.delete(inputs, row, 0), np.delete(targets, row, 0)
        expected.append(inputs[row] @ np.linalg.solve(others.T @ others + 0.3 * np.eye(5), others.T @ theirs))
    assert Ridge(inputs @ inputs.T, 0.3).left_out(targets) == pytest.approx(np.array(expected))
