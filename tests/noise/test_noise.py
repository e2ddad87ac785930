from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import simulation
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax

import dubio
from dubio._noise import fit
from dubio._noise.calibration import Calibration
from dubio._noise.fit import evidence_of, fit_noise
from dubio._noise.inputs import read_inputs
from dubio._noise.issues import find_label_issues, flag_threshold
from dubio._noise.labels import Labels, Review, design_effect
from dubio._noise.likelihood import Likelihood, Observations, Parameters
from dubio._noise.synthetic import asymmetric_noise, symmetric_noise
from dubio._selective.metrics import expected_calibration_error
from simulated import calibrated_logits, calibrated_probabilities, f1


def small_case():
    """Twenty images, of which half have a second vote and three are checked."""
    (logits, true), random = calibrated_logits(20, 3, 1.5, seed=0), np.random.default_rng(0)
    image, checked = np.r_[0:20, 0:10], np.where(np.arange(20) % 7 == 0, true, -1)
    given = symmetric_noise(true[image], 3, 0.4, seed=1)
    labels = Labels(image, given, np.arange(30) // 20, checked, np.arange(20), Review.by_user(20))
    arrays = (random.normal(0, 0.5, size) for size in (3, 3, 2, 2))
    return Parameters(-0.3, 0.4, 0.5, -1.0, *arrays), Observations.of(
        logits, labels, 2.0, 1.2, np.array([[0, 2], [1, 0]])
    )


def literal_label_chance(parameters, z, true, given, annotator):
    others = [k for k in range(3) if k != true]
    hardness = np.clip(1.2 - (z[true] - max(z[others])), -3, 3)
    wrong = expit(-1 + parameters.class_log_odds[true] + parameters.annotator_log_odds[annotator] + 0.4 * hardness)
    affinity = dict(zip([(0, 1), (2, 0)], parameters.pair_affinity, strict=True))
    confusion = {k: np.exp(affinity.get((true, k), 0) + 0.5 * z[k]) for k in others}
    return 1 - wrong if given == true else wrong * confusion[given] / sum(confusion.values())


def test_the_likelihood_and_the_posterior_equal_the_literal_ones():
    parameters, observations = small_case()
    labels, found, total, transition = (
        observations.labels,
        Likelihood(parameters, observations, outlier_share=0.1),
        0,
        np.zeros((3, 3)),
    )
    for image, z in enumerate(observations.logits):
        prior = 0.9 * softmax(z / np.exp(-0.3) + parameters.offsets) + 0.1 / 3
        joint = prior * [labels.checked[image] in (-1, true) for true in range(3)]
        for given, annotator in np.column_stack([labels.label, labels.annotator])[labels.image == image]:
            chances = np.array(
                [[literal_label_chance(parameters, z, y, g, annotator) for g in range(3)] for y in range(3)]
            )
            joint, transition = joint * chances[:, given], transition + prior[:, None] * chances
        assert found.posterior[image] == pytest.approx(joint / joint.sum())
        total += np.log(joint.sum())
    assert found.log_likelihood == pytest.approx(total)
    assert found.transition() == pytest.approx(transition / transition.sum(1, keepdims=True))


def test_parts_and_single_votes_change_nothing(monkeypatch):
    parameters, observations = small_case()
    whole = fit._Objective(observations, dependence=1.5, outlier_share=0.1).with_gradient(parameters, 0.3)
    monkeypatch.setattr("dubio._noise.likelihood._CELLS_AT_ONCE", 15)
    parts = fit._Objective(observations := small_case()[1], dependence=1.5, outlier_share=0.1).with_gradient(
        parameters, 0.3
    )
    assert {part.labels.one_each for part in observations.parts} == {True, False}
    assert np.hstack(parts) == pytest.approx(np.hstack(whole))


def test_the_gradient_equals_finite_differences():
    parameters, observations = small_case()
    objective = fit._Objective(
        observations, dependence=1.5, structure_penalty=2.0, outlier_share=0.1, noise_penalty=0.05
    )
    expected = approx_fprime(parameters.vector(), lambda at: objective.with_gradient(parameters.at(at), 0.3)[0])
    assert objective.with_gradient(parameters, 0.3)[1] == pytest.approx(expected, abs=1e-4)


def test_a_network_that_gives_every_image_the_same_answer_is_not_believed():
    labels = np.arange(70) % 7
    logits = np.random.default_rng(0).normal([0, -1, -2, 0.1, -3, -1, -2], 1e-4, (70, 7))
    likelihood = 0.002 + 0.986 * np.eye(7)[labels]
    assert Calibration.fitted(logits, likelihood, 1.0).probabilities(logits).max() < 0.3


@pytest.mark.parametrize("images", [20, 200])
def test_easy_images_make_it_only_as_sure_as_their_number_allows(images):
    probabilities, true = calibrated_probabilities(images, 3, 9, seed=0)
    doubt = 1 - dubio.NoiseModel(true, probabilities).calibrate(probabilities).max(1).mean()
    assert 0.2 / images < doubt < 2 / images


def test_a_model_whose_errors_come_in_groups_does_not_win_by_it():
    logits, true = calibrated_logits(600, 5, 4, seed=0)
    labels = replace(Labels.single(symmetric_noise(true, 5, 0.2, seed=0)), groups=np.arange(600) // 20)
    worse = np.where(labels.groups[:, None] < 6, np.roll(logits, 1, axis=0), logits)
    own, other = (fit.held_out_fit(each, labels, allow_mistakes=True)[0] for each in (logits, worse))
    assert own > other + 20


def test_flags_have_the_highest_expected_f1():
    scores = np.random.default_rng(0).beta(0.5, 1, 200)
    best = max(scores, key=lambda bar: 2 * scores[scores >= bar].sum() / ((scores >= bar).sum() + scores.sum()))
    assert np.array_equal(scores >= flag_threshold(scores), scores >= best)


def test_copies_count_once_and_unrelated_images_in_full():
    values, groups = np.random.default_rng(0).random(2000) < 0.3, np.arange(2000) // 5
    assert design_effect(values, groups) == pytest.approx(1, abs=0.15)
    assert design_effect(values[groups], groups) == pytest.approx(5)
    assert design_effect(np.zeros(2000), groups) == pytest.approx(5)


@pytest.mark.parametrize(("classes", "images", "separation"), [(2, 2000, 2.5), (10, 2000, 3.5), (200, 3000, 5)])
@pytest.mark.parametrize("rate", [0, 0.25])
def test_it_holds_from_2_to_200_classes(classes, images, separation, rate):
    logits, true = calibrated_logits(images, classes, separation, seed=classes)
    labels = symmetric_noise(true, classes, rate, seed=0)
    too_timid = softmax(logits / 3, axis=1)
    model = dubio.NoiseModel(labels, too_timid)
    flagged = model.label_issues().sort_index().flagged.to_numpy()
    calibrated = model.calibrate(too_timid)

    assert model.wrong_share == pytest.approx((labels != true).mean(), abs=0.02)
    assert expected_calibration_error(calibrated.max(1), calibrated.argmax(1) == true, 15) < 0.03
    assert f1(flagged, labels != true) > 0.88 if rate else flagged.mean() < 0.01


def test_look_alike_classes_are_found():
    probabilities, true = calibrated_probabilities(3000, 5, 3, seed=0)
    model = dubio.NoiseModel(asymmetric_noise(true, {0: 1, 2: 3}, 0.4, seed=0), probabilities)
    expected = np.eye(5)
    expected[0, :2] = expected[2, 2:4] = 0.6, 0.4
    assert model.transition == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("seed", range(4))
def test_classes_that_swap_two_fifths_of_their_labels_are_not_merged(seed):
    logits, true = calibrated_logits(3200, 8, 3, seed)
    given = asymmetric_noise(true, {each: each ^ 1 for each in range(8)}, 0.4, seed)
    logits[:, ::2] = logits[:, 1::2] = logits.reshape(-1, 4, 2).max(2)  # A head on such labels hardly parts the two.
    logits += 0.2 * calibrated_logits(3200, 8, 3, seed)[0]
    answers = fit_noise(logits, Labels.single(given), cautious=False).calibration.logits(logits).argmax(1)
    assert min(np.mean(answers[true == each] == each) for each in range(8)) > 0.6


@pytest.mark.parametrize(("kept", "expected"), [((92, 70), []), ((100, 90), [[0, 1], [1, 0]])])
def test_two_classes_that_swap_labels_get_an_affinity_in_both_directions_or_in_neither(kept, expected):
    """With the first counts, one class's label clearly leads among its surest images, and the other's does not."""
    answers, surest = np.repeat([0, 1], 300), np.tile(np.arange(300), 2)
    own = np.where(surest < 150, surest < np.repeat(kept, 300), surest < 320 - np.repeat(kept, 300))
    logits = np.eye(2)[answers] * (4 - surest / 100)[:, None]
    assert fit_noise(logits, Labels.single(np.where(own, answers, 1 - answers))).pairs.T.tolist() == expected


def test_a_rare_class_is_neither_condemned_nor_spared():
    probabilities, true = calibrated_probabilities(3000, 4, 3.5, seed=0, shares=[0.8, 0.15, 0.04, 0.01])
    labels = symmetric_noise(true, 4, 0.1, seed=0)
    flagged = dubio.NoiseModel(labels, probabilities).label_issues().sort_index().flagged.to_numpy()
    assert flagged[(true == 3) & (labels == 3)].mean() < 0.2
    assert flagged[(true != 3) & (labels == 3)].mean() > 0.9


@pytest.mark.parametrize("share", [0.5, 0.25])
def test_classes_that_the_model_cannot_tell_apart_keep_their_labels(share):
    logits, true = calibrated_logits(3000, 4, 4, seed=0)
    random = np.random.default_rng(1)
    labels = np.where((true == 0) & (random.random(3000) < share), 4, true)
    twin = logits[:, 0] + random.normal(0, 0.5, 3000) - 3
    model = dubio.NoiseModel(labels, softmax(np.column_stack([logits, twin]), axis=1))
    assert model.label_issues().flagged.mean() < 0.005
    assert model.accuracy()[0] == pytest.approx(1 - share / 4, abs=0.03)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_knows_nothing_does_not_blame_the_labels(classes, seed):
    random = np.random.default_rng(seed)
    model = dubio.NoiseModel(random.integers(0, classes, 500), random.dirichlet(np.ones(classes), 500))
    assert not model.label_issues().flagged.any()
    assert model.accuracy()[0] == pytest.approx(1 / classes, abs=0.08)


def test_a_weak_model_of_many_classes_does_not_condemn_the_labels():
    logits, true = calibrated_logits(1500, 60, 1.6, seed=0)
    model = dubio.NoiseModel(true, softmax(logits, axis=1))
    assert model.wrong_share < 0.03
    assert model.label_issues().flagged.mean() < 0.03


@pytest.mark.parametrize("images", [60, 200, 2000])
def test_a_few_mistakes_between_two_easy_classes_are_found(images):
    logits, true = calibrated_logits(images, 2, 9, seed=0)
    labels = np.where(np.arange(images) < images // 20, 1 - true, true)
    flagged = dubio.NoiseModel(labels, softmax(logits / 25, axis=1)).label_issues().sort_index().flagged
    assert (flagged == (labels != true)).all()


def test_the_threshold_keeps_its_aim_before_checks():
    errors = []
    for seed in range(10):
        probabilities, true = calibrated_probabilities(21_000, 5, 2.5, seed)
        model = dubio.NoiseModel(symmetric_noise(true[:1000], 5, 0.3, seed + 99), probabilities[:1000])
        new = model.calibrate(probabilities[1000:])
        right, answered = new.argmax(1) == true[1000:], new.max(1) >= model.threshold(0.05)
        errors.append(1 - right[answered].mean() if answered.any() else np.nan)
    assert np.isfinite(errors).sum() >= 8
    assert np.nanmax(errors) < 0.06


def test_mistakes_on_hard_images_are_noticed_only_where_they_are():
    slopes, random = [], np.random.default_rng(0)
    for world in (simulation.World(noise=noise) for noise in ("uniform", "people")):
        logits, true = world.images_of(6000, random)
        noise = fit_noise(logits, Labels.single(world.labels_of(logits, true, random)), cautious=False)
        slopes.append(noise.scenarios[0].parameters.hardness_slope)
    assert slopes[0] < 0.1 < 0.3 < slopes[1]


@pytest.mark.parametrize("allow_mistakes", [True, False])
@pytest.mark.parametrize("shift", [0, 1], ids=["all right", "all wrong"])
def test_six_images_give_a_finite_temperature(allow_mistakes, shift):
    true = np.arange(6) % 3
    logits, labels = 5.0 * np.eye(3)[true], Labels.single((true + shift) % 3)
    assert 0.01 < evidence_of(logits, labels, allow_mistakes=allow_mistakes).calibration(logits).temperature < 100


def test_checked_labels_and_a_class_of_one_image_are_never_flagged():
    true = np.arange(200) % 2
    labels = true.copy()
    labels[:10], labels[10] = 1 - true[:10], 2
    probabilities = softmax(np.random.default_rng(0).normal(size=(200, 3)) + 9 * np.eye(3)[true], axis=1)
    issues = (
        dubio.NoiseModel(labels, probabilities, checked=np.where(np.arange(200) < 5, true, -1))
        .label_issues()
        .sort_index()
    )
    assert np.flatnonzero(issues.flagged).tolist() == [5, 6, 7, 8, 9]
    assert issues.suggested[:10].tolist() == true[:10].tolist()


def test_correcting_the_worst_half_leaves_the_rest_to_be_found():
    probabilities, true = calibrated_probabilities(2000, 10, 3.3, seed=0)
    labels = symmetric_noise(true, 10, 0.2, seed=0)
    reviewed = np.isin(np.arange(2000), dubio.NoiseModel(labels, probabilities).label_issues().index[:250])
    model, left = (
        dubio.NoiseModel(labels, probabilities, checked=np.where(reviewed, true, np.nan)),
        (labels != true) & ~reviewed,
    )
    assert model.wrong_share == pytest.approx(left.mean(), abs=0.015)
    assert f1(model.label_issues().sort_index().flagged.to_numpy(), left) > 0.8


def test_a_hundred_checks_overrule_a_model_that_is_sure_and_wrong():
    world, random = simulation.World(images=3000, separation=4, blind=0.1, rate=0), np.random.default_rng(0)
    logits, true = world.images_of(3000, random)
    alone = dubio.NoiseModel(true, world.probabilities(logits))
    some = random.choice(alone.label_issues().index[:400], 100, replace=False)
    checked = dubio.NoiseModel(
        true, world.probabilities(logits), checked=np.where(np.isin(np.arange(3000), some), true, -1)
    )
    assert checked.wrong_share < 0.01 < 0.06 < alone.wrong_share
    assert checked.accuracy()[0] < alone.accuracy()[0] - 0.03


def test_recording_only_the_mistakes_does_not_inflate_the_estimate():
    probabilities, true = calibrated_probabilities(2000, 5, 2, seed=0)
    labels = symmetric_noise(true, 5, 0.2, seed=0)
    fixed = (labels != true) & (np.arange(2000) < 400)
    model = dubio.NoiseModel(labels, probabilities, checked=np.where(fixed, true, -1))
    assert model.wrong_share == pytest.approx(((labels != true) & ~fixed).mean(), abs=0.05)


def test_several_votes_beat_their_majority_and_may_have_gaps():
    probabilities, true = calibrated_probabilities(1500, 5, 1.5, seed=0)
    votes = np.column_stack([symmetric_noise(true, 5, rate, seed) for seed, rate in enumerate((0.05, 0.5, 0.5))])
    majority = np.eye(5)[votes].sum(1).argmax(1)
    votes[::3, 1] = -1
    issues = dubio.NoiseModel(votes, probabilities).label_issues()
    assert len(issues) == (votes >= 0).sum()
    assert issues.groupby(level=0).suggested.nunique().max() == 1
    assert (issues.groupby(level=0).suggested.first() == true).mean() > (majority == true).mean() + 0.1


def test_repeating_a_vote_adds_no_evidence():
    logits, true = calibrated_logits(300, 3, 2, seed=0)
    once = Labels.single(symmetric_noise(true, 3, 0.2, seed=0))
    thrice = replace(once, image=once.image.repeat(3), label=once.label.repeat(3), annotator=once.annotator.repeat(3))
    first, second = (fit_noise(logits, each, cautious=False).posterior(logits, each) for each in (once, thrice))
    assert first == pytest.approx(second, abs=0.02)


@pytest.mark.parametrize(
    "name",
    [
        "2 classes at 99:1, 5% of the common one wrong",
        "20 classes at 30:1",
        "40 scenes of 5 frames, 2 look-alike classes, clean",
        "200 scenes of 5 frames",
        "a weak model",
        "probabilities of 0 and 1, clean labels",
    ],
)
def test_a_slice_of_the_simulation(name):
    trials = [simulation.trial(simulation.WORLDS[name], seed, (0, 100)) for seed in range(5)]
    assert sum(each[100]["accuracy_holds"] for each in trials) >= 4
    assert sum(each[100]["wrong_holds"] for each in trials) >= 4
    assert sum(each[0]["broken"] for each in trials) <= 1
    assert all((each[100]["error"] or 0) <= 0.065 for each in trials)
    if "clean" in name:
        assert np.mean([each[0]["flagged"] for each in trials]) < 0.01


@pytest.mark.parametrize(
    ("labels", "probabilities", "message"),
    [
        ([0, 1], [[2.0, -1], [0, 3]], "apply softmax"),
        ([0, 1], [[np.nan, 1], [0, 1]], "holds NaN"),
        ([0, 1], [0.2, 0.9], r"\[images, classes\]"),
        ([0], [[1.0, 0], [0, 1]], "Expected 2 `labels`"),
        (["cat", "dog"], [[1.0, 0], [0, 1]], r"pd\.DataFrame\(probabilities, columns="),
        ([1, 2], [[1.0, 0], [0, 1]], "0 to 1"),
        ([-1, 1], [[1.0, 0], [0, 1]], "holds '-1'"),
        (["cat", "cow"], pd.DataFrame({"cat": [1.0, 0], "dog": [0, 1.0]}), "its headers, 'cat'"),
        ([[1, 1, 0], [0, 0, 1]], [[1.0, 0, 0], [0, 0, 1]], "several classes"),
        ([[1, 0], [0, 1]], [[1.0, 0, 0], [0, 0, 1]], "one-hot with 2 columns"),
        (pd.Series([[0], [0, 1]]), [[1.0, 0], [0, 1]], "must hold one class"),
        (pd.Series([0, 1], list("ab")), pd.DataFrame(np.eye(2), list("ba")), r"probabilities\.loc\[labels\.index\]"),
    ],
)
def test_bad_arrays_are_explained(labels, probabilities, message):
    with pytest.raises(dubio.DubioError, match=message):
        dubio.NoiseModel(labels, probabilities)


TRUE = np.arange(150) % 3
CHANCES = np.random.default_rng(0).dirichlet([0.3] * 3, 150) / 4 + 3 / 4 * np.eye(3)[TRUE]
NAMES, TURNED = np.array(["cat", "dog", "eel"]), [2, 0, 1]
NAMED = pd.DataFrame(CHANCES, columns=NAMES).iloc[:, TURNED]


@pytest.mark.parametrize(
    ("labels", "probabilities"),
    [
        (np.eye(3)[TRUE], CHANCES),
        (np.eye(3, dtype=bool)[TRUE], pd.DataFrame(CHANCES, columns=NAMES).astype("Float64")),
        (np.eye(2, dtype=int)[TRUE % 2], np.eye(2)[TRUE % 2]),
        (pd.get_dummies(NAMES[TRUE]), NAMED),
        (pd.get_dummies(TRUE).iloc[:, TURNED], CHANCES),
        (pd.Series(TRUE, dtype="Int64"), CHANCES),
        (pd.Categorical(NAMES[TRUE]), NAMED),
        (TRUE, pd.DataFrame(CHANCES).iloc[:, TURNED]),
        (TRUE, pd.DataFrame(CHANCES).iloc[:, TURNED].rename(columns=str)),
        (TRUE + 1, pd.DataFrame(CHANCES, columns=[1, 2, 3])),
        (TRUE, pd.DataFrame(CHANCES, columns=NAMES)),
    ],
)
def test_right_labels_in_any_form_name_the_likeliest_column(labels, probabilities):
    inputs = read_inputs(labels, probabilities, None, None)
    assert inputs.labels.label.tolist() == inputs.probabilities.argmax(1).tolist()


@pytest.mark.parametrize(
    ("names", "kind", "probabilities"), [(np.arange(3), "Int64", CHANCES), (NAMES, "string", NAMED)]
)
def test_missing_votes_and_checks_in_pandas_types(names, kind, probabilities):
    votes = pd.DataFrame({"ann": names[TRUE], "bob": names[TRUE]}, dtype=kind)
    votes.loc[10:, "bob"] = pd.NA
    inputs = read_inputs(votes, probabilities, votes.bob, None)
    assert inputs.classes[inputs.labels.label].tolist() == names[TRUE[inputs.labels.image]].tolist()
    assert (len(inputs.labels.label), (inputs.labels.checked >= 0).sum()) == (160, 10)


@pytest.mark.parametrize("empty", [0, np.nan])
def test_an_empty_one_hot_row_is_no_label(empty):
    one_hot = np.eye(2)[TRUE % 2]
    labels = np.where(np.arange(150)[:, None] < 10, empty, one_hot)
    found = read_inputs(labels, pd.DataFrame(one_hot, columns=NAMES[:2]), TRUE % 2, None).labels
    assert (found.label.tolist(), found.checked.tolist()) == (list(TRUE[10:] % 2), list(TRUE % 2))


def test_results_use_the_names_and_the_column_order_that_came():
    given = np.where(np.arange(150) < 15, (TRUE + 1) % 3, TRUE)
    model = dubio.NoiseModel(NAMES[given], NAMED)
    flagged = model.label_issues().query("flagged").sort_index()
    assert (flagged.given.tolist(), flagged.suggested.tolist()) == (list(NAMES[given[:15]]), list(NAMES[TRUE[:15]]))
    np.testing.assert_allclose(model.calibrate(NAMED[NAMES])[:, TURNED], model.calibrate(NAMED))


@pytest.mark.parametrize("order", [TURNED, [1, 0, 2]])
def test_columns_in_another_order_are_refused_until_they_are_named(order):
    for probabilities in (CHANCES[:, order], pd.DataFrame(CHANCES[:, order], columns=NAMES[order])):
        with pytest.raises(dubio.DubioError, match="another order than the labels"):
            dubio.NoiseModel(TRUE, probabilities)
    assert not dubio.NoiseModel(TRUE, pd.DataFrame(CHANCES[:, order], columns=order)).label_issues().flagged.any()


@pytest.mark.parametrize("classes", [2, 10, 200])
def test_a_useless_classifier_is_not_taken_for_another_order(classes):
    random = np.random.default_rng(0)
    for shares in random.dirichlet(np.ones(classes), 10):
        labels = random.choice(classes, 1000, p=shares)
        for probabilities in (random.dirichlet(np.ones(classes), 1000), np.eye(classes)[[0] * 1000]):
            assert read_inputs(labels, probabilities, None, None).labels.label.tolist() == labels.tolist()


def test_counts_of_votes_are_refused_with_a_line_that_converts_them():
    counts = 2 * np.eye(3, dtype=int)[TRUE]
    with pytest.raises(dubio.DubioError, match="count of votes") as caught:
        dubio.NoiseModel(counts, CHANCES)
    votes = eval(str(caught.value).split("`")[-2], {"pd": pd, "np": np, "labels": counts})
    assert read_inputs(votes, CHANCES, None, None).labels.label.tolist() == TRUE.repeat(2).tolist()


@pytest.mark.parametrize("classes", [2, 3])
def test_of_two_doubtful_votes_the_likelier_is_suggested_and_not_flagged(classes):
    image, given = np.repeat(np.arange(20), 2), np.arange(40) % 2
    labels = Labels(image, given, given, np.full(20, -1), np.arange(20), Review.by_user(20))
    issues = find_label_issues(np.tile([0.45, 0.55, 0][:classes], (20, 1)), labels, image, given)
    assert issues.flagged.tolist() == [True, False] * 20
    assert set(issues.suggested) == {1}


def test_counted_votes_give_the_start_that_as_many_rows_give():
    (logits, true), random = calibrated_logits(300, 4, 3, seed=0), np.random.default_rng(0)
    image, people = np.repeat(np.arange(300), 2), np.tile([5, 1], 300)
    label = np.column_stack([true, (true + (random.random(300) < 0.8)) % 4]).ravel()
    counted = Labels(image, label, np.zeros(600, int), np.full(300, -1), np.arange(300), Review.by_user(300), people)
    rows = replace(
        counted, image=image.repeat(people), label=label.repeat(people), annotator=np.arange(1800) % 6, people=None
    )
    first, second = (fit._noisy_start(fit._observe(logits, each, 10_000)[1], 1) for each in (counted, rows))
    assert len(first.pair_affinity)
    assert first.vector() == pytest.approx(second.vector())
