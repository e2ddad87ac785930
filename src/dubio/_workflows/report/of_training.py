"""The report that every run holds."""

import numpy as np

from dubio._workflows import summary
from dubio._workflows.report.charts import Chart, diagnostic_charts, error_chart, training_charts
from dubio._workflows.report.page import Headline, Page, error_rates
from dubio._workflows.run import Run

_FEWEST_PLOTTED = 0.1  # of the images; the bound on fewer answers is too wide to share an axis


def training_report(run: Run) -> str:
    estimate, verdicts, max_error = run.estimate, run.seen.verdicts, run.settings.max_error
    return Page(
        training=True,
        subtitle=summary.describe_model(run),
        accuracy=Headline(f"{estimate.accuracy.estimate:.1%}", "estimated", summary.describe_accuracy(run)),
        labels=Headline(f"{verdicts.flagged.sum():,}", "estimated", summary.describe_labels(run)),
        answers={rate: _answers(run, rate) for rate in error_rates(max_error)},
        max_error=max_error,
        classes=run.classes,
        given=verdicts.given,
        mix_ups=np.column_stack([verdicts.given, verdicts.suggested])[verdicts.flagged],
        diagnostics=estimate.diagnostics,
        charts=[
            _error_chart(run),
            *diagnostic_charts(estimate.diagnostics, "Estimated on held-out images."),
            *training_charts(run.history),
        ],
        views=summary.describe_views(run),
        gallery=run.gallery,
    ).html()


def _answers(run: Run, max_error: float) -> Headline:
    level = run.promise.level(max_error)
    share = 0 if level is None else run.promise.answered[level]
    return Headline(f"{share:.0%}", run.promise.kind, summary.describe_answers(run, max_error))


def _error_chart(run: Run) -> Chart:
    promise = run.promise
    shown = promise.answered >= _FEWEST_PLOTTED
    lines = {
        name: zip(promise.answered[shown], errors[shown].clip(0, 1), strict=True)
        for name, errors in (("Expected", promise.errors), (f"Upper bound ({promise.kind})", promise.bounds))
    }
    return error_chart(lines, "The promise keeps the upper bound under the accepted error.", run.settings.max_error)
