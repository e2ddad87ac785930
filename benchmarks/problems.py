"""A set of labels with its stored features, and what the noise model makes of it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from label_sets import LabelSet

from dubio._arrays import Array
from dubio._data.readers.options import ReadOptions
from dubio._data.reading import read_every_image
from dubio._data.splits import assign_folds
from dubio._inference.devices import choose_runtime
from dubio._inference.features import FeatureExtractor
from dubio._inference.precision import network_on
from dubio._models.loading import load_backbone
from dubio._noise.fit import fit_noise
from dubio._noise.issues import find_label_issues
from dubio._noise.labels import UNCHECKED, Labels
from dubio._settings import TrainSettings
from dubio._training.probe import FOLDS, train_probe


@dataclass(frozen=True)
class Problem:
    features: Array
    labels: Labels
    true: Array  # for scoring, and for the scripted person who checks
    test_features: Array
    test_labels: Array

    @classmethod
    def of(cls, labels: LabelSet, store: Path) -> "Problem":
        image, paths = pd.factorize(labels.train.path)
        classes = pd.Index(np.unique(labels.truth[paths]))
        test, single = labels.test[labels.test.label.isin(classes)], Labels.single(np.zeros(len(paths), int))
        annotator = pd.factorize(labels.train.get("annotator", pd.Series(0, labels.train.index)))[0]
        votes = replace(single, image=image, label=classes.get_indexer(labels.train.label), annotator=annotator)
        features = _stored_features([*paths, *test.path], TrainSettings(**labels.options), store)
        true, test_labels = classes.get_indexer(labels.truth[paths]), classes.get_indexer(test.label)
        return cls(features[: len(paths)], votes, true, features[len(paths) :], test_labels)

    @property
    def wrong(self) -> Array:
        return self.labels.label != self.true[self.labels.image]

    def logits(self, settings: TrainSettings) -> tuple[Array, Array]:
        """Out of fold, and for the test images."""
        own, test = self.outputs(settings)
        return own[:, :-1], test[:, :-1]

    def outputs(self, settings: TrainSettings) -> tuple[Array, Array]:
        """The logits, followed by the log-variance."""
        classes = int(self.true.max()) + 1
        folds = assign_folds(self.labels.counts(classes).argmax(1), self.labels.groups, FOLDS, settings.seed)
        torch.manual_seed(settings.seed)
        head = train_probe(self.features, self.labels, folds, classes, settings)
        return head.rows(self.features, folds), head.rows(self.test_features)

    def with_checks(self, images: Array) -> "Problem":
        checked = np.where(np.isin(np.arange(len(self.true)), images), self.true, UNCHECKED)
        return replace(self, labels=replace(self.labels, checked=checked))


class Verdict:
    def __init__(self, problem: Problem, logits: Array) -> None:
        labels, noise = problem.labels, fit_noise(logits, problem.labels)
        self.evidence = noise.evidence(logits, labels)
        self.posterior = noise.posterior(logits, labels)
        open_ = labels.checked[labels.image] == UNCHECKED
        self.issues = find_label_issues(
            self.posterior, labels, labels.image, np.where(open_, labels.label, problem.true[labels.image])
        )
        self.share, left = noise.wrong_share(logits, labels), problem.wrong & open_
        self.f1, self.holds = f1(self.issues.flagged, left), self.share.low <= left.mean() <= self.share.high
        self.with_those_found = self.share.estimate + (problem.wrong & ~open_).mean()


def _stored_features(paths: list[str], settings: TrainSettings, store: Path) -> Array:
    runtime, model = choose_runtime(settings.device, settings.mixed_precision), settings.model.replace("/", "-")
    file = store.with_name(f"{store.name}-{model}-{settings.image_size or 224}-{runtime.precision}.npz")
    stored = dict(zip(*np.load(file).values(), strict=True)) if file.exists() else {}
    if missing := [path for path in paths if path not in stored]:
        extractor = FeatureExtractor(
            network_on(load_backbone(settings.model, settings.image_size), settings.device, settings.mixed_precision),
            cached=True,
        )
        images = read_every_image(missing, None, ReadOptions(), None).images
        stored |= zip(missing, extractor.of(images)[:, 0], strict=True)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, list(stored), list(stored.values()))
    return np.array([stored[path] for path in paths])


def f1(flagged: Array, wrong: Array) -> float | None:
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()) if wrong.any() else None
