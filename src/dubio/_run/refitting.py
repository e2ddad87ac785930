"""A run fitted again to its checks, from its store alone."""

from dataclasses import replace

import numpy as np

from dubio._arrays import Array
from dubio._console import note
from dubio._data.checks import Check, deciding_rows
from dubio._data.dataset import Dataset
from dubio._head import HeadCache, HeadStart, fit_head
from dubio._inference.features import FeatureExtractor
from dubio._inference.held_out import HeldOut
from dubio._large import rows_of
from dubio._noise.labels import UNCHECKED
from dubio._ood.no_class import Examples
from dubio._processes import from_main
from dubio._run.given import learns_at_once, votes_as_given
from dubio._run.judging import judge
from dubio._run.run import Run
from dubio._run.tag_fitting import TagSet, fit_tags
from dubio._run.training_set import TrainingSet


def refit(run: Run, checks: list[Check], device: str, cache: HeadCache) -> Run:
    """A run that needs its images or its text tower to learn only marks the checked labels."""
    if not ((store := run.store()) and run.label_quality and learns_at_once(run)):
        note("The checks are saved. This run learns them when it is next trained, as by `dubio update`.")
        return _with_marks(run, checks)
    dataset = _dataset(run, checks)
    data = TagSet.of(dataset) if run.settings.multi_label else TrainingSet.of(dataset)
    features = rows_of(store.images.features, np.array([store.positions[each] for each in data.images.pixel_digests]))
    if isinstance(data, TagSet):
        fitted = replace(run, **fit_tags(data, features, run.settings, cache)[0])
    else:
        fitted = _with_classes_learnt(run, data, features, store.examples(checks), device, cache)
    if run.certificate:
        note("The certificate was for the model before these checks. Certify this one on a new sample.")
    # The fit starts from one that had learnt the images that are now dropped, so those can never certify it.
    dropped = set(run.training_images.pixel_digests).difference(data.images.pixel_digests)
    images = replace(fitted.training_images, dropped=run.training_images.dropped | dataset.dropped)
    return replace(
        fitted, training_images=images, certificate=None, tuned_on=run.tuned_on | dropped, changes=None, checks=checks
    )


def _with_classes_learnt(
    run: Run, data: TrainingSet, features: Array, examples: Examples, device: str, cache: HeadCache
) -> Run:
    dataset, images, labels, validation = data.dataset, data.images, data.labels, data.validation
    noise = run.label_quality.noise if run.label_quality and dataset.classes == run.classes else None
    start = HeadStart(run.head, noise, run.head_tuning) if noise else None
    classes, digests = len(dataset.classes), images.pixel_digests
    fit = from_main(
        lambda: fit_head(features, labels, digests, validation, classes, run.settings, start=start, cache=cache)
    )
    extractor = FeatureExtractor(run.network(device), run.backbone.tiles, cached=False)
    held_out = HeldOut(fit.head, extractor, images, fit.folds, features[:, None])
    fitted = fit.logits, fit.noise, fit.beliefs
    judged = judge(data, held_out, *fitted, run.settings, tune=False, examples=examples, cache=cache)
    if not run.estimate.views.whole_only:
        note("Tuning the crops needs the images, so the model looks at whole images until you run `dubio update`.")
    return replace(
        run,
        classes=dataset.classes,
        head=fit.head,
        head_tuning=fit.tuning,
        ood=judged.ood,
        training_images=judged.training_images,
        label_quality=judged.label_quality,
        estimate=judged.estimate,
    )


def has_learnt(run: Run, checks: list[Check]) -> bool:
    """Whether a run that learns at once has the labels that these checks give."""
    images, dataset = run.training_images, _dataset(run, checks)
    if run.settings.multi_label:
        return TagSet.of(dataset).was_learnt_by(run)
    data = TrainingSet.of(dataset)
    checked = data.rows.checked & (data.labels.checked != UNCHECKED)[data.image_of_row]
    now = dataset.classes, data.rows.names, data.rows.labels.tolist(), checked.tolist()
    fitted = run.classes, images.names, images.issues.given.tolist(), images.checked.tolist()
    return now == fitted and dataset.dropped.keys() <= images.dropped.keys()


def _dataset(run: Run, checks: list[Check]) -> Dataset:
    store = run.store()
    assert store is not None
    return replace(store, votes=votes_as_given(store.votes, checks)).dataset(
        checks, multi_label=run.settings.multi_label
    )


def _with_marks(run: Run, checks: list[Check]) -> Run:
    if run.settings.multi_label:
        return replace(run, checks=checks)
    images, numbers = run.training_images, {name: number for number, name in enumerate(run.classes)}
    found, issues = deciding_rows(checks, images.names, images.digests, images.pixel_digests), images.issues
    checked = np.array([check is not None for check in found], bool)
    labels = np.array([numbers.get(check.label, -1) if check else -1 for check in found], np.int64)
    given = np.where(labels < 0, issues.given, labels)
    issues = replace(
        issues,
        given=given,
        suggested=np.where(checked, given, issues.suggested),
        score=np.where(checked, 0, issues.score),
        flagged=issues.flagged & ~checked,
        doubt=np.where(checked, 0, issues.doubt),
    )
    checked &= [check is None or check.reason != "bulk" for check in found]
    return replace(run, training_images=replace(images, issues=issues, checked=images.checked | checked), checks=checks)
