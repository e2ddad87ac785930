import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom

from dubio._noise.truth import NO_LABEL, OTHER_CLASS
from dubio._selective.baseline import Baseline
from dubio._selective.drift import Tally, changes_in_answers, first_broken, judge_batches, tallies
from dubio._selective.risk import CLEAR, Rule
from dubio._selective.sequential import log_excess_e_values
from dubio._tta.voting import Answers

CLASSES, RULE = ["easy", "hard", "look-alike"], Rule(0.7, {})
CENTRES = np.array([[6.0, 0], [0, 0], [0, 2]])


def draw(count, shares, seed, spread=1.0, sureness=1.0):
    random = np.random.default_rng(seed)
    true = random.choice(3, count, p=shares)
    points = CENTRES[true] * spread + random.normal(size=(count, 2))
    logits = np.log([0.7, 0.15, 0.15]) - np.square(points[:, None] - CENTRES).sum(2) / 2
    probabilities = softmax(sureness * logits, 1)
    return Answers(probabilities.argmax(1), probabilities), true


def changes(*batch):
    (answers, true), each, new = draw(2000, [0.7, 0.15, 0.15], 0), np.arange(2000), draw(*batch)[0]
    baseline = Baseline.of(answers.probabilities, answers, np.eye(3)[true], each >= 0, each, each)
    found = changes_in_answers(baseline, RULE, 0.05, CLASSES, new.labels, RULE.accepts(new), new.labels >= 0)
    return {change.kind: change.harmful for change in found}


@pytest.mark.parametrize("count", [100, 1000])
def test_more_of_the_same_is_no_change(count):
    assert sum(bool(changes(count, [0.7, 0.15, 0.15], seed)) for seed in range(1, 41)) <= 1


def test_only_a_mix_of_harder_classes_does_harm():
    assert changes(500, [0.1, 0.45, 0.45], 1) == {"class mix": True}
    assert changes(500, [0.98, 0.01, 0.01], 1) == {"class mix": False}


def test_images_that_are_harder_to_tell_apart_do_harm():
    assert any(changes(500, [0.7, 0.15, 0.15], 1, 0.5).values())


def test_the_same_answers_with_less_confidence_are_answered_less():
    assert changes(500, [0.7, 0.15, 0.15], 1, 1, 0.15) == {"answered": True}


def test_a_promise_that_just_holds_is_seldom_called_broken_at_any_size():
    """This follows every sequence of 400 answers exactly."""
    chances = np.ones(1)
    for count in range(1, 401):
        chances = np.convolve(chances, [0.95, 0.05])
        for wrong in np.flatnonzero(chances)[::-1]:
            if not first_broken([Tally("", 0.05, wrong, count, 0)], 0):
                break
            chances[wrong] = 0
    assert CLEAR / 10 < 1 - chances.sum() < CLEAR
    assert first_broken([Tally("", 0.05, 12, 40, 0)], 0)


def test_the_evidence_averages_over_higher_rates_and_first_batches():
    wrong, count, odds = np.array([0, 3, 1, 6]), np.array([30, 10, 25, 12]), (1 + 2.0 ** np.arange(-3, 8)) / 19
    ratios = binom.pmf(wrong, count, (odds / (1 + odds))[:, None]) / binom.pmf(wrong, count, 0.05)
    literal = [
        sum(ratios[:, start:end].prod(1).mean() / ((start + 1) * (start + 2)) for start in range(end))
        for end in range(1, 5)
    ]
    assert np.exp(log_excess_e_values(wrong, count, 0.05)) == pytest.approx(literal)


def nightly(failures):
    return judge_batches([[Tally("", 0.05, each, 20, 0)] for each in failures], [0] * len(failures))


def test_a_promise_that_just_holds_is_seldom_called_broken_in_a_year():
    years = np.random.default_rng(0).binomial(20, 0.05, (200, 365))
    assert np.mean([nightly(each).verdict == "broken" for each in years]) <= CLEAR


def test_small_batches_add_up_and_a_good_record_hides_no_bad_week():
    assert [nightly([0] * count).verdict for count in (1, 8)] == ["too few", "holds"]
    assert [nightly([3] * count).verdict for count in (1, 8)] == ["too few", "broken"]
    assert nightly([0] * 300 + [7]).verdict == "too few"
    found = nightly([0] * 300 + [7] * 7 + [0] * 300)
    assert (found.verdict, found.batches.start) == ("broken", 300)
    assert found.broken.failures == 0.35 * found.broken.images


def test_an_early_batch_without_labels_does_not_hold_back_later_ones():
    found = judge_batches([[Tally("", 0.05, 0, 20, 900)], [Tally("", 0.05, 0, 200, 0)]], [900, 0])
    assert (found.verdict, found.batches) == ("holds", range(1, 2))


def test_the_tallies_count_other_classes_and_missing_labels():
    answers, labels = np.array([0, 0, 0, 0, 1, 0, 1]), np.array([0, 1, OTHER_CLASS, NO_LABEL, 1, 1, NO_LABEL])
    ok = np.array([1, 1, 1, 1, 1, 0, 1], bool)
    assert tallies(answers, ok, labels, 1, 0.1, {1: 0.2}, CLASSES) == [
        Tally("", 0.1, failures=2, images=4, unchecked=3),
        Tally("hard", 0.2, failures=1, images=3, unchecked=2),
    ]
