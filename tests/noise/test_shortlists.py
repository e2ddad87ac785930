"""The noise model on each image's likeliest classes."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from dubio._noise import constants, fit
from dubio._noise.labels import Labels, Review
from dubio._noise.likelihood import Likelihood, Observations, Parameters
from dubio._noise.shortlists import Shortlists, columns_for
from dubio._noise.synthetic import symmetric_noise
from simulated import calibrated_logits

CLASSES = 60


def case(images):
    """Half of the images have a second vote, and a few are checked. Each class is mixed up with the next."""
    (logits, true), random = calibrated_logits(images, CLASSES, 4, seed=0), np.random.default_rng(0)
    image, each = np.r_[0:images, 0 : images // 2], np.arange(images)
    given = (symmetric_noise(true[image], CLASSES, 0.2, seed=1) + (random.random(len(image)) < 0.2)) % CLASSES
    annotator, checked = np.arange(len(image)) // images, np.where(each % 7 == 0, true, -1)
    labels = Labels(image, given, annotator, checked, each, Review.by_user(images))
    pairs = np.array([np.arange(CLASSES), (np.arange(CLASSES) + 1) % CLASSES])
    arrays = [random.normal(0, 0.3, size) for size in (CLASSES, CLASSES, 2)]
    return Parameters(-0.7, 0.3, 0.4, -1.0, *arrays, random.normal(3, 1, CLASSES)), (logits, labels, 2.0, 1.2, pairs)


def test_the_gradient_equals_finite_differences():
    parameters, data = case(40)
    objective = fit._Objective(Shortlists.of(*data), dependence=1.5, outlier_share=0.1)
    expected = approx_fprime(parameters.vector(), lambda at: objective.with_gradient(parameters.at(at), 0.3)[0])
    assert objective.with_gradient(parameters, 0.3)[1] == pytest.approx(expected, abs=1e-4)


def test_the_likelihood_is_nearly_that_of_all_classes():
    parameters, data = case(2000)
    lists = Shortlists.of(*data)
    short, whole = Likelihood(parameters, lists), Likelihood(parameters, Observations.of(*data))
    assert (lists.sizes.sum(), lists.listed.shape[1]) == (CLASSES, columns_for(data[1]))
    assert short.log_likelihood == pytest.approx(whole.log_likelihood, rel=0.01)
    labels = lists.labels
    of_labels = short.posterior[labels.image, lists.label_columns] - whole.posterior[labels.image, labels.label]
    assert np.abs(of_labels).mean() < 0.005


def test_a_pair_that_a_sample_would_miss_is_learnt_from_all_labels(monkeypatch):
    logits, true = calibrated_logits(9000, CLASSES, 5, seed=0)
    given = symmetric_noise(true, CLASSES, 0.1, seed=1)
    given[np.flatnonzero(true == 3)[::3]] = 7
    labels = Labels.single(given)
    whole = fit.fit_noise(logits, labels, cautious=False)
    # That is the logits of 100 images, or fewer than two of each class.
    monkeypatch.setattr(constants, "MOST_CELLS", 6000)
    monkeypatch.setattr(constants, "MOST_CELLS_TO_COMPARE", 6000)
    short = fit.fit_noise(logits, labels)
    transition = short.transition(logits, labels)
    assert transition[3, 7] == pytest.approx(1 / 3, abs=0.1)
    assert np.abs(short.posterior(logits, labels) - whole.posterior(logits, labels)).sum(1).mean() < 0.03
