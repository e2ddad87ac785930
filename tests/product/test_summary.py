from dataclasses import replace

import numpy as np
import pytest

import dubio
from dubio._run.summary import describe_run
from dubio._selective.estimation import Accuracy

WARNINGS = ("far too low", "rougher than its interval", "Many more may be wrong")


@pytest.mark.parametrize(
    ("accuracy", "wrong", "follow_hardness", "expected"),
    [
        (0.9, 0.02, False, []),
        (0.9, 0.25, False, ["far too low"]),
        (0.9, 0.25, True, ["rougher than its interval"]),
        (0.5, 0.0, False, ["Many more may be wrong"]),
    ],
)
def test_the_summary_warns_where_labels_alone_mislead(shop, accuracy, wrong, follow_hardness, expected):
    run = dubio.load(shop.run)._run
    issues = replace(run.training_images.issues, score=np.full_like(run.training_images.issues.score, wrong))
    interval = Accuracy(accuracy, accuracy - 0.01, accuracy + 0.01)
    estimate = replace(run.estimate, accuracy=interval, mistakes_follow_hardness=follow_hardness)
    summary = describe_run(replace(run, training_images=replace(run.training_images, issues=issues), estimate=estimate))
    assert [warning for warning in WARNINGS if warning in summary] == expected
