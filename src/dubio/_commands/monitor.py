"""`dubio monitor`: whether a run's promise applies to a batch of images."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from dubio._arrays import Array
from dubio._console import note, quoted
from dubio._data.dataset import LabelledImages
from dubio._data.depth import PixelScale
from dubio._data.faults import describe_faults
from dubio._data.images import ImageSource, Scaled
from dubio._data.manifest import ClassFinder, Entry, Manifest
from dubio._data.reading import read_unlabelled
from dubio._data.sample import SavedModel, read_to_certify
from dubio._data.splits import first_of_each
from dubio._data.tables import STATUSES, UNREADABLE, text_column
from dubio._errors import DubioError
from dubio._head_cache import HeadCache
from dubio._inference.predictor import Predictor
from dubio._noise.truth import NO_LABEL
from dubio._ood.batches import Comparison, Reference, groups_of
from dubio._processes import from_main, require_same_input
from dubio._run.auditing import groups_with_copies
from dubio._run.monitor_log import MonitorLog
from dubio._run.monitoring import Monitoring, Verdict
from dubio._run.refuting import Checked, with_labels
from dubio._run.run import Refutation, Run
from dubio._run.training_set import spot_check_places
from dubio._selective.drift import Change
from dubio._tag_sets import rarest_tags, tags_in
from dubio._tta.voting import Answers

_FEWEST, _MOST_AT_ONCE, _MOST_GROUPED = 50, 1_500, 5_000


@dataclass(frozen=True)
class Batch:
    entries: list[Entry]  # one for each row of the result
    images: LabelledImages  # the distinct ones that can be read, in an order that does not depend on their labels
    absent: int = 0  # the images of a labelled batch that cannot be looked at
    tags: dict[str, str] = field(default_factory=dict)  # as in a `Sample`

    @classmethod
    def of(cls, manifest: Manifest, model: SavedModel, *, ignore_labels: bool) -> "Batch":
        """Labels count only if one is a class of the model, as folders may also be named after days or cameras."""
        known, entries = ClassFinder(model.classes), list({each.name: each for each in manifest.entries}.values())
        labels = [] if ignore_labels else sorted({entry.label for entry in manifest.entries} - {""})
        if any(
            map(known.find, [tag for label in labels for tag in tags_in(label)] if manifest.multi_label else labels)
        ):
            sample = read_to_certify(manifest, model)
            return cls(entries, sample.images, sample.absent, sample.tags)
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
    run: Run, predictor: Predictor, batch: Batch, cache: HeadCache, log: MonitorLog, folder: Path | None
) -> tuple[Monitoring, Refutation | None]:
    """Also returns the mark that the run should have from now on. The `log` keeps the checked answers in `folder`."""
    has_labels, baseline = bool((batch.images.labels != NO_LABEL).any()), run.baseline
    if not (baseline or has_labels):
        raise DubioError("This run keeps no images to compare with. Train it again with labels, or certify it.")
    seen = predictor.look_at(batch.images)
    (_, answers, familiar), features = predictor.judge(seen), seen.features[:, 0]
    status = predictor.status(answers, ~familiar)
    ok, novel = status == STATUSES.index("ok"), ~familiar
    compared = bool(baseline and max(len(baseline), len(run.estimate.baseline or ())) >= _FEWEST)

    def beside(part: Array) -> Comparison:
        return cache.get("comparison", (part, (own := _reference(run, cache)).outputs), lambda: own.beside(part))

    if compared:  # A large batch is taken in parts. Its order is random, so each is like the whole.
        parts = np.array_split(features, 1 + len(features) // _MOST_AT_ONCE)
        novel |= from_main(lambda: np.concatenate([beside(part).novel() for part in parts]))

    def changes_among(chosen: Array) -> list[Change]:
        found = predictor.changes(answers.labels[chosen], ok[chosen], familiar[chosen])
        if compared and from_main(lambda: beside(features[chosen][:_MOST_AT_ONCE]).has_new_cluster()):
            found.append(Change("images", True, "Some images are of a kind that the promise has not seen."))
        return found

    # The search for copies takes longer than all the rest, so without labels it is made only before an alarm.
    changes = changes_among(single := first_of_each(groups := seen.images.groups))
    if has_labels or any(each.harmful for each in changes):
        without_copies = first_of_each(groups := groups_with_copies(seen.images, features))
        changes, single = changes if (without_copies == single).all() else changes_among(without_copies), without_copies

    shifted, table = any(each.harmful for each in changes), _table(batch, run.classes, answers, status, novel, features)
    verdict: Verdict = "shifted" if shifted else "same" if compared and single.sum() >= _FEWEST else "too few"
    found = Monitoring(verdict, table, changes, [], predictor.promise)
    if not has_labels:
        return found, run.broken
    checked = Checked.of(run, predictor, seen, answers, familiar, batch.tags, batch.absent)
    return with_labels(found, run, predictor, checked, groups, log, folder)


def _reference(run: Run, cache: HeadCache) -> Reference:
    """A certificate's sample is too small to show what is ordinary, so the held-out images stand beside it."""
    parts = [each.baseline for each in (run.certificate, run.estimate) if each and each.baseline]
    features, truth = (np.vstack([getattr(part, name) for part in parts]) for name in ("features", "truth"))
    if run.settings.multi_label:
        truth = np.eye(len(run.classes) + 1, dtype=np.float32)[rarest_tags(truth >= 0.5)]
    groups = np.concatenate([2 * part.groups + number for number, part in enumerate(parts)])
    return cache.get("monitor", (features, truth, groups), lambda: Reference.of(features, truth, groups))


def _table(
    batch: Batch, classes: list[str], answers: Answers, status: Array, novel: Array, features: Array
) -> pd.DataFrame:
    groups, grouped = novel.astype(np.int64), np.flatnonzero(novel)[:_MOST_GROUPED]
    groups[grouped] = groups_of(features[grouped])
    places = {digest: place for place, digest in enumerate(batch.images.pixel_digests)}
    rows = [places.get(entry.pixel_digest, -1) for entry in batch.entries]
    labels = [*answers.texts(classes), ""]
    columns = {
        "path": text_column([entry.name for entry in batch.entries]),
        "label": [tags_in(labels[row]) for row in rows]
        if answers.labels.ndim > 1
        else text_column([labels[row] for row in rows]),
        "confidence": np.append(answers.confidence, np.nan)[rows],
        "status": np.append(np.array(STATUSES)[status], UNREADABLE)[rows].tolist(),
        "novel": np.append(novel, False)[rows],
        "group": np.append(groups, 0)[rows],
    }
    return pd.DataFrame(columns)
