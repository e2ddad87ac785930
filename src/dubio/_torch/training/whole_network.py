"""Fine-tuning and training from scratch, each with the probe that judges the labels."""

import copy
from dataclasses import replace

import numpy as np
import torch

from dubio._arrays import Array
from dubio._console import note
from dubio._data.splits import content_folds
from dubio._inference.features import FeatureExtractor
from dubio._inference.precision import network_on
from dubio._models.stored import StoredBackbone
from dubio._noise.fit import fit_noise
from dubio._noise.model import Evidence, LabelNoise
from dubio._noise.targets import Targets
from dubio._out_of_fold import LEARNT, NO_FOLD, OutOfFold
from dubio._processes import agreed, from_main
from dubio._settings import TrainSettings
from dubio._torch.devices import Runtime, choose_runtime, explained_gpu_errors
from dubio._torch.models import patches
from dubio._torch.network import TorchNetwork
from dubio._torch.training.ensemble import train_networks
from dubio._torch.training.finetuning import clearly_better, freeze_all_but, linear_start
from dubio._torch.training.recipe import NetworkTask, Recipe
from dubio._torch.training.trainer import Trained
from dubio._training.checkpoint import Checkpoint
from dubio._training.frozen import train_frozen
from dubio._training.task import Task, Training

# Fine-tuning holds out one of the probe's folds, and training from scratch a sixth, up to about this many images.
_VALIDATION_FOLDS, _FEWEST_FOLDS, _ENOUGH_TO_VALIDATE = 5, 6, 5000

_PATCH_IMAGES = 500

_Probe = tuple[LabelNoise, Array]  # a linear probe's noise model and out-of-fold logits


def train_whole_network(task: Task, pretrained: FeatureExtractor, checkpoint: Checkpoint | None) -> Training:
    runtime = _runtime(task)
    note(f"Training on {runtime.describe()}.")
    with (
        runtime.seeded(task.settings.seed),
        explained_gpu_errors("Train again with a smaller --batch-size or --image-size"),
    ):
        if task.settings.finetune:
            return finetune(task, pretrained, checkpoint)
        return train_from_scratch(task, checkpoint)


def finetune(task: Task, pretrained: FeatureExtractor, checkpoint: Checkpoint | None) -> Training:
    """The network starts from one of the probe's heads. Both are judged on the fold that this head has not learnt."""
    if task.settings.blocks:  # A wrong number is refused before the long work.
        freeze_all_but(copy.deepcopy(task.backbone.module()), task.settings.blocks)
    probe = train_frozen(replace(task, settings=task.settings.without_finetuning()), pretrained)
    record, fold = probe.record, NO_FOLD
    if not task.validation.any():
        fold = _most_even_fold(record.folds, _VALIDATION_FOLDS)
        task = replace(
            task, validation=_validation_groups(record.folds == fold, task.labels.groups, task.settings.seed)
        )
    assert probe.fit is not None
    validation, noise = task.validation, probe.fit.noise
    learnt = record.features[~validation]
    outputs = probe.head.outputs(learnt[:, None], np.full(len(learnt), fold)).rows()[:, 0]
    start = agreed(linear_start(learnt, outputs[:, : task.classes + probe.head.readout.has_variance]))
    recipe = replace(Recipe.default(len(learnt), task.settings), start=start)
    trained = train_networks(_for_torch(task), recipe, _targets(task, (noise, record.logits)), checkpoint)

    backbone, extractor = _finished(trained, task)
    features = extractor.of(task.images.take(validation))[:, 0]
    believed = noise.evidence(record.logits, task.labels) if task.settings.noise_model else None
    evidence = (believed or Evidence.trusting(task.labels, task.classes)).take(validation)
    own = trained.classifier.fitted_head().outputs(features[:, None]).logits[:, 0]
    if agreed(clearly_better(own, record.logits[validation], evidence)):
        tuned = replace(task, backbone=backbone)
        return replace(_judged_by_probe(trained, extractor, tuned, (noise, record.logits), features), names=probe.names)
    note("Fine-tuning did not clearly beat the frozen backbone on held-out images, so that is kept.")
    return replace(probe, history=trained.history)


