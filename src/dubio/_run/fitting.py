"""From a data set to a run: train, judge the labels, and fit the rest on held-out images."""

from dataclasses import replace

import numpy as np

from dubio._audit.searches import Searches
from dubio._console import note
from dubio._data.blank import blank_threshold
from dubio._data.dataset import Dataset, LabelledImages
from dubio._errors import ArgumentError
from dubio._inference.features import FeatureExtractor
from dubio._inference.held_out import HeldOut
from dubio._inference.mirroring import accuracy_lost_to_mirroring
from dubio._inference.onnx_network import Int8Network
from dubio._inference.precision import fastest_network, network_on
from dubio._inference.tiling import TRIED_TILES, accuracy_gained_by_tiles
from dubio._models.loading import load_backbone, load_names
from dubio._models.stored import StoredBackbone
from dubio._models.text_tower import NameVectors
from dubio._noise.fit import fit_noise
from dubio._processes import from_main
from dubio._run.auditing import audit_for_training, with_weak_slices
from dubio._run.judging import judge
from dubio._run.run import Run
from dubio._run.store import Store
from dubio._run.tag_fitting import TagSet, fit_tags
from dubio._run.tag_run import TagRun
from dubio._run.training_details import TrainingDetails
from dubio._run.training_set import TrainingSet
from dubio._settings import CAPTIONED_MODEL, INT8_DEVICE, TrainSettings
from dubio._training import train_classifier
from dubio._training.checkpoint import Checkpoint
from dubio._training.task import Task


def train_run(
    dataset: Dataset,
    settings: TrainSettings,
    checkpoint: Checkpoint | None = None,
    backbone: StoredBackbone | None = None,
    earlier: Run | None = None,
) -> tuple[Run, TrainingDetails]:
    """A `backbone` takes the place of the one that the settings name, and those are then followed to the letter.

    An `earlier` run has features that need not be computed again, and may have images that fit no class and are gone.
    """
    if settings.multi_label:
        return _train_tags(dataset, settings, earlier)
    data, audit, searches = TrainingSet.of(dataset), None, Searches()
    given, backbone = (
        backbone is not None,
        backbone or load_backbone(settings.model, settings.image_size, settings.seed),
    )
    names = None if given else read_names(dataset, settings, backbone)
    pretrained = pretrained_extractor(backbone, settings, data.images)
    kept = _reuse_features(earlier, pretrained)
    if not given:
        dataset, audit, searches = audit_for_training(dataset, None if settings.from_scratch else pretrained, kept)
        data = TrainingSet.of(dataset)
        settings = _without_harmful_mirroring(settings, pretrained, data.images)
    if settings.frozen:
        note(f"Training on {pretrained.network.describe()}.")
    images, labels = data.images, data.labels
    task = Task(backbone, images, labels, data.validation, len(dataset.classes), settings, names, dataset.unlabelled)
    training = train_classifier(task, pretrained, checkpoint)

    record, settings = training.record, training.settings
    noise = training.fit.noise if training.fit else from_main(lambda: fit_noise(record.logits, labels))
    beliefs = training.fit.beliefs if training.fit else from_main(lambda: noise.beliefs(record.logits, labels, None))
    held_out = HeldOut(training.head, training.extractor, images, record.folds, record.features[:, None])
    without_class = _without_class(dataset, training.extractor, kept)
    examples = without_class.examples(dataset.checks)
    if len(examples) and len(dataset.unlabelled):
        examples = replace(examples, unlabelled=training.extractor.of(dataset.unlabelled)[:, 0])
    judged = judge(data, held_out, record.logits, noise, beliefs, settings, tune=settings.tune, examples=examples)
    run = Run(
        classes=dataset.classes,
        settings=settings,
        backbone=stored(training.backbone, training.extractor),
        head=training.head,
        head_tuning=training.fit.tuning if training.fit else {},
        ood=judged.ood,
        training_images=judged.training_images,
        label_quality=judged.label_quality,
        history=training.history,
        estimate=judged.estimate,
        pixel_scale=dataset.scale,
        names=training.names,
        named=dataset.named,
        blank_threshold=blank_threshold(images.contrasts, images.labels),
    )
    if audit:
        notes = with_weak_slices(audit.notes, data, record.folds, beliefs.predicted)
        run = replace(run, image_issues=audit.issues, audit_notes=notes)
    encoder = training.extractor.fingerprint
    return run, TrainingDetails(
        dataset, record, data.image_of_row, judged.views, encoder, without_class, searches.tensors
    )


