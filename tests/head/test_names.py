import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import norm, t

from dubio._head.names import Sample, fit_weights, weigh_names
from dubio._models.text_tower import NameVectors
from dubio._noise.constants import OFFSET_SCALE
from dubio._noise.labels import Labels
from dubio._noise.synthetic import symmetric_noise

CLASSES = 4


def sample(true, seed, head=1.5):
    """The first features are what the names see, and the head's logits have errors of their own."""
    random, signal = np.random.default_rng(seed), np.eye(CLASSES)[true]
    features = np.column_stack([2.5 * signal + random.normal(size=signal.shape), np.full(len(true), 20)])
    return Sample(features.astype(np.float32), (head * signal + random.normal(size=signal.shape)).astype(np.float32))


def vectors(order):
    return NameVectors(np.pad(50 * np.eye(CLASSES)[:, order], ((0, 1), (0, 6))).astype(np.float32), None)


def accuracy(module, new, true):
    return np.mean(module(new.logits, new.features).argmax(1) == true)


def weighed(order, true, given, unlabelled=()):
    labelled, others = sample(true, 0), sample(np.array(unlabelled, int), 1)
    return weigh_names(vectors(order), labelled, Labels.single(given), others, allow_mistakes=True)


TRUE, NEW_TRUE = np.arange(400) % CLASSES, np.arange(8000) % CLASSES
GIVEN, NEW = symmetric_noise(TRUE, CLASSES, 0.2, seed=0), sample(NEW_TRUE, 2)
HEAD_ALONE = np.mean(NEW.logits.argmax(1) == NEW_TRUE)


def test_the_fit_is_the_mode_of_the_literal_posterior():
    random = np.random.default_rng(0)
    inputs, likelihood = random.normal(size=(2, 30, 3)), random.dirichlet([0.3] * 3, 20)
    inputs[:, :20] += 2 * likelihood

    def cost(point):
        total = (
            norm.logpdf(point[0], 0, 0.5)
            + norm.logpdf(point[1], 1, 0.5)
            + t.logpdf(point[2:], 3, 0, OFFSET_SCALE).sum()
        )
        for image in range(30):
            chances = softmax(point[0] * inputs[0, image] + point[1] * inputs[1, image] + point[2:])
            if image < 20:
                total += 0.8 * np.log(chances @ likelihood[image])
            else:
                total += 0.3 * softmax(inputs[1, image]) @ np.log(chances)
        return -total

    assert np.hstack(fit_weights(inputs, likelihood, 0.8, 0.3)) == pytest.approx(minimize(cost, np.ones(5)).x, abs=0.02)


def test_good_names_beat_the_head_and_the_names_alone():
    module, findings = weighed([0, 1, 2, 3], TRUE, GIVEN)
    assert accuracy(module, NEW, NEW_TRUE) > np.mean(NEW.features[:, :-1].argmax(1) == NEW_TRUE) + 0.02 > HEAD_ALONE
    assert findings.lookalikes == []


@pytest.mark.parametrize("unlabelled", [(), TRUE])
def test_misleading_names_do_no_harm_and_are_pointed_out(unlabelled):
    module, findings = weighed([1, 0, 3, 2], TRUE, GIVEN, unlabelled)
    assert accuracy(module, NEW, NEW_TRUE) > HEAD_ALONE - 0.005
    assert [(each.labelled, each.fits) for each in findings.lookalikes] == [(0, 1), (1, 0), (2, 3), (3, 2)]


def test_a_few_labels_of_two_classes_do_not_silence_the_others():
    true = np.arange(30) % 2
    labelled, others = sample(true, 0), sample(TRUE, 1)
    for each in (labelled, others, new := sample(NEW_TRUE, 2)):
        each.logits[:, 2:] -= 8  # The head has never seen them.
    module, _ = weigh_names(vectors([0, 1, 2, 3]), labelled, Labels.single(true), others, allow_mistakes=True)
    assert accuracy(module, new, NEW_TRUE) > 0.85