def train_from_scratch(task: Task, checkpoint: Checkpoint | None) -> Training:
    if not task.validation.any():
        count = max(_FEWEST_FOLDS, len(task.images) // _ENOUGH_TO_VALIDATE)
        folds = content_folds(task.images.pixel_digests, task.images.groups, count, task.settings.seed)
        task = replace(task, validation=folds == _most_even_fold(folds, count))
    recipe, probe = Recipe.default(int((~task.validation).sum()), task.settings), _patch_probe(task)
    targets = _targets(task, probe)
    trained = train_networks(
        _for_torch(task), recipe, targets.hedged() if task.settings.corrected else targets, checkpoint
    )
    backbone, extractor = _finished(trained, task)
    task = replace(task, backbone=backbone)
    return _judged_by_probe(trained, extractor, task, probe, extractor.of(task.images.take(task.validation))[:, 0])


def _targets(task: Task, probe: _Probe) -> Targets:
    if task.settings.needs_transition:
        return Targets.allowing_for(*probe, task.labels)
    return Targets.trusting(task.labels)


def _runtime(task: Task) -> Runtime:
    return choose_runtime(task.settings.device, task.settings.mixed_precision)


def _for_torch(task: Task) -> NetworkTask:
    return NetworkTask.of(task, _runtime(task))


def _finished(trained: Trained, task: Task) -> tuple[StoredBackbone, FeatureExtractor]:
    """Its features are not cached, as no other run could use them."""
    backbone, settings = StoredBackbone.of(trained.classifier.backbone), task.settings
    return backbone, FeatureExtractor(network_on(backbone, settings.device, settings.mixed_precision), cached=False)


def _judged_by_probe(
    trained: Trained, extractor: FeatureExtractor, task: Task, probe: _Probe, held_out_features: Array
) -> Training:
    """The network learns most labels, so it cannot judge them. A probe on features that no label has shaped does."""
    validation, labels, (noise, probed) = task.validation, task.labels, probe
    features = np.empty((len(validation), held_out_features.shape[1]), np.float32)
    features[validation], features[~validation] = held_out_features, extractor.of(task.images.take(~validation))[:, 0]
    # The held-out images get the network's own logits. Calibrating both kinds puts them on one scale.
    head = trained.classifier.fitted_head()
    logits, own = noise.calibration.logits(probed), head.outputs(held_out_features[:, None]).logits[:, 0]
    own_noise = from_main(lambda: fit_noise(own, labels.take(validation), cautious=False))
    logits[validation] = own_noise.calibration.logits(own)
    record = OutOfFold(features, logits, np.where(validation, NO_FOLD, LEARNT))
    return Training(task.backbone, extractor, head, record, trained.history, task.settings)


def _patch_probe(task: Task) -> _Probe:
    """The default probe, which is the same for every method, on features that need no download."""
    seed = task.settings.seed
    torch.manual_seed(seed)
    some = task.images.take(np.random.default_rng(seed).permutation(len(task.images))[:_PATCH_IMAGES])
    pixels = torch.from_numpy(np.stack(list(some.load(patches.SIDE, ahead=32)))).permute(0, 3, 1, 2) / 255
    backbone, runtime = StoredBackbone.of(agreed(patches.patch_backbone(pixels))), Runtime(_runtime(task).device)
    task = replace(task, settings=TrainSettings(seed=seed), backbone=backbone)
    fit = train_frozen(task, FeatureExtractor(TorchNetwork(backbone, runtime), cached=False)).fit
    assert fit is not None
    return fit.noise, fit.logits


def _most_even_fold(folds: Array, count: int) -> int:
    """The fold whose size is nearest to an equal share. A large group can make the folds uneven."""
    used, sizes = np.unique(folds, return_counts=True)
    return int(used[np.abs(sizes - len(folds) / count).argmin()])


def _validation_groups(fold: Array, groups: Array, seed: int) -> Array:
    """Whole groups of the fold, drawn at random until they are enough to validate on."""
    names, sizes = np.unique(groups[fold], return_counts=True)
    order = np.random.default_rng(seed).permutation(len(names))
    return np.isin(groups, names[order[: 1 + np.searchsorted(sizes[order].cumsum(), _ENOUGH_TO_VALIDATE)]])
