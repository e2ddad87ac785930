"""Labels with stored features, for the benchmarks that change a part of the head or of the noise model."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from label_sets import LabelSet
from problems import f1

from dubio._arrays import Array
from dubio._data.readers.options import ReadOptions
from dubio._data.reading import read_every_image
from dubio._head import fit_head
from dubio._inference.features import FeatureExtractor
from dubio._inference.precision import network_on
from dubio._models.loading import load_backbone
from dubio._noise.fit import fit_noise
from dubio._noise.issues import find_label_issues
from dubio._noise.labels import Labels
from dubio._settings import TrainSettings
from dubio._torch.devices import choose_runtime


@dataclass(frozen=True)
class Problem:
    features: Array
    digests: list[str]
    labels: Labels
    true: Array  # for scoring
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
        digests = [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in paths]
        return cls(features[: len(paths)], digests, votes, true, features[len(paths) :], test_labels)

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
        inputs = self.features, self.labels, self.digests, np.zeros(len(self.true), bool)
        fit = fit_head(*inputs, classes, settings)
        return fit.head.rows(self.features, fit.folds), fit.head.rows(self.test_features)


class Verdict:
    def __init__(self, problem: Problem, logits: Array) -> None:
        labels, noise = problem.labels, fit_noise(logits, problem.labels)
        self.evidence = noise.evidence(logits, labels)
        self.posterior = noise.posterior(logits, labels)
        self.issues = find_label_issues(self.posterior, labels, labels.image, labels.label)
        self.f1 = f1(self.issues.flagged, problem.wrong)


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
