"""The worker's job in the review of a sample: draw it ahead of the person, and certify as soon as it suffices."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

import dubio
from dubio._console import counted
from dubio._data.checks import new_class_names, remembered
from dubio._data.draws import POSITION, DrawnImage
from dubio._data.faults import describe_faults
from dubio._data.images import ImageSource
from dubio._errors import DubioError
from dubio._review.figures import Figure, answered_figure
from dubio._review.worker import STOP
from dubio._run.check_log import SAMPLE_CHECKS_FILE, read_checks
from dubio._run.samples import read_draws, with_draw
from dubio._run.tag_summary import promise_sentence
from dubio._run.wording import percent

if TYPE_CHECKING:
    from dubio._model import Model
    from dubio._report.sample import Drawn

_AT_ONCE, _CARDS_AHEAD = 8, 60


@dataclass(frozen=True)
class Asked:
    image: DrawnImage
    source: ImageSource
    digest: str
    guess: str
    runner_up: str


@dataclass(frozen=True)
class Sampling:
    """How far a sample has come."""

    asked: list[Asked] = field(default_factory=list)
    checks: int = -1  # the length of the log that it has seen
    drawing: bool = True
    figures: list[Figure] = field(default_factory=list)
    advice: str = ""
    certified: bool = False
    skipped: list[str] = field(default_factory=list)


@dataclass
class Certifier:
    folder: Path
    device: str
    images: tuple[list[str], list[ImageSource]]
    max_error: float
    max_miss: tuple[str, ...]
    most_asked: int | None
    _model: "Model | None" = None
    _draw: "Iterator[Drawn] | None" = None
    _drawn: "list[Drawn]" = field(default_factory=list)
    _skipped: list[tuple[str, str]] = field(default_factory=list)
    _drawing: bool = True
    _seen: int = -1
    _tried: list[str] | None = None  # the labels that were last put to the test
    _certified_on: list[str] | None = None
    _refusal: str = ""

    def step(self, commands: set[str]) -> Sampling | None:
        from dubio._commands.review import draw_sample  # The server does without all that this imports.

        if self._model is None or self._draw is None:
            self._model = dubio.load(self.folder, device=self.device)
            run = self._model._run.limited(self.max_miss)
            self._draw = draw_sample(run, self.images, self.device, self.max_error, self._skipped, _AT_ONCE)
        model, log = self._model, read_checks(self.folder, SAMPLE_CHECKS_FILE)
        names = new_class_names(model._run.checks)
        labels = {check.image: names.get(check.label, check.label) for check in remembered(log)}
        ahead = sum(each.asked and each.image.pixel_digest not in labels for each in self._drawn)
        drew = self._drawing and ahead < _CARDS_AHEAD and STOP not in commands
        if drew:
            self._draw_more(model, self._draw)
        if not drew and len(log) == self._seen:
            return None
        # The sample ends before the first card without a choice, as leaving out hard images would flatter the model.
        sample = list(takewhile(lambda each: not each.asked or each.image.pixel_digest in labels, self._drawn))
        given = [labels.get(each.image.pixel_digest, "") if each.asked else "" for each in sample]
        sampling = self._judge(model, sample, given, set(labels))
        self._seen = len(log)
        return replace(sampling, checks=len(log))

    def _draw_more(self, model: "Model", draw: "Iterator[Drawn]") -> None:
        asked = sum(each.asked for each in self._drawn)
        batch: list[Drawn] = []
        try:
            batch.extend(islice(draw, _AT_ONCE))
        except DubioError as error:  # The draw cannot go on, and what it has given still counts.
            self._refusal = str(error)
        for each in batch:
            if asked != self.most_asked:
                self._drawn.append(each)
                asked += each.asked
        self._drawing = len(batch) == _AT_ONCE and asked != self.most_asked
        if model._saved and self._drawn:
            model._saved.record_draws(with_draw(read_draws(self.folder), [each.image for each in self._drawn]))

    def _judge(self, model: "Model", sample: "list[Drawn]", labels: list[str], decided: set[str]) -> Sampling:
        from dubio._commands.review import outlook

        run, rate = model._run.limited(self.max_miss), percent(self.max_error)
        checked = sum(each.asked for each in sample)
        reached, needed = outlook(run, sample, labels, self.max_error)
        if self._certified_on and labels[: len(self._certified_on)] != self._certified_on:
            self._withdraw(model)
        # A sample that was checked before is drawn again up to its end, and certifies only then.
        if reached and labels != self._tried and not (self._drawing and len(sample) == len(self._drawn)):
            self._certify(model, sample, labels)
        cards = [each for each in self._drawn if each.asked]
        wrong = sum(each.asked and label != each.card.suggested for each, label in zip(sample, labels, strict=True))
        title, promise = "Wrong answers", f"At most {rate} of its answers are wrong."
        if run.settings.multi_label:
            title, promise = "Images corrected", promise_sentence(self.max_error, certified=True)
        figures = [Figure(title, f"{wrong:,}", f"among the {checked:,} that count")]
        if self._certified_on:
            figures = [Figure("Certificate", "Reached", promise, 1.0), *figures]
            figures.append(answered_figure(model._run))
            advice = "The certificate is in the run. More checks may let it answer more images."
        else:
            needed = None if needed is None else max(needed, checked + 1)
            goal = f"{rate} seems out of reach." if needed is None else f"of about {needed:,} checks, for {rate}"
            figures.insert(0, Figure("Certificate", f"{checked:,}", goal, checked / needed if needed else 0.0))
            advice = self._refusal or self._hindrance(needed, len(cards), checked)
        if waiting := sum(each.image.pixel_digest in decided for each in cards) - checked:
            advice += f" Image {checked + 1:,} has no choice yet, and {counted(waiting, 'later one')} must wait for it."
        asked = [
            Asked(each.image, each.source, each.digest, each.card.suggested, each.card.runner_up) for each in cards
        ]
        skipped = describe_faults(self._skipped)
        return Sampling(asked, -1, self._drawing, figures, advice.strip(), bool(self._certified_on), skipped)

    def _hindrance(self, needed: int | None, cards: int, checked: int) -> str:
        if not (self._drawing or self._drawn):
            return "None of these images is both readable and new to the run. Pass others."
        if needed is None or not (self._drawing or cards):
            return "Start again with a higher --max-error, which keeps your checks, or train on more such images."
        if not self._drawing and needed > cards:
            cure = "a larger --count" if cards == self.most_asked else "more images"
            more = "These are too few" if checked == cards else f"The {cards:,} cards may be too few"
            return f"{more}. Start again with {cure} or a higher --max-error, which keeps your checks."
        return ""

    def _certify(self, model: "Model", sample: "list[Drawn]", labels: list[str]) -> None:
        """It takes the way of a saved table, and so leaves out the same copies as `dubio calibrate`."""
        columns = {"path": [each.image.file for each in sample], "label": labels, POSITION: range(1, len(sample) + 1)}
        try:
            model.calibrate(pd.DataFrame(columns), max_error=self.max_error, max_miss=self.max_miss)
            self._certified_on, self._refusal = labels, ""
        except DubioError as error:
            self._refusal = str(error)
        self._tried = labels

    def _withdraw(self, model: "Model") -> None:
        """A label on which the certificate rests has been changed."""
        from dubio._report.training import claimed_for_updating

        with claimed_for_updating(model._saved):
            model._update(replace(model._run, certificate=None))
        self._certified_on = self._tried = None
