import re
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

import dubio
from dubio._noise.spot_checks import Interval
from dubio._review.figures import advice
from dubio._run.changes import changes_since
from dubio._run.summary import describe_run
from dubio._settings import VoteRule


@pytest.fixture(scope="module")
def trained(shop):
    return dubio.load(shop.run)._run


@pytest.mark.parametrize(
    ("share", "expected", "advises_checks"),
    [
        (Interval(0.0, 0.0, 0.01), "About 0.0% are wrong (95% interval 0.0% to 1.0%)", False),
        (Interval(0.0), "How many are wrong is not known", True),
        (Interval(0.3, 0.22, 0.4), "About 30.0% are wrong (95% interval 22.0% to 40.0%)", True),
    ],
)
def test_a_wide_range_is_not_passed_off_as_a_figure(trained, share, expected, advises_checks):
    summary = describe_run(replace(trained, label_quality=replace(trained.label_quality, wrong_share=share)))
    assert expected in summary
    assert ("would measure it to within 5 points" in summary) == advises_checks


def test_the_summary_and_the_live_page_ask_for_the_same_checks(trained):
    """Each image has two votes, and the doubtful one is its second."""
    images, rows = trained.training_images, np.arange(len(trained.training_images.names))
    issues = replace(images.issues, score=np.where(rows % 2, 0.5, 0.001), flagged=np.zeros(len(rows), bool))
    images = replace(images, issues=issues, pixel_digests=[images.pixel_digests[row - row % 2] for row in rows])
    run = replace(trained, training_images=images)
    texts = describe_run(run), advice(run, np.zeros(1), 0)[0]
    in_summary, on_page = (re.search(r"About (\d+) (more )?checks", text)[1] for text in texts)
    assert in_summary == on_page


def test_nothing_is_claimed_before_checks(shop, trained):
    figures, summary = dubio.load(shop.run).figures(), describe_run(trained)
    assert [each[end] for each in figures.values() for end in ("low", "high")] == [None] * 4
    for text in (summary, (shop.run / "report.html").read_text()):
        assert "95% interval" not in text
        assert not re.search(r"\bat most\b", text.partition("<script")[0], re.IGNORECASE)


def test_a_class_that_is_given_up_is_named(trained):
    assert "seldom" not in describe_run(trained)
    figures = replace(trained.estimate.diagnostics, images=np.array([10.0, 80, 10]), right=np.array([9.0, 80, 0]))
    summary = describe_run(replace(trained, estimate=replace(trained.estimate, diagnostics=figures)))
    for words in ("Always answering 'green' would get 80.0%", "seldom answered rightly: 'red'.", "--balance"):
        assert words in summary


def test_a_run_says_how_it_differs_from_the_one_that_it_replaced(trained):
    images = trained.training_images
    given, checked = images.issues.given.copy(), np.arange(len(images.names)) < 7
    given[:4] = (given[:4] + 1) % 3
    issues = replace(images.issues, given=given, score=images.issues.score / 2)
    run = replace(trained, training_images=replace(images, issues=issues, checked=checked))
    summary, wrong = describe_run(replace(run, changes=changes_since(trained, run))), images.issues.score.sum()
    assert "4 labels fixed, 3 confirmed." in summary
    assert f"Wrong labels left: about {wrong / 2:.0f}, from {wrong:.0f}." in summary
    reverted = describe_run(replace(trained, changes=changes_since(run, trained)))
    assert "0 labels fixed." in reverted
    assert "lacks 4 corrections" in reverted
    others = replace(images, digests=[digest[::-1] for digest in images.digests])
    assert changes_since(replace(trained, training_images=others), run) is None


@pytest.mark.parametrize("rule", get_args(VoteRule))
def test_the_summary_names_no_loss_and_no_rule(trained, rule):
    plan = replace(trained.estimate.views, rule=rule, margin=1.0)
    summary = describe_run(replace(trained, estimate=replace(trained.estimate, views=plan, view_gain=0.01)))
    assert "When in doubt it also looks at up to 4 crops" in summary
    assert not any(word in summary for word in ("uanll", "frozen", "-hard"))
