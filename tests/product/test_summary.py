from dataclasses import replace

import numpy as np
import pytest

import dubio
from dubio._noise.model import Interval
from dubio._run.summary import describe_run


@pytest.fixture(scope="module")
def trained(shop):
    return dubio.load(shop.run)._run


@pytest.mark.parametrize(
    ("share", "expected", "advises_checks"),
    [
        (Interval(0.0, 0.0, 0.01), "About 0.0% look wrong (between 0.0% and 1.0%)", False),
        (Interval(0.0, 0.0, 0.3), "cannot tell how many are wrong: between 0.0% and 30.0%", True),
        (Interval(0.3, 0.22, 0.4), "About 30.0% look wrong (between 22.0% and 40.0%)", True),
    ],
)
def test_a_wide_range_is_not_passed_off_as_a_figure(trained, share, expected, advises_checks):
    summary = describe_run(replace(trained, label_quality=replace(trained.label_quality, wrong_share=share)))
    assert expected in summary
    assert ("Checking about 100" in summary) == advises_checks


def test_a_class_that_is_given_up_is_named(trained):
    assert "seldom" not in describe_run(trained)
    figures = replace(trained.estimate.diagnostics, images=np.array([10.0, 80, 10]), right=np.array([9.0, 80, 0]))
    summary = describe_run(replace(trained, estimate=replace(trained.estimate, diagnostics=figures)))
    for words in ("Always answering 'green' would get 80.0%", "seldom answered rightly: 'red'.", "--balance"):
        assert words in summary
