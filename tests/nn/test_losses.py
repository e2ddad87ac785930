import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dubio
from dubio._settings import TrainSettings
from dubio._torch.training.methods import method_for
from dubio._torch.training.methods.base import Batch


def sample(seed, classes, images=5):
    generator = torch.Generator().manual_seed(seed)
    outputs = 2 * torch.randn(images, classes + 1, generator=generator)
    return outputs[:, :-1], outputs[:, -1], torch.randint(classes, (images,), generator=generator)


def literal_error(logits, label, smoothing, transition=None):
    classes = len(logits)
    transition = torch.eye(classes).tolist() if transition is None else transition
    truth = [math.exp(z) / sum(map(math.exp, logits)) for z in logits]
    error = 0
    for k in range(classes):
        target = (1 - smoothing) * (k == label) + smoothing * sum(row[k] for row in transition) / classes
        error += (target - sum(truth[j] * transition[j][k] for j in range(classes))) ** 2
    return error


def literal_uanll(logits, log_variances, labels, smoothing, transition=None):
    return [
        (math.exp(-s) * literal_error(row, label, smoothing, transition) + len(row) * s) / 2
        for row, s, label in zip(logits.tolist(), log_variances.tolist(), labels.tolist(), strict=True)
    ]


def method_losses(name, outputs, labels, smoothing, transition=None, checked=False):
    method = method_for(TrainSettings(method=name, smoothing=smoothing), 3)
    method.transition = transition
    checked, learns = torch.full(labels.shape, checked), torch.ones(1, len(labels), dtype=torch.bool)
    return method.losses(Batch(outputs[None], labels, checked, torch.arange(len(labels)), learns))[0]


@given(st.integers(0, 999), st.integers(2, 12), st.floats(0, 0.9))
def test_uanll_equals_equation_7(seed, classes, smoothing):
    logits, log_variance, labels = sample(seed, classes)
    expected = literal_uanll(logits, log_variance, labels, smoothing)
    each = dubio.UANLLLoss(smoothing, reduction="none")(logits, log_variance[:, None], labels)
    assert each.tolist() == pytest.approx(expected, rel=1e-4, abs=1e-4)
    mean = dubio.UANLLLoss(smoothing)(logits, log_variance, labels)
    assert mean.item() == pytest.approx(sum(expected) / 5, rel=1e-4, abs=1e-4)


def test_the_best_variance_is_the_squared_error_over_the_classes():
    logits, _, labels = sample(0, 4, images=1)
    best = torch.tensor([math.log(literal_error(logits[0].tolist(), labels.item(), 0.4) / 4)], requires_grad=True)
    dubio.UANLLLoss()(logits, best, labels).backward()
    assert best.grad.item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_runaway_variance_in_half_precision_gives_a_finite_float32_loss(dtype):
    logits, _, labels = sample(0, 4, images=2)
    with torch.autocast("cpu", dtype):
        loss = dubio.UANLLLoss()(logits.to(dtype), torch.tensor([-1e4, 1e4], dtype=dtype), labels)
    assert loss.dtype == torch.float32
    assert loss.isfinite()


def test_wrong_shapes_are_explained():
    logits, log_variance, labels = sample(0, 4)
    with pytest.raises(dubio.DubioError, match=r"not \[5, 4\], \[5, 4\], \[5\]"):
        dubio.UANLLLoss()(logits, logits, labels)
    with pytest.raises(dubio.DubioError, match="class numbers"):
        dubio.UANLLLoss()(logits, log_variance, labels.float())


@pytest.mark.parametrize("transition", [None, torch.tensor([[0.6, 0.4, 0], [0, 1, 0], [0.1, 0.1, 0.8]])])
def test_the_methods_equal_their_formulas(transition):
    logits, log_variance, labels = sample(0, 3)
    rows = None if transition is None else transition.tolist()
    uanll = method_losses("uanll", torch.column_stack([logits, log_variance]), labels, 0.4, transition)
    assert (3 * uanll).tolist() == pytest.approx(literal_uanll(logits, log_variance, labels, 0.4, rows), rel=1e-4)

    errors = torch.tensor(
        [literal_error(z, k, 0.4, rows) for z, k in zip(logits.tolist(), labels.tolist(), strict=True)]
    )
    ratios = method_losses("mse", logits, labels, 0.4, transition) / errors
    assert ratios.tolist() == pytest.approx([ratios[0].item()] * 5, rel=1e-4)

    given_logits = logits if transition is None else (logits.softmax(1) @ transition).log()
    expected = torch.nn.functional.cross_entropy(given_logits, labels, reduction="none")
    assert torch.allclose(method_losses("ce", logits, labels, None, transition), expected, atol=1e-5)


def test_a_reviewed_label_bypasses_the_noise_model():
    logits, _, labels = sample(0, 3)
    through = method_losses("ce", logits, labels, 0.2, torch.full((3, 3), 1 / 3), checked=True)
    assert torch.allclose(through, method_losses("ce", logits, labels, 0.2), atol=1e-5)