def _reuse_features(earlier: Run | None, extractor: FeatureExtractor) -> Store | None:
    """Returns the earlier run's store."""
    kept = earlier.store() if earlier else None
    # An image with more than 8 bits has other features on another scale, and new images may change the scale.
    if earlier and kept and kept.encoder and kept.encoder == extractor.fingerprint and not earlier.pixel_scale:
        extractor.remember(kept.images.digests, kept.images.features)
    return kept


def _train_tags(dataset: Dataset, settings: TrainSettings, earlier: Run | None) -> tuple[Run, TrainingDetails]:
    images, backbone = TagSet.of(dataset).images, load_backbone(settings.model, settings.image_size, settings.seed)
    extractor = pretrained_extractor(backbone, settings, images)
    dataset, audit, searches = audit_for_training(dataset, extractor, _reuse_features(earlier, extractor))
    note(f"Training on {extractor.network.describe()}.")
    fields, record, image_of_row = fit_tags(TagSet.of(dataset), extractor.of(images)[:, 0], settings)
    run = TagRun(
        **fields,
        settings=settings,
        backbone=stored(backbone, extractor),
        history=[],
        pixel_scale=dataset.scale,
        blank_threshold=blank_threshold(images.contrasts, images.labels),
        image_issues=audit.issues,
        audit_notes=audit.notes,
    )
    nothing = _without_class(dataset, extractor, None)
    return run, TrainingDetails(dataset, record, image_of_row, None, extractor.fingerprint, nothing, searches.tensors)


def _without_class(dataset: Dataset, extractor: FeatureExtractor, earlier: Store | None) -> Store:
    rows, encoder = dataset.without_class, extractor.fingerprint
    features = extractor.of(rows.take(rows.distinct()[0]))[:, 0] if len(rows) else np.zeros((0, 0), np.float32)
    found = Store.of_rows(rows, features, encoder)
    return (
        found + earlier.without_class(dataset.checks) if encoder and earlier and earlier.encoder == encoder else found
    )


def read_names(dataset: Dataset, settings: TrainSettings, backbone: StoredBackbone) -> NameVectors | None:
    names = from_main(lambda: load_names(settings.model, backbone, dataset.classes, dataset.named))
    if names is None and dataset.named:
        raise ArgumentError(f"--classes needs a model with a text tower, such as --model {CAPTIONED_MODEL}.")
    return names


def stored(backbone: StoredBackbone, extractor: FeatureExtractor) -> StoredBackbone:
    graph = extractor.network.graph if isinstance(extractor.network, Int8Network) else None
    return replace(backbone, precision=extractor.network.precision, tiles=extractor.tiles, int8_graph=graph)


def pretrained_extractor(backbone: StoredBackbone, settings: TrainSettings, images: LabelledImages) -> FeatureExtractor:
    """It runs the backbone as it is before any training, in the precision and the tiles that suit these images."""
    if settings.from_scratch:  # Only a trial reads its random features.
        device = "cpu" if settings.device == INT8_DEVICE else settings.device
        return FeatureExtractor(network_on(backbone, device, settings.mixed_precision), cached=False)
    network = fastest_network(backbone, settings, images)
    chosen = FeatureExtractor(network, settings.tiles or 1, cached=True)
    if settings.tiles or not (settings.tune and settings.frozen):
        return chosen
    tiled = FeatureExtractor(network, TRIED_TILES, cached=True)
    if (accuracies := accuracy_gained_by_tiles(chosen, tiled, images)) is None:
        return chosen
    note(
        f"Small details matter here, so each image is also seen in tiles, as with --tiles {TRIED_TILES}. In a quick "
        "trial that took the accuracy from {:.0%} to {:.0%}. --tiles 1 is five times as fast.".format(*accuracies)
    )
    return tiled


def _without_harmful_mirroring(
    settings: TrainSettings, extractor: FeatureExtractor, images: LabelledImages
) -> TrainSettings:
    accuracies = accuracy_lost_to_mirroring(extractor, images) if settings.flip else None
    if accuracies is None:
        return settings
    note(
        "Left and right matter here, so no image is mirrored, as with --no-flip. In a quick trial, mirroring held-out "
        "images took the accuracy from {:.0%} to {:.0%}.".format(*accuracies)
    )
    return replace(settings, flip=False)
