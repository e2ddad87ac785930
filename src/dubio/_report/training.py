"""The report that every run folder holds, and the gallery from which it is written again."""

import json
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from dubio._errors import DubioError
from dubio._files import claimed, current
from dubio._report.charts import Chart, diagnostic_charts, error_chart, training_charts
from dubio._report.gallery import GALLERY_SCHEMA, Gallery
from dubio._report.page import Headline, Page, error_rates
from dubio._run import summary
from dubio._run.folder import ANNOTATORS_FILE, ISSUES_FILE, RECORD_FILE, WEIGHTS_FILE, Saved, read_file, save_run
from dubio._run.run import Run

_REPORT_FILE, _GALLERY_FILE = "report.html", "gallery.json"
_UPDATED_FILES = (RECORD_FILE, WEIGHTS_FILE, _REPORT_FILE)
_FEWEST_PLOTTED = 0.1  # of the images; the bound on fewer answers is too wide to share an axis


def claimed_for_saving(folder: Path) -> AbstractContextManager[None]:
    return claimed(folder, [*_UPDATED_FILES, ISSUES_FILE, ANNOTATORS_FILE, _GALLERY_FILE])


def claimed_for_updating(saved: Saved | None) -> AbstractContextManager[None]:
    return claimed(saved.folder, _UPDATED_FILES) if saved else nullcontext()


def save_with_report(run: Run, gallery: Gallery, folder: Path, replaced: Saved | None = None) -> Saved:
    def files() -> dict[str, str]:
        pictures = {} if replaced else {_GALLERY_FILE: json.dumps(GALLERY_SCHEMA.write(gallery))}
        return {_REPORT_FILE: training_report(run, gallery), **pictures}

    return save_run(run, folder, files, replaced)


def read_gallery(folder: Path) -> Gallery:
    """The file may have been deleted, to share the run without any of its images."""
    if not current(folder, _GALLERY_FILE).exists():
        return Gallery()
    text = read_file(folder, _GALLERY_FILE)
    try:
        return GALLERY_SCHEMA.read(json.loads(text), Gallery)
    except Exception as error:  # Each wrong type of value fails in its own way.
        raise DubioError(f"{folder / _GALLERY_FILE} is damaged ({error!r:.200}). Restore it, or delete it.") from error


def training_report(run: Run, gallery: Gallery) -> str:
    estimate, issues, max_error = run.estimate, run.training_images.issues, run.settings.max_error
    return Page(
        training=True,
        subtitle=summary.describe_model(run),
        accuracy=Headline(f"{estimate.accuracy.estimate:.1%}", "estimated", summary.describe_accuracy(run)),
        labels=Headline(f"{issues.flagged.sum():,}", "estimated", summary.describe_labels(run)),
        answers={rate: _answers(run, rate) for rate in error_rates(max_error)},
        max_error=max_error,
        classes=run.classes,
        given=issues.given,
        mix_ups=np.column_stack([issues.given, issues.suggested])[issues.flagged],
        diagnostics=estimate.diagnostics,
        charts=[
            _error_chart(run),
            *diagnostic_charts(estimate.diagnostics, "Estimated on held-out images."),
            *training_charts(run.history),
        ],
        views=summary.describe_views(run),
        gallery=gallery,
        annotators=run.annotators().to_dict("records"),
    ).html()


def _answers(run: Run, max_error: float) -> Headline:
    level = run.risk.level(max_error)
    share = 0 if level is None else run.risk.coverage[level]
    return Headline(f"{share:.0%}", run.risk.kind, summary.describe_answers(run, max_error))


def _error_chart(run: Run) -> Chart:
    risk = run.risk
    shown = risk.coverage >= _FEWEST_PLOTTED
    lines = {
        name: zip(risk.coverage[shown], errors[shown].clip(0, 1), strict=True)
        for name, errors in (("Expected", risk.errors), (f"Upper bound ({risk.kind})", risk.bounds))
    }
    return error_chart(lines, "The promise keeps the upper bound under the accepted error.", run.settings.max_error)
