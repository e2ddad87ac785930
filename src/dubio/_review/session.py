"""What the two kinds of review share: the log of checks, the worker, and the page's state."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from dubio._data.checks import ANSWERS, REASONS, Check, in_force, new_class_names, withdrawal
from dubio._errors import DubioError
from dubio._report.decks import log_entry, short_key
from dubio._report.page import render
from dubio._review.catalogue import File
from dubio._review.messages import CardsWanted, Choice, ClassRenamed, Decision, Known
from dubio._review.worker import WAKE, Job, Problem, Worker
from dubio._run.check_log import append_checks, read_checks

Plain = dict[str, Any]
_MOST_AT_ONCE = 200


@dataclass(frozen=True)
class Listing:
    """What a deck holds under some filters."""

    files: list[File]
    reasons: Mapping[str, str] = field(default_factory=dict)  # by id, for the cards that the model asks about
    options: dict[str, list[tuple[str, str, int]]] = field(default_factory=dict)  # each filter's value, title and count


class Session(ABC):
    """The disk is the only record of the checks, so tabs and other processes all see the same ones."""

    def __init__(self, folder: Path, log_file: str, job: Job) -> None:
        self.folder, self._log_file, self._worker = folder, log_file, Worker(job, self._take)
        self._lock, self.log = threading.RLock(), list[Check]()
        self.standing: list[Check] = []  # those in force
        self.renamed: dict[str, str] = {}
        self.problem, self._edition = "", 0

    def page(self) -> str:
        with self._lock:
            self._catch_up()
            return render("live.html", "live", self._state(Known()), **self.outline())

    def state(self, known: Known) -> Plain:
        """The page first asks this when it shows its cards, so starting the worker does not delay those."""
        if not self._worker.started:
            self._worker.tell(WAKE)
        with self._lock:
            self._catch_up()
            return self._state(known)

    def cards(self, wanted: CardsWanted) -> Plain:
        with self._lock:
            self._catch_up()
            listing, have = self.listing(wanted), set(wanted.have)
            files = [file for file in listing.files if file.id not in have]
            shown = list(islice(files, max(0, min(wanted.count, _MOST_AT_ONCE))))
            cards = [self.card(file, wanted.deck, listing.reasons.get(file.id, "")) for file in shown]
            return {"cards": cards, "left": len(files) - len(cards), "options": listing.options}

    def record(self, decision: Decision) -> Plain:
        """All the choices are on the disk when this returns, and none if it raises."""
        with self._lock:
            self._catch_up()
            added = [self._check(choice) for choice in decision.choices]
            self.append(added)
            return {"added": self._entries(added)} | self._log_from(decision.checks)

    def append(self, checks: list[Check]) -> None:
        append_checks(self.folder, checks, self._log_file)
        self._catch_up()
        self._worker.tell(WAKE)

    def close(self) -> None:
        self._worker.stop()

    def rename(self, change: ClassRenamed) -> Plain:
        raise DubioError("A sample is checked with the model's own classes.")

    def learn(self, known: Known) -> Plain:
        raise DubioError("The model never learns from a sample.")

    def key(self, image: str) -> str:
        return short_key(image)

    @abstractmethod
    def outline(self) -> Plain:
        """What the page's template needs."""

    @abstractmethod
    def view(self) -> Plain:
        """The part of the state that changes only with the edition."""

    @abstractmethod
    def progress(self) -> Plain:
        """The part that changes with each check."""

    @abstractmethod
    def listing(self, wanted: CardsWanted) -> Listing: ...

    @abstractmethod
    def card(self, file: File, deck: str, reason: str) -> Plain: ...

    @abstractmethod
    def file(self, id: str) -> File | None: ...

    @abstractmethod
    def photo(self, id: str, side: int) -> bytes: ...

    @abstractmethod
    def spelled(self, label: str) -> str: ...

    @abstractmethod
    def summary(self) -> str:
        """What the terminal says at the end."""

    @abstractmethod
    def take(self, news: Any) -> None:
        """Use what the worker has found."""

    def sketch(self, file: File) -> bytes:
        return b""

    def _take(self, news: object) -> None:
        with self._lock:
            self.problem = news.text if isinstance(news, Problem) else ""
            if not self.problem:
                self.take(news)
                self._edition += 1

    def _catch_up(self) -> None:
        if new := read_checks(self.folder, self._log_file, after=len(self.log)):
            self.log += new
            self.standing = in_force(self.log)
            if (renamed := new_class_names(self.standing)) != self.renamed:
                self.renamed, self._edition = renamed, self._edition + 1

    def _state(self, known: Known) -> Plain:
        view = {} if known.edition == self._edition else {"view": self.view()}
        return (
            {"edition": self._edition, "problem": self.problem} | self._log_from(known.checks) | self.progress() | view
        )

    def _log_from(self, start: int) -> Plain:
        return {"start": (start := max(0, start)), "log": self._entries(self.log[start:])}

    def _entries(self, checks: Iterable[Check]) -> list[Plain]:
        return [log_entry(check, self.renamed) | {"image": self.key(check.image)} for check in checks]

    def _check(self, choice: Choice) -> Check:
        if choice.verdict == "withdraw":
            for check in reversed(self.log):
                if check.time == choice.label and self.key(check.image) == choice.image:
                    return withdrawal(check)
            raise DubioError("The run has no such check. Reload the page.")
        if (file := self.file(choice.id)) is None:
            raise DubioError("The run no longer has this image. Reload the page.")
        if (choice.verdict in ANSWERS and not file.tag) or (choice.verdict == "label" and file.tag):
            raise DubioError("That is no answer to this card. Reload the page.")
        label = self.spelled(choice.label) if choice.verdict == "label" else file.tag * (choice.verdict in ANSWERS)
        reason = REASONS.get(choice.reason, "user")
        return Check(file.image, choice.verdict, label, file.path, sketch=self.sketch(file), reason=reason)
