"""`dubio explain`: a page that says why each answer was given."""

from pathlib import Path

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._commands.predict import predict
from dubio._console import note
from dubio._data.images import ImageSource
from dubio._data.tables import UNREADABLE
from dubio._errors import DubioError
from dubio._inference.predictor import Predictor
from dubio._report.decks import chance, script_data
from dubio._report.explanations import reasons
from dubio._report.page import render, write_page
from dubio._run.run import Run
from dubio._run.summary import describe_model

_MOST_EXPLAINED = 200  # about 12 MB
_TAGS_EXPLAINED = 4


def explain_images(
    run: Run, predictor: Predictor, images: tuple[list[str], list[ImageSource]], file: Path, device: str
) -> None:
    most = _MOST_EXPLAINED // (_TAGS_EXPLAINED if run.settings.multi_label else 1)
    names, sources = images[0][:most], images[1][:most]
    if len(names) < len(images[0]):
        note(f"Explaining the first {len(names)} of {len(images[0]):,} images.")
    table = pd.concat(predict(predictor, names, sources, True), ignore_index=True)
    if (table := table[table.status != UNREADABLE]).empty:
        raise DubioError("None of these images can be read, so there is nothing to explain.")
    probabilities = table.iloc[:, -len(run.classes) :].to_numpy()
    if run.settings.multi_label:
        table, answers, probabilities = _by_tag(table, probabilities, run.classes)
    else:
        answers = np.array([run.classes.index(label) for label in table.label])
    rivals = np.where(np.arange(len(run.classes)) == answers[:, None], -1, probabilities).argmax(1)

    def page() -> str:
        found = reasons(run, [sources[row] for row in table.index], answers, rivals, device)
        rows = [
            row
            | {"why": why, "confidence": chance(row["confidence"])}
            | {"runner_up": run.classes[rival], "chance": chance(chances[rival])}
            for row, why, rival, chances in zip(table.to_dict("records"), found, rivals, probabilities, strict=True)
            if why
        ]
        data = script_data("explain", [], [], {})
        facts = {"rows": rows, "total": len(images[0]), "tags": run.settings.multi_label}
        return render("explain.html", "explain", data, subtitle=describe_model(run), **facts)

    write_page(file, page)
    note(f"Wrote {file}.")


def _by_tag(table: pd.DataFrame, probabilities: Array, tags: list[str]) -> tuple[pd.DataFrame, Array, Array]:
    """A row for each of an image's likeliest tags that are not absent, and for one at least."""
    places, rows = [], []
    for place, (row, chances) in enumerate(zip(table.to_dict("records"), probabilities, strict=True)):
        for tag in row["candidates"][:_TAGS_EXPLAINED] or [tags[chances.argmax()]]:
            call = "unsure" if tag in row["unsure"] else "present" if tag in row["label"] else "absent"
            status = "unfamiliar" if row["status"] == "unfamiliar" else call
            rows.append(
                row | {"label": tag, "confidence": chances[tags.index(tag)], "status": status, "all": row["label"]}
            )
            places.append(place)
    return (
        pd.DataFrame(rows, table.index[places]),
        np.array([tags.index(row["label"]) for row in rows]),
        probabilities[places],
    )
