"""`dubio monitor`: whether a run's promise applies to a batch of images."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._console import counted, note, quoted
from dubio._data.dataset import LabelledImages
from dubio._data.depth import PixelScale
from dubio._data.faults import describe_faults
from dubio._data.images import ImageSource, Scaled
from dubio._data.manifest import ClassFinder, Entry, Manifest
from dubio._data.reading import read_unlabelled
from dubio._data.sample import Sample, SavedModel, read_to_certify
from dubio._data.tables import STATUSES, UNREADABLE, text_column
from dubio._errors import DubioError
from dubio._head_cache import HeadCache
from dubio._inference.held_out import HeldOut
from dubio._inference.predictor import Predictor, mismatches
from dubio._noise.truth import NO_LABEL
from dubio._ood.batches import Reference, groups_of
from dubio._processes import from_main, require_same_input
from dubio._run.auditing import groups_with_copies, leaks_among
from dubio._run.monitoring import Monitoring, Verdict
from dubio._run.run import Refutation, Run
from dubio._run.training_set import spot_check_places
from dubio._selective.drift import Change, Tally, changes_in_answers, first_broken, tallies
from dubio._tta.voting import Answers

_FEWEST, _MOST_AT_ONCE, _MOST_GROUPED = 50, 1_500, 5_000
_KEYS_KEPT = 20


@dataclass(frozen=True)
class Batch:
    entries: list[Entry]  # one for each row of the result
    images: LabelledImages  # the distinct ones that can be read, in an order that does not depend on their labels
    absent: int = 0  # the images of a labelled batch that cannot be looked at

    @classmethod
    def of(cls, manifest: Manifest, model: SavedModel, *, ignore_labels: bool) -> "Batch":
        """Labels count only if one is a class of the model, as folders may also be named after days or cameras."""
        known, entries = ClassFinder(model.classes), list({each.name: each for each in manifest.entries}.values())
        labels = [] if ignore_labels else sorted({entry.label for entry in manifest.entries} - {""})
        if any(map(known.find, labels)):
            sample = read_to_certify(manifest, model)
            return cls(entries, sample.images, sample.absent)
        if labels:
            note(f"{quoted(labels, 3)}: none is a class of the model, so the images count as having no labels.")
        return cls._unlabelled([replace(entry, label="") for entry in entries], model.scale)

    @classmethod
    def of_images(cls, names: list[str], sources: list[ImageSource], run: Run) -> "Batch":
        return cls._unlabelled([Entry(*each, "") for each in zip(names, sources, strict=True)], run.pixel_scale)

    @classmethod
    def _unlabelled(cls, entries: list[Entry], scale: PixelScale | None) -> "Batch":
        require_same_input([entry.name for entry in entries])
        images = read_unlabelled(entries, scale, skipped := list[tuple[str, str]](), frozenset())
        if not len(images):
            raise DubioError("\n".join(["There is no image that can be read.", *describe_faults(skipped)]))
        for line in describe_faults(skipped, "Cannot read"):
            note(line)
        images = images.take(images.distinct()[0])
        return cls(entries, images.take(np.argsort(spot_check_places(images.pixel_digests))))

    def files(self, chosen: Iterable[bool]) -> list[Path]:
        sources = [entry.source for entry in itertools.compress(self.entries, chosen)]
        sources = [source.source if isinstance(source, Scaled) else source for source in sources]
        if len(files := [source for source in sources if isinstance(source, Path)]) < len(sources):
            note("Only files can be added to a run. Save the other images, and pass those.")
        return files


def monitor_batch(
    run: Run, predictor: Predictor, batch: Batch, cache: HeadCache
) -> tuple[Monitoring, Refutation | None]:
    """Also returns the mark that the run should have from now on."""
    has_labels, baseline = bool((batch.images.labels != NO_LABEL).any()), run.baseline
    if not (baseline or has_labels):
        raise DubioError("This run keeps no images to compare with. Train it again with labels, or certify it.")
    seen = predictor.look_at(batch.images)
    (_, answers, familiar), features = predictor.judge(seen), seen.features[:, 0]
    status = predictor.status(answers, ~familiar)
    ok, novel = status == STATUSES.index("ok"), ~familiar
    compared = bool(baseline and max(len(baseline), len(run.estimate.baseline or ())) >= _FEWEST)
    if compared:
        novel |= from_main(lambda: _novel(_reference(run, cache), features))

    def changes_among(chosen: Array) -> list[Change]:
        own, promise = (answers.labels[chosen], ok[chosen], familiar[chosen]), (predictor.rule, predictor.max_error)
        found = changes_in_answers(baseline, *promise, run.classes, *own) if baseline else []
        part = features[chosen][:_MOST_AT_ONCE]
        if compared and from_main(lambda: _reference(run, cache).beside(part).has_new_cluster()):
            found.append(Change("images", True, "Some images are of a kind that the promise has not seen."))
        return found

    # The search for copies takes longer than all the rest, so without labels it is made only before an alarm.
    changes = changes_among(single := _first_of_each(seen.images.groups))
    if has_labels or any(each.harmful for each in changes):
        without_copies = _first_of_each(groups_with_copies(seen.images, features))
        changes, single = changes if (without_copies == single).all() else changes_among(without_copies), without_copies

    tests = _tests(run, predictor, seen, answers, ok, single, batch.absent) if has_labels else []
    broken = first_broken(tests, int(np.sum(batch.images.labels == NO_LABEL)) + batch.absent)
    verdict: Verdict = "same" if compared and single.sum() >= _FEWEST else "too few"
    if has_labels:
        verdict = "broken" if broken else "holds" if all(each.holds for each in tests) else "too few"
    elif any(each.harmful for each in changes):
        verdict = "shifted"
    mark = run.broken
    if predictor.promise == run.promise:  # Another precision gives other answers than those that were promised.
        if broken:
            mark = _refutation(broken, batch.images)
        elif mark and verdict == "holds" and set(mark.keys) <= set(_keys(batch.images)):
            mark = None  # The very images that broke it have been labelled anew.
    promise = predictor.promise if mark is run.broken else run.marked_as(mark).promise
    table = _table(batch, run.classes, answers, status, novel, features)
    return Monitoring(verdict, table, changes, tests, promise), mark


def refutation_by(run: Run, sample: Sample, device: str) -> Refutation | None:
    """What `monitor` would mark the run with, for a sample that has failed to certify it anew."""
    predictor = run.plain_predictor(device)
    if mismatches(predictor.plan, predictor.extractor.network, run.estimate.views, run.certificate):
        return None
    _, answers, familiar = predictor.judge(seen := predictor.look_at(sample.images))
    ok = familiar & predictor.rule.accepts(answers)
    single = _first_of_each(groups_with_copies(seen.images, seen.features[:, 0]))
    tests = _tests(run, predictor, seen, answers, ok, single, sample.absent)
    broken = first_broken(tests, int(np.sum(sample.images.labels == NO_LABEL)) + sample.absent)
    return _refutation(broken, sample.images) if broken else None


def _first_of_each(groups: Array) -> Array:
    """Copies and the images of a group are not independent, so the first of each stands for them."""
    return np.isin(np.arange(len(groups)), np.unique(groups, return_index=True)[1])


def _reference(run: Run, cache: HeadCache) -> Reference:
    """A certificate's sample is too small to show what is ordinary, so the held-out images stand beside it."""
    parts = [each.baseline for each in (run.certificate, run.estimate) if each and each.baseline]
    features, truth = (np.vstack([getattr(part, name) for part in parts]) for name in ("features", "truth"))
    groups = np.concatenate([2 * part.groups + number for number, part in enumerate(parts)])
    return cache.get("monitor", (features, truth, groups), lambda: Reference.of(features, truth, groups))


