"""The report of `dubio evaluate --report`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dubio._arrays import Array
from dubio._console import counted, note, quoted
from dubio._report.cards import files_gallery, runner_up
from dubio._report.charts import Chart, diagnostic_charts, error_chart, settled_chart
from dubio._report.decks import Deck, conflict_deck, describe_guess, script_data
from dubio._report.examples import view_examples
from dubio._report.explanations import Why, reasons
from dubio._report.gallery import Card, Gallery
from dubio._report.page import AtRate, Headline, Page, error_rates, write_page
from dubio._report.pictures import BUDGETS, pictured, within
from dubio._run import summary
from dubio._run.estimating import ViewSample, widest_plan
from dubio._run.evaluation import Evaluation
from dubio._run.tag_evaluation import PROMISES, TagEvaluation
from dubio._run.tag_run import NO, YES
from dubio._run.wording import percent, share_or_dash
from dubio._selective.metrics import accuracy_by_views, diagnose, diagnose_tags
from dubio._selective.risk import Rule, levels, sums_above
from dubio._selective.tags import TagAnswers
from dubio._torch_extra import has_torch
from dubio._tta.views import DrawnViews

_MOST_EXPLAINED = 40  # about 2.5 MB
_MOST_TAG_CARDS = 1_000


def write_evaluation_report(evaluation: Evaluation, trained: Gallery, bins: int, file: Path, device: str) -> None:
    scored, drawn = evaluation.known.seen, evaluation.known.drawn
    if (
        evaluation.predictor.plan.whole_only and not evaluation.run.settings.multi_label
    ):  # The report plots what crops would have done.
        drawn = scored.draw(widest_plan(scored.whole, evaluation.run.settings))

    def html() -> str:
        if isinstance(evaluation, TagEvaluation):
            return _tag_page(evaluation, trained, bins, device).html()
        page = _page(evaluation, trained, evaluation.scores(bins), drawn)
        return replace(page, reasons=_reasons(evaluation, device)).html()

    write_page(file, html)
    note(f"Wrote {file}.")


def _reasons(evaluation: Evaluation, device: str) -> list[Why | None]:
    """For the first cards of the mistakes. Only DINOv2 has heat maps without torch."""
    answers, wrong = evaluation.known.answers, _wrong(evaluation)[:_MOST_EXPLAINED]
    if not (len(wrong) and (evaluation.run.backbone.is_dinov2 or has_torch())):
        return []
    images = evaluation.known.seen.images.take(wrong)
    return reasons(evaluation.run, images.sources, answers.labels[wrong], images.labels, device)


def _wrong(evaluation: Evaluation) -> Array:
    wrong = np.flatnonzero(~evaluation.known.right)
    return wrong[np.argsort(-evaluation.known.answers.confidence[wrong], kind="stable")]


def _page(evaluation: Evaluation, trained: Gallery, scores: dict[str, Any], with_crops: DrawnViews) -> Page:
    run, predictor = evaluation.run, evaluation.predictor
    answers, images = evaluation.known.answers, evaluation.known.seen.images
    truth = np.eye(len(run.classes), dtype=np.float32)[images.labels]
    by_views = accuracy_by_views(with_crops, run.calibration, truth)
    diagnostics = diagnose(evaluation.known.drawn, answers, truth, truth, by_views)
    gallery = replace(
        files_gallery(evaluation.dataset),
        cards=_mistakes(evaluation),
        examples=view_examples(run, predictor.plan, ViewSample(images, predictor.plan.crops, evaluation.known.drawn)),
    )
    accuracy = [
        f"On {counted(len(images), 'image')}, taking their labels as true.",
        f"Confidence and accuracy differ by {100 * scores['ece']:.1f} points on average (ECE).",
        *evaluation.warnings(),
    ]
    rates = error_rates(predictor.max_error)
    decks = [Deck("mistakes", [gallery.cards], describe_guess), conflict_deck(gallery)]
    data = script_data("evaluation", run.classes, decks, trained.typical)
    # With a limit on misses, a card's confidence does not tell its status.
    accepted = np.column_stack([predictor.risk.rule(rate).accepts(answers) for rate in rates])[_wrong(evaluation)]
    for card, own in zip(data["decks"].get("mistakes", []), accepted.tolist(), strict=False):
        card["ok"] = own
    return Page(
        training=False,
        subtitle=summary.describe_model(run),
        accuracy=Headline(f"{scores['accuracy']:.1%}", "measured", accuracy),
        rates={rate: _at_rate(evaluation, rate) for rate in rates},
        max_error=predictor.max_error,
        classes=run.classes,
        given=images.labels,
        mix_ups=np.column_stack([images.labels, answers.labels])[~evaluation.known.right],
        diagnostics=diagnostics,
        charts=list(diagnostic_charts(diagnostics, "Measured on these images.")),
        views=f"The answers took {scores['mean_views']:.2f} views an image on average."
        + ("" if predictor.plan.whole_only else f" Each is {summary.VOTE_RULES[predictor.plan.rule]}."),
        gallery=gallery,
        data=data,
    )


def _mistakes(evaluation: Evaluation) -> list[Card]:
    """The most confident come first. Those for whose pictures there is no room are still named."""
    answers, images, classes = evaluation.known.answers, evaluation.known.seen.images, evaluation.run.classes
    confidence, wrong, cards = answers.confidence, _wrong(evaluation), []
    for row in wrong:
        given, answer = images.labels[row], answers.labels[row]
        mark = "unfamiliar" if evaluation.known.status[row] == "unfamiliar" else ""
        other = runner_up(answers.probabilities[row], classes, answer)
        cards.append(Card(images.names[row], classes[given], classes[answer], float(confidence[row]), mark, "", other))
    shown = pictured(cards, images.take(wrong).sources, BUDGETS["cards"])
    return shown + within(cards[len(shown) :], BUDGETS["unlabelled"])


def _at_rate(evaluation: Evaluation, max_error: float) -> AtRate:
    rule, wrong = evaluation.predictor.risk.rule(max_error), ~evaluation.of_all(lambda part: part.right)
    answered = evaluation.answered(rule)
    lines, chosen = ["It answers none of these images."], None
    if answered.any():
        chosen = float(answered.mean()), float(wrong[answered].mean())
        lines = [f"It answers {counted(int(answered.sum()), 'image')}, and {chosen[1]:.1%} of those answers are wrong."]
    rate, certified = percent(max_error), evaluation.predictor.promise == "certified"
    lines.append(f"The promise, at most {rate}, was certified." if certified else f"The aim, {rate}, was estimated.")
    labels = evaluation.of_all(lambda part: part.seen.images.labels)
    for name, limit in evaluation.predictor.max_miss.items():
        own = labels == evaluation.run.classes.index(name)
        missed = f"{np.sum(own & answered & wrong):,} of {counted(int(own.sum()), 'image')} of {quoted([name])}"
        lines.append(f"It misses {missed}, where {percent(limit)} is accepted.")
    lines += evaluation.run.warnings()
    if evaluation.refuted(max_error):
        lines.append(summary.REFUTED)
    marked = (
        f"{np.sum(wrong & ~answered):,} of them are marked unsure or unfamiliar, and {np.sum(wrong & answered):,} ok."
    )
    others = (
        [f"That includes {len(evaluation.others.seen):,} of classes that the model lacks."] if evaluation.others else []
    )
    return AtRate(
        Headline(f"{wrong.sum():,}", "measured", [marked, *others]),
        Headline(f"{answered.mean():.0%}", "measured", lines),
        _error_chart(evaluation, wrong, max_error, chosen),
    )


def _error_chart(evaluation: Evaluation, wrong: Array, max_error: float, chosen: tuple[float, float] | None) -> Chart:
    confidence, familiar = evaluation.of_all(lambda part: part.answers.confidence), evaluation.answered(Rule(0, {}))
    counts, errors = (sums_above(confidence, levels(confidence), each) for each in (familiar, familiar & wrong))
    line = zip(counts / len(confidence), errors / np.maximum(counts, 1), strict=True)
    return error_chart({"Measured": line}, "Measured on these images.", max_error, chosen)


def _tag_page(evaluation: TagEvaluation, trained: Gallery, bins: int, device: str) -> Page:
    run, outcome, images, max_error = (
        evaluation.run,
        evaluation.outcome,
        evaluation.known.seen.images,
        evaluation.predictor.max_error,
    )
    answers = TagAnswers(outcome.probabilities >= 0.5, outcome.probabilities)
    cells, sureness = np.argwhere(answers.labels != outcome.truth), np.abs(outcome.probabilities - 0.5) + 0.5
    rows, tags = cells[np.argsort(-sureness[*cells.T], kind="stable")].T
    cards = [
        Card(
            images.names[row],
            YES if outcome.truth[row, tag] else NO,
            NO if outcome.truth[row, tag] else YES,
            float(sureness[row, tag]),
            "",
            "",
            tag=run.classes[tag],
        )
        for row, tag in zip(rows[:_MOST_TAG_CARDS], tags, strict=False)
    ]
    gallery = replace(
        files_gallery(evaluation.dataset), cards=pictured(cards, images.take(rows).sources, BUDGETS["cards"])
    )
    decks = [Deck("mistakes", [gallery.cards], describe_guess), conflict_deck(gallery)]
    data = script_data("evaluation", run.classes, decks, trained.typical) | {"tags": True}
    scores = {rate: evaluation.scores(bins, rate) for rate in error_rates(max_error)}
    settled, own = {rate: each["answered"] for rate, each in scores.items()}, scores[max_error]

    def at_rate(rate: float) -> AtRate:
        mistakes = [
            f"{np.sum(outcome.truth[rows, tags]):,} tags are overlooked, and the others are named but not there."
        ]
        lines = [
            "These images have no unsure tag.",
            *(f"{title}: {share_or_dash(scores[rate][key])}." for key, title in PROMISES.items()),
        ]
        lines += run.warnings() + [summary.REFUTED] * scores[rate]["refuted"]
        return AtRate(
            Headline(f"{len(rows):,}", "measured", mistakes),
            Headline(f"{settled[rate]:.0%}", "measured", lines),
            settled_chart(settled, rate),
        )

    first, diagnostics = (
        slice(_MOST_EXPLAINED * (run.backbone.is_dinov2 or has_torch())),
        diagnose_tags(answers, outcome.truth),
    )
    basis = [f"On {counted(len(images), 'image')}, taking their tags as true.", *evaluation.warnings()]
    return Page(
        training=False,
        subtitle=summary.describe_model(run),
        accuracy=Headline(f"F1 {own['micro_f1']:.1%}", "measured", basis),
        rates={rate: at_rate(rate) for rate in scores},
        max_error=max_error,
        classes=run.classes,
        given=np.nonzero(outcome.truth)[1],
        mix_ups=tags[:, None],
        diagnostics=diagnostics,
        charts=list(diagnostic_charts(diagnostics, "Measured on these images.")),
        views=summary.describe_views(run),
        gallery=gallery,
        data=data,
        reasons=reasons(run, images.take(rows[first]).sources, tags[first], tags[first], device)
        if len(rows[first])
        else [],
    )
