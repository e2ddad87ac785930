import math
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dubio._noise.calibration import Calibration
from dubio._settings import VoteRule
from dubio._tta.views import ViewOutputs
from dubio._tta.voting import Ballots

RULES = get_args(VoteRule)


def winners(outputs, rule, threshold=0.0):
    return Ballots.of(outputs, Calibration.identity(outputs.logits.shape[2])).winners(rule, threshold).tolist()


def literal_winner(logits, log_variances, rule, threshold):
    views = [[math.exp(z) / sum(map(math.exp, view)) for z in view] for view in logits]
    classes = range(len(views[0]))
    mean = [sum(view[k] for view in views) / len(views) for k in classes]
    if rule == "mean":
        return mean.index(max(mean))
    if rule.startswith("certainty"):
        weights = [1 - 1 / (1 + math.exp(-s)) for s in log_variances]
    else:
        weights = [1 if rule == "mode" else max(view) for view in views]
    if rule.endswith("-hard"):
        weights = [int(weight > threshold) for weight in weights]
        weights = weights if any(weights) else [1] * len(views)
    totals = [sum(w for view, w in zip(views, weights, strict=True) if view.index(max(view)) == k) for k in classes]
    return max(classes, key=lambda k: (totals[k], mean[k]))


def random_outputs(seed, views, classes):
    random = np.random.default_rng(seed)
    return ViewOutputs(random.normal(size=(12, views, classes)), random.normal(size=(12, views)))


@pytest.mark.parametrize("rule", RULES)
@given(st.integers(0, 999), st.integers(1, 7), st.integers(2, 5), st.floats(0, 1))
def test_each_rule_equals_its_literal_version(rule, seed, views, classes, threshold):
    outputs = random_outputs(seed, views, classes)
    images = zip(outputs.logits.tolist(), outputs.log_variance.tolist(), strict=True)
    assert winners(outputs, rule, threshold) == [literal_winner(*image, rule, threshold) for image in images]


@pytest.mark.parametrize("rule", RULES)
def test_the_order_of_views_does_not_matter(rule):
    outputs = random_outputs(0, 6, 3)
    backwards = ViewOutputs(outputs.logits[:, ::-1], outputs.log_variance[:, ::-1])
    assert winners(outputs, rule, 0.5) == winners(backwards, rule, 0.5)


def test_a_tie_goes_to_the_higher_mean_probability_and_then_to_the_first_class():
    outputs = ViewOutputs(np.array([[[1.0, 0], [0, 3]], [[0, 2], [2, 0]]]), np.zeros((2, 2)))
    assert winners(outputs, "mode") == [1, 0]


@pytest.mark.parametrize("rule", ["confidence-hard", "certainty-hard"])
def test_every_view_counts_when_none_passes(rule):
    outputs = random_outputs(1, 5, 3)
    assert winners(outputs, rule, 1.0) == winners(outputs, "mode")


def test_class_offsets_reach_each_views_vote():
    outputs = ViewOutputs(np.array([[[1.0, 0], [1, 0], [0, 1]]]), np.zeros((1, 3)))
    assert Ballots.of(outputs, Calibration(1.0, np.array([0, 2.0]))).winners("mode", 0).tolist() == [1]
