"""Each comparison method against a slow, literal version of its formula."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import beta
from torch.distributions import Dirichlet, MultivariateNormal, kl_divergence
from torch.nn import functional

from dubio._settings import TrainSettings
from dubio._torch.training.methods import method_for
from dubio._torch.training.methods.base import Batch
from dubio._torch.training.methods.s2e import forgotten_share, newton_step, search_forgetting

CLASSES, IMAGES = 4, 10
LABELS = torch.arange(IMAGES) % CLASSES


def started(name, epoch=0, epochs=200, **options):
    method = method_for(TrainSettings(method=name, **options), CLASSES)
    method.begin(LABELS, method.networks, epochs)
    method.start_epoch(epoch)
    return method


def batch_for(method, seed=0, ids=None):
    ids = torch.arange(IMAGES) if ids is None else ids
    shape = (method.networks, IMAGES, len(method.initial_bias()))
    outputs = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    learns = torch.ones(shape[:2], dtype=torch.bool)
    return Batch(outputs, LABELS[ids], ~learns[0], ids, learns)


def entropies(batch):
    return [functional.cross_entropy(outputs, batch.labels, reduction="none") for outputs in batch.outputs]


@pytest.mark.parametrize(("epoch", "kept"), [(0, 10), (3, 8), (9, 6), (150, 6)])
def test_each_coteacher_learns_what_the_other_finds_easiest(epoch, kept):
    method = started("coteaching", epoch, forget_rate=0.4)
    first, second = entropies(batch := batch_for(method))
    expected = [first[second.argsort()[:kept]].mean(), second[first.argsort()[:kept]].mean()]
    torch.testing.assert_close(method.losses(batch).mean(1), torch.stack(expected))


def test_coteaching_never_forgets_a_trusted_label():
    method = started("coteaching", 9, forget_rate=0.4)
    batch = batch_for(method)
    batch.trusted[worst := entropies(batch)[1].argmax()] = True
    assert method.losses(batch)[0, worst] > 0


def test_cnlcu_ranks_by_a_lower_bound_that_follows_each_image_through_shuffles():
    method = started("cnlcu", forget_rate=0.5)
    for epoch in range(8):
        if epoch % 3 == 0:
            truncated, selections = [[] for _ in range(IMAGES)], [1] * IMAGES
        method.start_epoch(epoch)
        batch = batch_for(method, epoch, torch.from_numpy(np.random.default_rng(epoch).permutation(IMAGES)))
        variance, scores = 1e-4 * (1 - epoch / 80), {}
        for image, loss in zip(batch.ids.tolist(), entropies(batch)[0].tolist(), strict=True):
            truncated[image].append(math.log(1 + loss + loss**2 / 2))
            t = len(truncated[image])
            bonus = variance * (t + variance * math.log(2 * t) / t**2) / (selections[image] - variance)
            scores[image] = sum(truncated[image]) / t - bonus
        chosen = sorted(scores, key=scores.get)[: int((1 - 0.5 * epoch / 9) * IMAGES + 1e-9)]
        assert sorted(batch.ids[method.losses(batch)[1] > 0].tolist()) == sorted(chosen)
        for image in chosen:
            selections[image] += 1
    bonuses = [variance * (2 + variance * math.log(4) / 4) / (n - variance) for n in selections]
    expected = np.mean(truncated, 1) - bonuses
    assert method.lower_bounds(torch.arange(IMAGES))[0].numpy() == pytest.approx(expected, abs=2e-6)


def test_s2e_forgets_as_its_curve_says():
    x = np.array([0.3, 0.6, 0.4, 0.7, 0.2, 0.8, 0.1, 0.5, 0.9, 0.3, 0.2, 0.4])
    a = [value * (0.5 if j in (2, 4, 6, 9, 10) else 2 if j in (5, 11) else 1) for j, value in enumerate(x)]
    t = 50
    expected = (
        a[0] * (1 - math.exp(-a[2] * t ** a[1]))
        + (1 - a[0]) * a[7] * (1 - (1 + a[4] * t) ** -a[3])
        + (1 - a[0]) * (1 - a[7]) * (1 - math.log(1 + a[8]) / math.log(1 + a[8] + a[9] * t))
        - a[6] * (t / 200) ** a[5]
        - a[10] * math.log(1 + t ** a[11]) / math.log(1 + 200 ** a[11])
    )
    method = method_for(TrainSettings(method="s2e"), CLASSES)
    method.hyperparameters = x
    method.begin(LABELS, 2, 20)
    method.start_epoch(5)
    assert method.forgotten_share() == pytest.approx(expected)
    assert (method.losses(batch_for(method))[0] > 0).sum() == int((1 - expected) * IMAGES)


def test_s2e_steps_by_the_derivatives_of_the_beta_density():
    random = np.random.default_rng(0)
    shapes, best = 1 + 3 * random.random((12, 2)), random.random(12)

    def log_density(flat):
        return torch.distributions.Beta(flat[::2], flat[1::2]).log_prob(torch.tensor(best)).sum()

    flat = torch.tensor(shapes.ravel())
    assert log_density(flat).item() == pytest.approx(beta.logpdf(best, *shapes.T).sum())
    gradient = torch.func.grad(log_density)(flat)
    hessian = gradient.outer(gradient) + torch.func.hessian(log_density)(flat)
    expected = (flat + torch.linalg.solve(hessian, gradient)).clamp(min=1)
    assert newton_step(shapes, best, 6).ravel() == pytest.approx(expected.numpy(), rel=1e-5)


def test_s2e_spends_its_budget_and_keeps_the_best_curve():
    scores = []

    def score(curve):
        scores.append(-abs(forgotten_share(curve, 0.5) - 0.3))
        return scores[-1]

    best = search_forgetting(score, 20, seed=0)
    assert len(scores) == 20
    assert score(best) == max(scores) > -0.05


def test_lvcm_averages_probabilities_over_gaussian_logits():
    torch.manual_seed(0)
    method = started("lvcm", temperature=0.5)
    batch = batch_for(method)
    means, scales = batch.outputs[0].chunk(2, -1)
    drawn = torch.distributions.Normal(means, functional.softplus(scales) + 0.001).sample((40_000,))
    expected = (drawn / 0.5).softmax(-1).mean(0)
    assert method.readout(batch.outputs[0]).exp().numpy() == pytest.approx(expected.numpy(), abs=0.03)
    assert (-method.losses(batch)[0]).exp().numpy() == pytest.approx(expected[range(IMAGES), LABELS].numpy(), abs=0.03)


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_ln_is_the_gaussian_likelihood_of_the_smoothed_labels_logits(temperature):
    method = started("ln", temperature=temperature)
    batch = batch_for(method)
    for outputs, label, loss in zip(batch.outputs[0], LABELS, method.losses(batch)[0], strict=True):
        smoothed = 0.99 * functional.one_hot(label, CLASSES + 1) + 0.01 / (CLASSES + 1)
        mean, factor = outputs.chunk(2)
        scale = temperature * torch.eye(CLASSES) + factor.outer(factor)
        target = temperature * (smoothed[:-1] / smoothed[-1]).log()
        expected = -MultivariateNormal(mean, scale @ scale).log_prob(target) - CLASSES / 2 * math.log(2 * math.pi)
        assert loss.item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize(("rate", "epoch", "used"), [(0.4, 0, 0.4), (-2, 0, 0), (-2, 150, -2)])
def test_gls_is_cross_entropy_with_targets_that_may_be_negative(rate, epoch, used):
    method = started("gls", epoch, smoothing=rate)
    batch = batch_for(method)
    targets = (1 - used) * functional.one_hot(LABELS) + used / CLASSES
    torch.testing.assert_close(method.losses(batch)[0], -(targets * batch.outputs[0].log_softmax(1)).sum(1))
    assert (method.rate_share(epoch) < 1) == (used < 0)


@pytest.mark.parametrize(("epoch", "weight"), [(0, 0), (4, 0.4), (50, 1)])
def test_the_evidential_loss_is_a_dirichlets_expected_error_and_divergence(epoch, weight):
    method = started("evidential", epoch)
    batch, one_hot = batch_for(method), functional.one_hot(LABELS)
    belief = Dirichlet(functional.softplus(batch.outputs[0]) + 1)
    misleading = Dirichlet(belief.concentration.masked_fill(one_hot == 1, 1))
    error = ((one_hot - belief.mean).square() + belief.variance).sum(1)
    expected = error + weight * kl_divergence(misleading, Dirichlet(torch.ones(CLASSES)))
    torch.testing.assert_close(method.losses(batch)[0], expected)
    torch.testing.assert_close(method.readout(batch.outputs[0]).softmax(1), belief.mean)


def test_elr_pulls_toward_each_images_running_average():
    method, targets = started("elr"), torch.zeros(IMAGES, CLASSES)
    for epoch in range(3):
        batch = batch_for(method, epoch, torch.arange(IMAGES).roll(epoch))
        for image, logits, loss in zip(batch.ids, batch.outputs[0], method.losses(batch)[0], strict=True):
            p = logits.softmax(0)
            targets[image] = 0.7 * targets[image] + 0.3 * p
            expected = -p[LABELS[image]].log() + 3 * (1 - targets[image] @ p).log()
            assert loss.item() == pytest.approx(expected.item(), abs=1e-4)