def _novel(reference: Reference, features: Array) -> Array:
    """A large batch is taken in parts. Its order is random, so each is like the whole."""
    parts = np.array_split(features, 1 + len(features) // _MOST_AT_ONCE)
    return np.concatenate([reference.beside(part).novel() for part in parts])


def _tests(
    run: Run, predictor: Predictor, seen: HeldOut, answers: Answers, ok: Array, single: Array, absent: int
) -> list[Tally]:
    used = leaks_among(run, seen.images, seen.features[:, 0])
    if run.certificate and run.certificate.baseline:
        used |= np.isin(spot_check_places(seen.images.pixel_digests), run.certificate.baseline.keys)
    if left_out := int(np.sum(used | ~single)):
        note(f"The test leaves out {counted(left_out, 'image')} that the run has seen, or that repeat another.")
    kept = single & ~used
    own = answers.labels[kept], ok[kept], seen.images.labels[kept]
    return tallies(*own, absent, predictor.max_error, run.limits, run.classes)


def _refutation(broken: Tally, images: LabelledImages) -> Refutation:
    date, counts = datetime.now(UTC).date().isoformat(), (broken.failures, broken.images)
    return Refutation(date, broken.missed, broken.rate, *counts, _keys(images)[:_KEYS_KEPT])


def _keys(images: LabelledImages) -> list[int]:
    return np.sort(spot_check_places(images.pixel_digests)).tolist()


def _table(
    batch: Batch, classes: list[str], answers: Answers, status: Array, novel: Array, features: Array
) -> pd.DataFrame:
    groups, grouped = novel.astype(np.int64), np.flatnonzero(novel)[:_MOST_GROUPED]
    groups[grouped] = groups_of(features[grouped])
    places = {digest: place for place, digest in enumerate(batch.images.pixel_digests)}
    rows = [places.get(entry.pixel_digest, -1) for entry in batch.entries]
    columns = {
        "path": text_column([entry.name for entry in batch.entries]),
        "label": text_column(np.append(np.array(classes, object)[answers.labels], "")[rows]),
        "confidence": np.append(answers.confidence, np.nan)[rows],
        "status": np.append(np.array(STATUSES)[status], UNREADABLE)[rows].tolist(),
        "novel": np.append(novel, False)[rows],
        "group": np.append(groups, 0)[rows],
    }
    return pd.DataFrame(columns)
