"""The report that every run folder holds, and the gallery from which it is written again."""

import hashlib
import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from dubio._audit.issues import IMAGE_ISSUES_FILE
from dubio._files import claimed
from dubio._report.cards import up_to_date
from dubio._report.charts import Chart, diagnostic_charts, error_chart, settled_chart, training_charts
from dubio._report.decks import Deck, conflict_deck, describe_guess, describe_label, script_data
from dubio._report.earlier import earlier_checks
from dubio._report.examples import way_of_answering
from dubio._report.findings import finding_decks
from dubio._report.gallery import GALLERY_FILE, GALLERY_SCHEMA, Gallery
from dubio._report.page import AtRate, Headline, Page, error_rates, with_relative_files
from dubio._run import summary
from dubio._run.folder import (
    ANNOTATORS_FILE,
    BACKBONE_FILE,
    ISSUES_FILE,
    RECORD_FILE,
    STORE_FILE,
    WEIGHTS_FILE,
    Saved,
    save_run,
)
from dubio._run.run import Run
from dubio._run.shipping import for_shipping
from dubio._run.tag_run import TagRun
from dubio._selective.risk import CertifiedRisk

_REPORT_FILE = "report.html"
_UPDATED_FILES = (RECORD_FILE, WEIGHTS_FILE, _REPORT_FILE)
_FEWEST_PLOTTED = 0.1  # of the images; the bound on fewer answers is too wide to share an axis


def claimed_for_saving(folder: Path) -> AbstractContextManager[None]:
    return claimed(
        folder,
        [*_UPDATED_FILES, ISSUES_FILE, IMAGE_ISSUES_FILE, ANNOTATORS_FILE, STORE_FILE, BACKBONE_FILE, GALLERY_FILE],
    )


def claimed_for_updating(saved: Saved | None) -> AbstractContextManager[None]:
    return claimed(saved.folder, _UPDATED_FILES) if saved else nullcontext()


def save_with_report(run: Run, gallery: Gallery, folder: Path, *, shipped: bool = False) -> Saved:
    """A `shipped` run is written without its pictures and paths."""
    if shipped:
        run, gallery = for_shipping(run), Gallery()

    def files() -> dict[str, str]:
        return _report(run, gallery, folder) | {GALLERY_FILE: json.dumps(GALLERY_SCHEMA.write(gallery))}

    return replace(save_run(run, folder, files), shipped=shipped)


def update_with_report(run: Run, gallery: Gallery, saved: Saved, *, refitted: bool) -> Saved:
    if saved.shipped:
        run, gallery = for_shipping(run), Gallery()
    updated = save_run(run, saved.folder, lambda: _report(run, gallery, saved.folder), saved, refitted=refitted)
    return replace(updated, shipped=saved.shipped)


def _report(run: Run, gallery: Gallery, folder: Path) -> dict[str, str]:
    return {_REPORT_FILE: with_relative_files(training_report(run, up_to_date(gallery, run)), folder)}


def training_report(run: Run, gallery: Gallery) -> str:
    estimate, issues, max_error = run.estimate, run.training_images.issues, run.settings.max_error
    measured = run.certificate.measured if run.certificate else None
    accuracy = (measured and measured.accuracy) or estimate.accuracy
    kind = "estimated" if accuracy is estimate.accuracy else "measured"
    labels = Headline(
        f"{issues.flagged.sum():,}", "estimated", summary.describe_labels(run) + summary.describe_names(run)
    )
    headline = Headline(f"{accuracy.estimate:.1%}", kind, summary.describe_accuracy(run))
    if run.zero_shot and kind == "estimated":
        headline = replace(headline, figure="Unknown", kind="")
    given, mix_ups = issues.given, np.column_stack([issues.given, issues.suggested])
    paths = {card.path for card in gallery.cards}
    on_cards = sum(name in paths for name in compress(run.training_images.names, issues.flagged))
    mix_ups = mix_ups[issues.flagged & (issues.suggested != issues.given)]
    if isinstance(run, TagRun):
        headline, on_cards = replace(headline, figure=f"F1 {run.f1:.1%}"), sum(card.flagged for card in gallery.cards)
        given, mix_ups = run.training_images.tags[given == 1], run.training_images.tags[issues.flagged, None]
    if gallery.examples_for != way_of_answering(run):
        gallery = replace(gallery, examples=[])
    return Page(
        training=True,
        subtitle=summary.describe_model(run),
        accuracy=headline,
        rates={rate: AtRate(labels, _answers(run, rate), _error_chart(run, rate)) for rate in error_rates(max_error)},
        max_error=max_error,
        classes=run.classes,
        given=given,
        mix_ups=mix_ups,
        diagnostics=estimate.diagnostics,
        charts=[
            *diagnostic_charts(estimate.diagnostics, "Estimated on held-out images."),
            *training_charts(run.history),
        ],
        views=summary.describe_views(run),
        gallery=gallery,
        data=_script_data(run, gallery),
        changes=summary.describe_changes(run),
        measured=measured,
        flags_on_cards=on_cards,
        annotators=run.annotators().to_dict("records"),
    ).html()


def _script_data(run: Run, gallery: Gallery) -> dict[str, Any]:
    log, checked, whole = earlier_checks(run, gallery)
    decks = [
        Deck(
            "labels",
            [gallery.cards],
            lambda card: describe_label(card.score, card.flagged and card.suggested == card.given),
        ),
        Deck("unlabelled", [gallery.unlabelled], describe_guess),
        *finding_decks(gallery),
        conflict_deck(gallery),
        Deck("checks", [checked]),
    ]
    # A gallery that was deleted, or left out for shipping, has no key.
    key = gallery.key or hashlib.sha256("".join(run.training_images.digests).encode()).hexdigest()
    # Choices go on from round to round, whichever cards a round has.
    own = {"log": log, "wholeLog": whole, "rounds": True, "tags": run.settings.multi_label}
    return script_data(key, run.classes, decks, gallery.typical) | own


def _answers(run: Run, max_error: float) -> Headline:
    return Headline(f"{run.answered(max_error):.0%}", run.promise, summary.describe_answers(run, max_error))


def _error_chart(run: Run, max_error: float) -> Chart:
    if run.settings.multi_label:
        return settled_chart({rate: run.answered(rate) for rate in error_rates(max_error)}, max_error)
    risk, level = run.risk, run.risk.level(max_error)
    shown = risk.coverage >= _FEWEST_PLOTTED
    name, errors = "Expected", risk.errors
    if isinstance(risk, CertifiedRisk):
        name, errors = "In the sample", risk.wrong / np.maximum(risk.counts, 1)
    lines = {
        name: zip(risk.coverage[shown], each[shown].clip(0, 1), strict=True)
        for name, each in ((name, errors), (f"Upper bound ({risk.kind})", risk.bounds))
    }
    chosen = None if level is None else (float(risk.coverage[level]), float(risk.bounds[level]))
    return error_chart(lines, "The promise keeps the upper bound under the accepted error.", max_error, chosen)
