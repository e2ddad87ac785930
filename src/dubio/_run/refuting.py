"""Testing a run's promise on checked labels, and the mark that a broken one leaves."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._console import counted, note
from dubio._data.sample import Sample
from dubio._data.splits import first_of_each
from dubio._data.tables import STATUSES
from dubio._inference.held_out import HeldOut
from dubio._inference.predictor import Predictor, mismatches
from dubio._noise.truth import NO_LABEL
from dubio._processes import from_main
from dubio._run.auditing import groups_with_copies
from dubio._run.evaluation import Evaluation, Scored
from dubio._run.leaks import Leak, leaks_among
from dubio._run.monitor_log import MonitorLog, today
from dubio._run.monitoring import Monitoring
from dubio._run.run import Refutation, Run
from dubio._run.tag_evaluation import outcome_of
from dubio._run.tag_run import TagRun
from dubio._run.training_set import spot_check_places
from dubio._selective.certification import refutes
from dubio._selective.drift import Finding, Tally, first_broken, judge_batches, tallies
from dubio._selective.tags import COMMON, RARE, TagRule, tally_calls
from dubio._tta.voting import Answers

_KEYS_KEPT = 20


@dataclass(frozen=True)
class Checked:
    """The answers to some images, beside their labels."""

    seen: HeldOut
    rows: pd.DataFrame  # image, group, answer, ok, label and tags, as in the log
    absent: int = 0  # the images that belong with them and cannot be looked at

    @classmethod
    def of(
        cls,
        run: Run,
        predictor: Predictor,
        seen: HeldOut,
        answers: Answers,
        familiar: Array,
        tags: dict[str, str],
        absent: int = 0,
    ) -> Self:
        """`tags` are those of a `Sample`."""
        images, ok = seen.images, predictor.status(answers, ~familiar) == STATUSES.index("ok")
        columns = {
            "image": images.pixel_digests,
            "group": [name and hashlib.sha256(ascii(name).encode()).hexdigest() for name in images.group_names],
            "answer": answers.labels,
            "ok": ok,
            "label": images.labels,
            "tags": "",
        }
        if isinstance(run, TagRun):
            calls = TagRule.of(predictor.rule, run.rare).calls(answers.probabilities, familiar)
            letters, truth = np.select(calls, ["p", "a"], "u"), outcome_of(run, images, answers, familiar, tags).truth
            columns |= {"answer": 0, "tags": list(map("".join, np.where(truth, np.char.upper(letters), letters)))}
        return cls(seen, pd.DataFrame(columns), absent)


def with_labels(
    found: Monitoring,
    run: Run,
    predictor: Predictor,
    checked: Checked,
    groups: Array,
    log: MonitorLog,
    folder: Path | None,
) -> tuple[Monitoring, Refutation | None]:
    """The verdict of this batch and the logged ones together, and the mark that the run should have from now on."""
    if not (as_promised := _answers_as_promised(run, predictor)):
        log, folder = MonitorLog(), None
    promise, absent = _promise_key(run, predictor), checked.absent
    earlier = from_main(lambda: log.rows(folder, promise))
    own = _independent(run, checked, groups, earlier)
    rows = from_main(lambda: log.add(folder, promise, own))
    finding, dates = _judged(run, predictor, rows, absent)
    alone, mark = _tallies(run, predictor, own, absent), run.broken

    if finding.broken:
        mark = mark if mark and not mark.keys else _refutation(finding.broken, [])
    elif mark and not absent:  # The images that broke it may have been labelled anew.
        mended = _mended(mark, alone, checked.rows) if mark.keys else _judged(run, predictor, earlier, 0)[0].broken
        mark = None if mended else mark
    # Earlier batches say nothing about images that have shifted.
    excused = found.verdict != "shifted" or all(each.holds for each in alone)
    found = replace(
        found,
        verdict="too few" if finding.verdict == "holds" and not excused else finding.verdict,
        tests=finding.tests,
        promise=run.marked_as(mark).promise if as_promised else predictor.promise,
        batches=len(dates),
        since=min(dates, default=None),
    )
    return found, mark if as_promised else run.broken


def refutation_by(run: Run, sample: Sample, device: str) -> Refutation | None:
    """The mark for a run whose certificate a sample has failed to renew."""
    if not _answers_as_promised(run, predictor := run.plain_predictor(device)):
        return None
    _, answers, familiar = predictor.judge(seen := predictor.look_at(sample.images))
    checked = Checked.of(run, predictor, seen, answers, familiar, sample.tags)
    rows = _independent(run, checked, groups_with_copies(seen.images, seen.features[:, 0]), checked.rows[:0])
    broken = first_broken(_tallies(run, predictor, rows, sample.absent), _without_label(rows) + sample.absent)
    return _refutation(broken, sample.images.pixel_digests) if broken else None


def mark_by_scores(evaluation: Evaluation) -> Refutation | None:
    """The mark that a run should have after `evaluate`. Only a certificate gets one, as an estimate claims less."""
    run, predictor = evaluation.run, evaluation.predictor
    if not (run.certificate and _answers_as_promised(run, predictor)):
        return run.broken
    parts = [part for part in (evaluation.known, evaluation.others) if part]
    rows = pd.concat(
        [
            Checked.of(run, predictor, part.seen, part.answers, part.status != "unfamiliar", evaluation.tags).rows
            for part in parts
        ]
    )
    new = ~evaluation.of_all(lambda part: part.leaked)
    if mark := run.broken:
        return None if _mended(mark, _tallies(run, predictor, rows[new], 0), rows) else mark

    def refuted(chosen: Array) -> Tally | None:
        found = _tallies(run, predictor, rows[chosen], 0)
        return next((each for each in found if refutes(each.failures, each.images, each.rate)), None)

    def single(part: Scored) -> Array:
        return first_of_each(groups_with_copies(part.seen.images, part.seen.features[:, 0]))

    if not refuted(new):  # This spares the search for copies.
        return None
    if not (broken := refuted(new & evaluation.of_all(single))):
        note("The certificate stands, as these images no longer refute it when copies count once.")
        return None
    return _refutation(broken, rows.image.tolist())


def _answers_as_promised(run: Run, predictor: Predictor) -> bool:
    """Other limits, views or precision give other answers than those that the run vouches for."""
    differing = mismatches(predictor.plan, predictor.extractor.network, run.estimate.views, run.certificate)
    return predictor.risk is run.risk and not differing


def _promise_key(run: Run, predictor: Predictor) -> str:
    """It changes with a refit, a tuning or a certificate, and stays the same through saving and loading."""
    rule, sample = predictor.rule, run.baseline.keys if run.baseline else np.zeros(0)
    numbers = [run.calibration.temperature, run.ood.threshold or 0, predictor.max_error, rule.threshold]
    numbers += [*rule.cutoffs.values(), *run.limits.values()]
    parts = np.asarray(run.head.weight, np.float32), np.array(numbers, np.float32), sample
    return hashlib.sha256(b"".join(each.tobytes() for each in parts)).hexdigest()[:16]


def _independent(run: Run, checked: Checked, groups: Array, earlier: pd.DataFrame) -> pd.DataFrame:
    """The rows that count. A group that has an image among the `earlier` rows gets no second one."""
    images = checked.seen.images
    used = leaks_among(run, images, checked.seen.features[:, 0]) != Leak.NONE
    if run.certificate and run.certificate.baseline:
        used |= np.isin(spot_check_places(images.pixel_digests), run.certificate.baseline.keys)
    logged = checked.rows.image.isin(earlier.image).to_numpy()
    counted_before = logged | checked.rows.group.isin(set(earlier.group) - {""}).to_numpy()
    kept = logged | (first_of_each(groups) & ~used & ~np.isin(groups, groups[counted_before]))
    if left_out := int(np.sum(~kept)):
        note(f"The test leaves out {counted(left_out, 'image')} that the run has seen, or that repeat another.")
    return checked.rows[kept]


def _judged(run: Run, predictor: Predictor, rows: pd.DataFrame, absent: int) -> tuple[Finding, list[str]]:
    """Also returns the date of each batch that the finding counts. The `absent` images join the last."""
    batches = [each for _, each in rows.groupby("batch")] or [rows]
    missing = [0] * (len(batches) - 1) + [absent]
    finding = judge_batches(
        [_tallies(run, predictor, *each) for each in zip(batches, missing, strict=True)],
        [_without_label(each) + count for each, count in zip(batches, missing, strict=True)],
    )
    return finding, [date for number in finding.batches for date in batches[number].date.head(1)]


def _tallies(run: Run, predictor: Predictor, rows: pd.DataFrame, absent: int) -> list[Tally]:
    if isinstance(run, TagRun):
        letters = np.array(list(map(list, rows.tags)), "U1").reshape(len(rows), len(run.classes))
        limits = {RARE: predictor.max_error, COMMON: predictor.max_error, **run.limits}
        present, called_absent, truth = (np.isin(letters, list(each)) for each in ("pP", "aA", "PAU"))
        counts = tally_calls(present, called_absent, truth, rows.label.to_numpy() != NO_LABEL, run.rare, [*limits])
        parts = zip(
            ["", *map(run.promised, limits)], [predictor.max_error, *limits.values()], *counts.tolist(), strict=True
        )
        return [Tally(name, rate, a, int(b), int(c) + absent, tags=True) for name, rate, a, b, c in parts]
    answers, ok, labels = (rows[name].to_numpy() for name in ("answer", "ok", "label"))
    return tallies(answers, ok, labels, absent, predictor.max_error, run.limits, run.classes)


def _without_label(rows: pd.DataFrame) -> int:
    return int(np.sum(rows.label == NO_LABEL))


def _refutation(broken: Tally, digests: Sequence[str]) -> Refutation:
    keys = np.sort(spot_check_places(digests))[:_KEYS_KEPT].tolist() if digests else []
    return Refutation(today(), broken.missed, broken.rate, broken.failures, broken.images, keys, broken.tags)


def _mended(mark: Refutation, found: list[Tally], rows: pd.DataFrame) -> bool:
    """Whether these are the images that left the mark, and with their present labels they keep the rate."""
    same = bool(mark.keys) and set(mark.keys) <= set(spot_check_places(rows.image.tolist()).tolist())
    return same and any(
        each.failures + each.unchecked < each.rate * (each.images + each.unchecked)
        for each in found
        if (each.missed, each.rate) == (mark.missed, mark.rate)
    )
