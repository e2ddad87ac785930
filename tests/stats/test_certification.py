import math

import numpy as np
import pytest

from dubio._arrays import pick
from dubio._noise.calibration import Calibration
from dubio._selective.certification import Pilot, certify_sample, images_needed
from dubio._selective.risk import DELTA, upper_bound
from dubio._tta.views import Crops, DrawnViews, ViewOutputs, ViewPlan
from dubio._tta.voting import answer
from simulated import calibrated_logits

PLAN = ViewPlan(Crops(0, 0.4, True), "mean", {}, 0.0)
TOO_SURE = Calibration(0.5, np.zeros(5))


def draw(images, seed):
    logits, true = calibrated_logits(images, 5, 2.5, seed)
    return DrawnViews.whole_only(ViewOutputs(logits[:, None], np.zeros((images, 1)))), true


def certify(evidence, labels, familiar=None):
    pilot = Pilot.of(answer(draw(1000, 10**6)[0], PLAN, TOO_SURE).confidence)
    familiar = np.ones(len(labels), bool) if familiar is None else familiar
    return certify_sample(evidence, familiar, labels, PLAN, TOO_SURE, pilot, seed=0)


@pytest.mark.parametrize("images", [300, 1000])
def test_the_bound_holds_at_its_stated_rate_though_the_model_is_too_sure(images):
    population, true = draw(20_000, 10**7)
    broken, answered, coverage = [], [], []
    for seed in range(150):
        calibration, risk, sets = certify(*draw(images, seed))
        answers = answer(population, PLAN, calibration)
        ok = answers.confidence >= risk.threshold(0.05)
        broken.append(ok.any() and np.mean(answers.labels[ok] != true[ok]) > 0.05)
        answered.append(ok.mean())
        coverage.append(pick(sets.of(answers, 0.05), true).mean())
    assert np.mean(broken) <= DELTA + 2 * math.sqrt(DELTA / 150)
    assert np.mean(answered) > 0.4
    assert 0.948 <= np.mean(coverage) <= 0.96


def test_unfamiliar_images_lend_no_support():
    evidence, true = draw(300, 0)
    assert certify(evidence, true)[1].threshold(0.1) < 1
    assert certify(evidence, true, familiar=np.arange(300) < 20)[1].threshold(0.1) == math.inf


def test_a_sample_that_is_all_wrong_certifies_nothing():
    evidence, _ = draw(500, 0)
    assert certify(evidence, evidence.logits.argmin(1))[1].threshold(0.5) == math.inf


def test_the_upper_bound_equals_the_binomial_tail():
    bound = float(upper_bound(np.array(3), np.array(80)))
    assert sum(math.comb(80, k) * bound**k * (1 - bound) ** (80 - k) for k in range(4)) == pytest.approx(DELTA)


def test_images_needed():
    assert (images_needed(0.05), images_needed(0.01)) == (59, 299)
    assert 150 < images_needed(0.05, error=0.02) < 200
