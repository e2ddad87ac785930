"""The report of `dubio evaluate --report`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dubio._console import counted, note
from dubio._errors import DubioError
from dubio._files import replacing_text, writing
from dubio._processes import from_main
from dubio._report.charts import Chart, diagnostic_charts, error_chart
from dubio._report.gallery import Card, pictured_then_named, shared_gallery
from dubio._report.page import Headline, Page, error_rates
from dubio._run import summary
from dubio._run.evaluation import Evaluation
from dubio._run.fitting import ViewSample, widest_plan
from dubio._selective.metrics import accuracy_by_views, diagnose
from dubio._selective.risk import levels, sums_above

_SIGNATURE = b'<meta name="generator" content="dubio evaluate">'


def check_report_file(file: Path) -> None:
    """An earlier evaluation may be replaced, and nothing else."""
    with writing(file):
        if file.is_dir():
            raise DubioError(f"{file} is a folder. Give --report a file name, such as {file / 'test.html'}.")
        if file.is_file():
            with file.open("rb") as existing:
                if (start := existing.read(1000)) and _SIGNATURE not in start:
                    raise DubioError(f"{file} exists, and is not an evaluation's report. Choose another --report.")


def write_evaluation_report(evaluation: Evaluation, bins: int, file: Path) -> None:
    scored, plan, drawn = evaluation.scored, evaluation.predictor.plan, evaluation.drawn
    if plan.whole_only:  # The report shows what crops would have done.
        plan = widest_plan(scored.whole, evaluation.run.settings)
        drawn = scored.draw(plan)

    def write() -> None:
        html = _page(evaluation, evaluation.scores(bins), ViewSample(scored.images, plan.crops, drawn)).html()
        with replacing_text(file) as stream:
            stream.write(html)

    from_main(write)
    note(f"Wrote {file}.")


def _page(evaluation: Evaluation, scores: dict[str, Any], view_sample: ViewSample) -> Page:
    predictor, answers, images = evaluation.predictor, evaluation.answers, evaluation.scored.images
    run, confidence, wrong = evaluation.run, answers.confidence, np.flatnonzero(~evaluation.right)
    wrong = wrong[np.argsort(-confidence[wrong], kind="stable")]
    cards = [
        Card(
            images.names[i],
            run.classes[images.labels[i]],
            run.classes[answers.labels[i]],
            float(confidence[i]),
            mark,
            "",
        )
        for i, mark in zip(wrong, evaluation.status[wrong].tolist(), strict=True)
    ]
    truth = np.eye(len(run.classes), dtype=np.float32)[images.labels]
    by_views = accuracy_by_views(view_sample.drawn, run.calibration, truth)
    diagnostics = diagnose(evaluation.drawn, answers, truth, truth, by_views)
    gallery = shared_gallery(evaluation.dataset, view_sample, run.calibration, evaluation.scored.extractor.image_size)
    accuracy = [
        f"On {counted(len(images), 'image')}, taking their labels as true.",
        f"Confidence and accuracy differ by {100 * scores['ece']:.1f} points on average (ECE).",
        *evaluation.warnings(),
    ]
    unmarked = int(np.sum(evaluation.status[wrong] == "ok"))
    mistakes = [f"{len(wrong) - unmarked:,} of them are marked unsure or unfamiliar, and {unmarked:,} ok."]
    return Page(
        training=False,
        subtitle=summary.describe_model(run),
        accuracy=Headline(f"{scores['accuracy']:.1%}", "measured", accuracy),
        labels=Headline(f"{len(wrong):,}", "measured", mistakes),
        answers={rate: _answers(evaluation, rate) for rate in error_rates(predictor.max_error)},
        max_error=predictor.max_error,
        classes=run.classes,
        given=images.labels,
        mix_ups=np.column_stack([images.labels, answers.labels])[wrong],
        diagnostics=diagnostics,
        charts=[_error_chart(evaluation), *diagnostic_charts(diagnostics, "Measured on these images.")],
        views=f"The answers above took {scores['mean_views']:.2f} views an image on average.",
        gallery=replace(gallery, cards=pictured_then_named(cards, images.take(wrong))),
    )


def _answers(evaluation: Evaluation, max_error: float) -> Headline:
    threshold = evaluation.run.risk.threshold(max_error)
    answered = (evaluation.answers.confidence >= threshold) & (evaluation.status != "unfamiliar")
    lines = ["It answers none of these images."]
    if answered.any():
        error = np.mean(~evaluation.right[answered])
        lines = [f"It answers {counted(int(answered.sum()), 'image')}, and {error:.1%} of those answers are wrong."]
    promised = f"The promise, at most {summary.percent(max_error)}, was {evaluation.predictor.promise}."
    return Headline(f"{answered.mean():.0%}", "measured", [*lines, promised])


def _error_chart(evaluation: Evaluation) -> Chart:
    confidence = evaluation.answers.confidence
    thresholds = levels(confidence)
    counts, wrong = (sums_above(confidence, thresholds, each) for each in (np.ones(len(confidence)), ~evaluation.right))
    line = zip(counts / len(confidence), wrong / counts, strict=True)
    return error_chart({"Measured": line}, "Measured on these images.", evaluation.predictor.max_error)
