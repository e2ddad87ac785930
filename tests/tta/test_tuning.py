import numpy as np
import pytest

from dubio._noise.fit import evidence_of
from dubio._noise.labels import Labels
from dubio._noise.model import Calibration
from dubio._noise.synthetic import symmetric_noise
from dubio._tta.swarm import median_thresholds, minimise, tune_views
from dubio._tta.views import Crops, ViewOutputs
from dubio._tta.voting import Ballots

CLASSES = 4
TRUE = np.arange(600) % CLASSES
ONE_HOT = np.eye(CLASSES)[TRUE]


def bank(strengths, seed=0):
    """View j sees the true class with the j-th strength."""
    noise = np.random.default_rng(seed).normal(size=(len(TRUE), len(strengths), CLASSES))
    return ViewOutputs(noise + np.array(strengths)[:, None] * ONE_HOT[:, None], np.full(noise.shape[:2], np.nan))


def tuned(outputs, credit=ONE_HOT):
    return tune_views(outputs, Calibration.identity(CLASSES), credit, seed=0)


def test_the_swarm_finds_a_minimum_and_is_seeded():
    def cost(point):
        return float(((point - [0.3, 0.8]) ** 2).sum())

    assert minimise(cost, 2, seed=0) == pytest.approx([0.3, 0.8], abs=0.05)
    assert minimise(cost, 2, seed=1).tolist() == minimise(cost, 2, seed=1).tolist()
    assert minimise(cost, 2, seed=1).tolist() != minimise(cost, 2, seed=2).tolist()


def test_the_scale_stops_where_crops_begin_to_mislead():
    tuning = tuned(bank([1, 1, 1, 1, -3, -3, -3, -3, -3]))
    assert tuning.adopted
    assert tuning.choice.crops == 3


def test_crops_that_do_no_good_are_not_adopted():
    assert not tuned(bank([2, 0, 0, 0, 0])).adopted


@pytest.mark.parametrize(
    ("strengths", "crops"), [([9] * 5, 4), ([2, 0, 0, 0, 0], 0), ([1, 1, 1, 1, 1, 1, -0.8, -0.8, -0.8], 5)]
)
def test_a_network_that_learnt_from_crops_keeps_all_unless_fewer_are_clearly_better(strengths, crops):
    tuning = tune_views(bank(strengths), Calibration.identity(CLASSES), ONE_HOT, seed=0, learnt_crops=True)
    assert tuning.adopted * tuning.choice.crops == crops


def test_a_hard_threshold_wins_where_the_variance_marks_bad_views():
    outputs = bank([1] + [2] * 8)
    bad = np.random.default_rng(1).random((len(TRUE), 9)) < 0.6
    logits = np.where(bad[..., None], np.roll(outputs.logits, 1, axis=2), outputs.logits)
    tuning = tuned(ViewOutputs(logits, np.where(bad, -3.0, -5.0) + outputs.logits[:, ::-1, 0] / 100))
    assert (tuning.adopted, tuning.choice.rule) == (True, "certainty-hard")


def test_the_gain_is_about_true_classes_when_labels_are_wrong():
    outputs, labels = bank([2] * 6), symmetric_noise(TRUE, CLASSES, 0.3, seed=0)
    whole = outputs.logits[:, 0]
    evidence = evidence_of(whole, Labels.single(labels), allow_mistakes=True)
    credit = evidence.debiased(evidence.calibration(whole).probabilities(whole))
    true_gain = tuned(outputs).gain
    assert tuned(outputs, credit).gain == pytest.approx(true_gain, rel=0.25)
    assert tuned(outputs, np.eye(CLASSES)[labels]).gain < 0.75 * true_gain


def test_the_first_crops_of_a_bank_keep_their_names():
    crops = Crops(16, 0.4, True)
    assert all(crops.first(count).name(view) == crops.name(view) for count in range(1, 17) for view in range(count + 1))


def test_the_median_thresholds_leave_out_the_views_that_were_not_drawn():
    rows = np.random.default_rng(0).normal(size=(30, 4, 4)).astype(np.float32)
    rows[::3, 2:] = np.nan
    outputs, calibration = ViewOutputs.of_rows(rows), Calibration.identity(3)
    ballots = Ballots.of(outputs, calibration)
    medians = {"confidence-hard": np.nanmedian(ballots.confidence), "certainty-hard": np.nanmedian(ballots.certainty)}
    assert median_thresholds(outputs, calibration) == pytest.approx(medians)
