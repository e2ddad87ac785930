"""The page of `dubio monitor`."""

from pathlib import Path

from dubio._console import note
from dubio._data.manifest import Entry
from dubio._report.decks import script_data
from dubio._report.gallery import Card
from dubio._report.page import render, write_page
from dubio._report.pictures import BUDGETS, SMALL_SIDE, pictured
from dubio._run import summary
from dubio._run.monitoring import Monitoring
from dubio._run.run import Run

_MOST_IN_A_GROUP = 60


def write_monitor_page(run: Run, found: Monitoring, entries: list[Entry], file: Path, *, added: bool) -> None:
    """`entries` has one for each row of the images. With `added`, the novel ones have joined the run."""

    def html() -> str:
        groups = found.groups()
        if run.settings.multi_label:
            groups = [rows.assign(label=[", ".join(tags) or "no tag" for tags in rows.label]) for rows in groups]
        budget, shown = BUDGETS["cards"] // max(len(groups), 1), []
        for rows in (each.head(_MOST_IN_A_GROUP) for each in groups):
            columns = zip(rows.path, rows.label, rows.confidence, rows.status, strict=True)
            cards = [Card(path, "", label, confidence, status, "") for path, label, confidence, status in columns]
            shown.append(pictured(cards, [entries[row].source for row in rows.index], budget, SMALL_SIDE))
        facts = {"found": found, "groups": list(zip(groups, shown, strict=True)), "added": added}
        data = script_data("monitor", run.classes, [], {}) | {"tags": run.settings.multi_label}
        return render("monitor.html", "monitor", data, subtitle=summary.describe_model(run), **facts)

    write_page(file, html)
    note(f"Wrote {file}.")
