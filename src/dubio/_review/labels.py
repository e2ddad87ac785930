"""A review of a run's own images: their labels, the audit's findings, and the classes."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dubio._console import counted, quoted, some_of
from dubio._data.checks import Check, answers_by_image, remembered, renamed_class, renaming, sketch_of, with_answers
from dubio._data.manifest import ClassFinder
from dubio._data.tags import spelt_label
from dubio._data.text import natural_key, tidy
from dubio._errors import DubioError
from dubio._noise.queue import SPOT_CHECK, UNLABELLED, reason_for
from dubio._report.decks import chance, describe_label, plain_card
from dubio._report.findings import copy_sets, describe_finding, junk_findings
from dubio._report.gallery import Card
from dubio._report.page import render_part
from dubio._review.catalogue import Catalogue, File
from dubio._review.fit import Fit
from dubio._review.learning import LEARN, Learner
from dubio._review.messages import CardsWanted, ClassRenamed, Known
from dubio._review.next_steps import steps_after_labels
from dubio._review.session import Listing, Plain, Session
from dubio._run.check_log import CHECKS_FILE
from dubio._run.folder import load_run
from dubio._run.given import learns_at_once
from dubio._run.summary import describe_model
from dubio._run.tag_run import NO, YES
from dubio._tag_sets import tags_in

_MOST_PAIRS, _MOST_IN_GRIDS = 200, 5_000
_ANSWERED = {"present": YES, "absent": NO}
_STATES = {"drop": "Dropped", "drop copy": "Dropped", "no class": "No class", "keep": "Kept as no junk"}


class LabelSession(Session):
    _fit: Fit
    _decks: dict[str, tuple[list[File], dict[str, list[File]]]]

    def __init__(self, folder: Path, device: str) -> None:
        super().__init__(folder, CHECKS_FILE, Learner(folder.absolute(), device))
        self._counted, self._counts = (-1, -1), dict[str, int]()
        self._load()

    def outline(self) -> Plain:
        steps = steps_after_labels(self._run, self.folder)
        found = {"unlabelled": (self._fit.given < 0).any(), "junk": junk_findings(self._run, {}), "copies": self._sets}
        found |= {"grid": self._multi_label, "classes": not self._multi_label}
        absent = [deck for deck, present in found.items() if not present]
        return {"sample": False, "absent": absent, "subtitle": describe_model(self._run), "steps": steps}

    def view(self) -> Plain:
        fit, files = self._fit, self._catalogue.by_image
        typical = {self._now(name): [files[image].id for image in own] for name, own in fit.typical.items()}
        latest = self._latest()
        sizes = Counter(self._label_now(file, latest) for file in self._catalogue.by_path.values())
        renames = [(renamed_class(each), each.label, each.time) for each in self.standing if each.verdict == "rename"]
        classes = {name: sizes[name] for name in self._classes()}
        return {
            "classes": [{"name": name, "typical": typical.get(name, [])} for name in classes],
            "renamed": self.renamed,
            "tags": self._multi_label,
            "sets": [[self._twin(file) for file in files] for files in self._sets],
            "parts": {
                "figures": render_part("figures", fit.figures, fit.advice, fit.done),
                "class-list": render_part("class_list", classes, renames, bool(self._run.named)),
            },
        }

    def progress(self) -> Plain:
        """Counting takes a while with many images, so it is done again only after a change."""
        if self._counted != (now := (len(self.log), self._edition)):
            self._counts = {deck: self._undecided_count(deck) for deck in ("sure", "unlabelled")}
            self._counts |= {deck: len(self._files(deck)) for deck in ("junk", "copies", "checks")}
            self._counted = now
        fit, status = self._fit, "The model has learnt every check." if self.log else "Each choice is saved at once."
        if not learns_at_once(self._run):
            status = "This kind of run learns its checks in dubio update."
        elif fit.held_back:
            status = "The model has not learnt the new checks, as that withdraws its certificate."
        elif fit.checks < len(self.log):
            status = "Saved. The model is learning…"
        return {"counts": self._counts, "status": status, "heldBack": fit.held_back}

    def listing(self, wanted: CardsWanted) -> Listing:
        if wanted.deck == "queue":
            return self._deal(wanted)
        if wanted.deck == "find":
            liked = self.file(wanted.like)
            files = (
                self._catalogue.like(self._catalogue.by_path.get(liked.path, liked))
                if liked
                else [each for each in self._catalogue.by_id.values() if not each.tag]
            )
        else:
            files = self._files(wanted.deck)
        files, options = self._filtered(self._catalogue.named(files, wanted.search), wanted)
        return Listing(files, options=options)

    def card(self, file: File, deck: str, reason: str) -> Plain:
        fit, row, given = self._fit, self._fit.rows.get(file.subject), self._now(file.label)
        if deck in ("junk", "copies"):
            note = describe_finding((self._junk_kinds if deck == "junk" else self._copy_kinds).get(file.path, ""))
            card = Card(file.path, given, "", 0, "", "", image=file.image, size=self._catalogue.size(file))
            return plain_card(card, note, self._set_of.get(file.id, 0) if deck == "copies" else 0)
        check, notes = self._latest().get(file.subject), [f"In the {file.split} split"] * (file.split != "train")
        guess = "" if row is None else self._now(fit.names[fit.guess[row]])
        if reason and check:  # Its label has been accepted in bulk, and is now to be looked at.
            given = check.label
        elif row is not None and fit.given[row] < 0:
            notes.append(f"{chance(fit.score[row])} sure")
        # The last fit may have judged a copy's label, or that of a check which has since been withdrawn.
        elif (
            row is not None
            and not check
            and (judged := self._now(fit.names[fit.given[row]])) in map(self._now, file.labels)
        ):
            given = judged
            notes.append(describe_label(fit.score[row], bool(fit.flagged[row]) and guess == given))
        if len(file.labels) > 1:
            votes = Counter(map(self._now, file.labels)).most_common()
            notes.append(f"Votes: {some_of((f'{name} ({count})' for name, count in votes), 4)}")
        mark, other = SPOT_CHECK if reason == SPOT_CHECK else "", self._nearest_class(file, given, guess)
        if self._multi_label and not file.tag and (now := self._label_now(file, self._latest())):
            guess = with_answers(now, self._answers.get(file.image, {}).values())
        card = Card(file.path, given, guess, 0, mark, "", other, image=file.image, tag=file.tag)
        return plain_card(card, " · ".join(notes)) | {"reason": reason}

    def file(self, id: str) -> File | None:
        return self._catalogue.by_id.get(id)

    def photo(self, id: str, side: int) -> bytes:
        catalogue = self._catalogue
        return catalogue.photo(catalogue.by_id[id], side) if id in catalogue.by_id else b""

    def key(self, image: str) -> str:
        return self._catalogue.key(image)

    def sketch(self, file: File) -> bytes:
        return sketch_of(self._catalogue.thumbnail(file)) or file.sketch

    def spelled(self, label: str) -> str:
        if not tidy(label):
            raise DubioError("A class needs a name.")
        if self._multi_label:
            return spelt_label(tags_in(label), ClassFinder(self._fit.classes))
        return self._now(ClassFinder([*self._classes(), *self.renamed]).spell(label))

    def rename(self, change: ClassRenamed) -> Plain:
        with self._lock:
            self._catch_up()
            classes, old = self._classes(), change.old
            others = [name for name in classes if name != old]
            new = ClassFinder([*others, *self.renamed]).spell(change.new)
            if self._multi_label:
                raise DubioError("To rename a tag, train again with --label-map OLD=NEW. The checks follow.")
            if self._run.named:
                raise DubioError("This run reads its class names. Train it again with other --classes.")
            if old not in classes or not new or new == old:
                raise DubioError(f"Type another name for {quoted([old])}.")
            if self._now(new) not in (new, old):
                raise DubioError(f"{quoted([new])} is the old name of {quoted([self._now(new)])}. Choose another.")
            if new in others and len(others) < 2:
                raise DubioError("That would leave one class, and a model needs at least two.")
            self.append([renaming(old, new)])
            return {}

    def learn(self, known: Known) -> Plain:
        self._worker.tell(LEARN)
        return self.state(known)

    def take(self, news: Fit) -> None:
        if news.images != self._fit.images:
            self._load()
        else:
            self._fit, self._decks = news, {}

    def summary(self) -> str:
        images = counted(len({file.path for file in self._files("checks")}), "image")
        checked = f"The run has checks of {images}. {self.progress()['status']}"
        return "\n".join([self.problem or checked, *map(str, self._fit.figures)])

    def _load(self) -> None:
        run, saved = load_run(self.folder)
        if not run.store() and not run.options:
            raise DubioError(
                f"{self.folder} does not record its images, as it was shipped or is of an early format. Pass them "
                f"once, as in: dubio update {self.folder} DATA"
            )
        self._run, self._catalogue, self._fit = run, Catalogue(run, self.folder), Fit.of(run, saved)
        self._multi_label = run.settings.multi_label
        files, issues = self._catalogue.by_path, run.image_issues or []
        sets = copy_sets(
            [each for each in issues if {each.path, each.related} <= files.keys()], lambda path: files[path].label
        )
        self._sets = [[files[path] for path, _ in members] for members in sets]
        self._set_of = {file.id: number for number, members in enumerate(self._sets) for file in members}
        self._copy_kinds = {path: kind for members in sets for path, kind in members}
        named = {path for each in [*issues, *run.audit_notes.next_junk] for path in (each.path, each.related)}
        self._findings = [files[path] for path in named if path in files]
        self._decks = {}
        self._junk_kinds: dict[str, str] = {}
        self._latest_at = -1

    def _deal(self, wanted: CardsWanted) -> Listing:
        fit, held = self._fit, [file.subject for id in wanted.have if (file := self.file(id))]
        reasons, files = {}, []
        for row, is_spot_check in zip(*fit.queue.deal(self.standing, max(0, wanted.count), held), strict=True):
            files.append(file := self._file_at(row))
            reasons[file.id] = UNLABELLED if fit.given[row] < 0 else reason_for(fit.flagged[row], is_spot_check)
        return Listing(files, reasons)

    def _file_at(self, row: int) -> File:
        return self._catalogue.question(self._catalogue.by_path[self._fit.paths[row]], self._fit.tags[row])

    def _files(self, deck: str) -> list[File]:
        """All but the checks hold only what is still to be decided."""
        catalogue, latest = self._catalogue, self._latest()
        if deck == "checks":
            files = (catalogue.file_of(check) for check in reversed(self.standing) if check.verdict != "rename")
            return list({file.id: file for file in files}.values())
        if deck in ("sure", "unlabelled", "grid"):
            return [file for file in self._offered(deck)[0] if file.subject not in latest and file.image not in latest]
        dropped = self._verdicts_on_findings()
        if deck == "junk":
            junk = [each for each in junk_findings(self._run, dropped) if each.path in catalogue.by_path]
            self._junk_kinds |= {each.path: each.issue for each in reversed(junk)}
            return [catalogue.by_path[path] for path in dict.fromkeys(each.path for each in junk)]
        if deck == "copies":
            return [file for files in self._sets if not _is_settled(files, dropped) for file in files]
        raise DubioError("This page has no such list. Reload it.")

    def _undecided_count(self, deck: str) -> int:
        """It follows each key press, so it goes through the checks and not through the images."""
        files, by_key = self._offered(deck)
        return len(files) - len({file.id for key in self._latest() for file in by_key.get(key, ())})

    def _offered(self, deck: str) -> tuple[list[File], dict[str, list[File]]]:
        """What the last fit puts in a deck, and those files by the keys under which a check decides them."""
        if deck not in self._decks:
            fit, by_key = self._fit, defaultdict[str, list[File]](list)
            rows = fit.sure if deck == "sure" else np.flatnonzero(fit.given < 0)
            if deck == "grid":
                rows = fit.queue.chosen[fit.given[fit.queue.chosen] >= 0]
                rows = rows[np.argsort(-fit.score[rows], kind="stable")[:_MOST_IN_GRIDS]]
            for file in (files := list(map(self._file_at, rows.tolist()))):
                for key in {file.subject, file.image}:
                    by_key[key].append(file)
            self._decks[deck] = files, by_key
        return self._decks[deck]

    def _verdicts_on_findings(self) -> dict[str, bool]:
        """By path, whether a person has dropped the file. One whose label they have checked has been kept."""
        catalogue, by_image, by_path = self._catalogue, dict[str, bool](), dict[str, bool]()
        for check in self.standing:
            if check.verdict == "drop copy":
                by_path[check.name] = True
            elif check.reason != "bulk" and check.image in catalogue.by_image:
                by_image[catalogue.by_image[check.image].image] = check.verdict == "drop"
        listed = {file.path: by_image[file.image] for file in self._findings if file.image in by_image}
        return listed | by_path

    def _filtered(
        self, files: list[File], wanted: CardsWanted
    ) -> tuple[list[File], dict[str, list[tuple[str, str, int]]]]:
        """Also returns the deck's filters. Each counts exactly the cards that it shows."""
        if wanted.deck in ("junk", "copies"):
            return files, {}
        members: dict[tuple[str, ...], list[File]] = {}
        latest = self._latest()
        for file in files:
            for group in self._groups(file, wanted.deck, latest):
                members.setdefault(group, []).append(file)
        options: dict[str, list[tuple[str, str, int]]] = {}
        for group in sorted(members, key=lambda g: (g[0], -len(members[g]) * (len(g) > 2), natural_key(g[1]))):
            title, *names = group
            if len(listed := options.setdefault(title, [])) < _MOST_PAIRS or len(names) == 1:
                listed.append((json.dumps(group), " → ".join(names), len(members[group])))
        by_value = {json.dumps(group): own for group, own in members.items()} if wanted.filter else {"": files}
        return by_value.get(wanted.filter, []), options

    def _groups(self, file: File, deck: str, latest: dict[str, Check]) -> Iterable[tuple[str, ...]]:
        fit, row, check = self._fit, self._fit.rows.get(file.subject), latest.get(file.subject)
        if file.tag and deck in ("sure", "grid"):
            yield (
                ("Is there", file.tag)
                if deck == "grid"
                else ("Tag → change", file.tag, "remove" if row is not None and fit.given[row] else "add")
            )
            return
        if (
            row is not None
            and not check
            and fit.flagged[row]
            and fit.paths[row] == file.path
            and fit.given[row] != fit.guess[row]
        ):
            yield (
                "Labelled → looks like",
                self._now(fit.names[fit.given[row]]),
                self._now(fit.names[fit.guess[row]]),
            )
        if self._multi_label:
            label = self._label_now(file, latest) or ("" if row is None else fit.names[fit.guess[row]])
            yield from (("Tag", tag) for tag in ([file.tag] if file.tag else tags_in(label)))
        elif deck == "unlabelled" and row is not None:
            yield "Looks like", self._now(fit.names[fit.guess[row]])
        elif deck != "sure" and (label := self._label_now(file, latest)):
            yield "Class", label
        if deck in ("find", "checks") and check:
            changed = "Confirmed" if check.label == self._now(file.label) else "Changed"
            yield "Checked", "Accepted in bulk" if check.reason == "bulk" else _STATES.get(check.verdict, changed)

    def _latest(self) -> dict[str, Check]:
        """The check that decides each image or question. An answer has the label yes or no here."""
        if self._latest_at != len(self.log):
            checks = [check for check in remembered(self.standing, answers=True) if check.verdict != "drop copy"]
            self._latest_checks = {
                self._catalogue.file_of(check).subject: replace(check, label=_ANSWERED.get(check.verdict, check.label))
                for check in checks
            }
            self._answers = answers_by_image(self.standing) if self._multi_label else {}
            self._latest_at = len(self.log)
        return self._latest_checks

    def _label_now(self, file: File, latest: dict[str, Check]) -> str:
        return latest[file.subject].label if file.subject in latest else self._now(file.label)

    def _now(self, name: str) -> str:
        return self.renamed.get(name, name)

    def _classes(self) -> list[str]:
        if self._multi_label:
            return self._fit.classes
        names = {*map(self._now, self._fit.classes), *(check.label for check in self._latest().values())}
        return sorted(names - {""}, key=natural_key)

    def _nearest_class(self, file: File, *besides: str) -> str:
        if not (index := self._catalogue.index) or file.position is None or not self._fit.centres.size:
            return ""
        distances = np.linalg.norm(self._fit.centres - index.features[file.position], axis=1)
        names = (self._now(self._fit.classes[each]) for each in np.argsort(distances)[: 1 + len(besides)])
        return next((name for name in names if name not in besides), "")

    def _twin(self, file: File) -> Plain:
        size = self._catalogue.size(file) if file.position is not None else ""
        return plain_card(Card(file.path, self._now(file.label), "", 0, "", "", image=file.image, size=size), "")


def _is_settled(files: list[File], dropped: dict[str, bool]) -> bool:
    left = [file for file in files if not dropped.get(file.path)]
    return len(left) < 2 or all(file.path in dropped for file in left[1:])
