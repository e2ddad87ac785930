"""A bank of the paper's crops, and the accuracy and calibration of each voting rule on it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from dubio._arrays import Array
from dubio._models.fitted_head import FittedHead
from dubio._noise.calibration import Calibration
from dubio._noise.fit import held_out_fit
from dubio._noise.labels import Labels
from dubio._selective.metrics import expected_calibration_error
from dubio._settings import VoteRule
from dubio._torch.devices import Runtime
from dubio._torch.models.backbones import Backbone
from dubio._torch.models.classifier import Classifier
from dubio._torch.reproduce.protocol import BINS, TRAINING_SCALE, VIEW_SCALE, VIEWS
from dubio._torch.training.random_boxes import boxes_of_area, chance_to_fit, published_areas
from dubio._tta.crops import crop
from dubio._tta.swarm import minimise
from dubio._tta.views import ViewOutputs
from dubio._tta.voting import Ballots, needs_variance

SOFT_RULES: dict[str, VoteRule] = {"MVM": "mode", "MVWCo-S": "confidence", "MVWCe-S": "certainty"}
HARD_RULES: dict[str, VoteRule] = {"MVWCo-H": "confidence-hard", "MVWCe-H": "certainty-hard"}
_VIEW_COUNTS = (1, 2, 3, 5, 10, 20, 30, 40, 50)
_SCALES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 1)


@dataclass(frozen=True)
class Bank:
    """Crops in the order of their area. Those from any area up are distributed as torchvision's at that scale."""

    outputs: ViewOutputs
    areas: Array  # [views]; the middle of each view's slice of the areas

    def at(self, scale: float) -> ViewOutputs:
        """50 views, or all that the bank has at this scale."""
        first = min(int(np.searchsorted(self.areas, scale)), len(self.areas) - 1)
        count = min(VIEWS, len(self.areas) - first)
        chosen = first + ((np.arange(count) + 0.5) * (len(self.areas) - first) / count).astype(int)
        return ViewOutputs(self.outputs.logits[:, chosen], self.outputs.log_variance[:, chosen])


@dataclass(frozen=True)
class Viewer:
    backbone: Backbone
    head: FittedHead
    runtime: Runtime

    @classmethod
    def of(cls, classifier: Classifier, runtime: Runtime) -> Self:
        return cls(classifier.backbone, classifier.fitted_head(), runtime)

    def features(self, pixels: Array) -> Array:
        """[images, 1, width] of whole images."""
        return self._features(self._on_device(pixels), None)

    def whole(self, pixels: Array) -> ViewOutputs:
        return self.head.outputs(self.features(pixels))

    def answers(self, pixels: Array) -> Array:
        return self.whole(pixels).logits[:, 0].argmax(1)

    def bank(self, pixels: Array, count: int, smallest: float = VIEW_SCALE, largest: float = 1) -> Bank:
        images, slices = self._on_device(pixels), torch.arange(count)
        areas = published_areas((slices[:, None] + torch.rand(count, len(pixels))) / count, smallest, largest)
        views = [self.head.outputs(self._features(images, boxes)) for boxes in boxes_of_area(areas, flip=False)]
        return Bank(ViewOutputs.join(views, axis=1), published_areas((slices + 0.5) / count, smallest, largest).numpy())

    def wide_bank(self, pixels: Array, depth: int) -> Bank:
        """A bank that also has crops down to the training scale, as densely as the larger ones."""
        areas = torch.linspace(TRAINING_SCALE, 1, 1000)
        small_to_large = (
            chance_to_fit(areas[areas < VIEW_SCALE]).sum() / chance_to_fit(areas[areas >= VIEW_SCALE]).sum()
        )
        small = self.bank(pixels, math.ceil(depth * VIEWS * small_to_large), TRAINING_SCALE, VIEW_SCALE)
        large = self.bank(pixels, depth * VIEWS)
        return Bank(ViewOutputs.join([small.outputs, large.outputs], axis=1), np.append(small.areas, large.areas))

    def _on_device(self, pixels: Array) -> Tensor:
        return torch.from_numpy(pixels).to(self.runtime.device).permute(0, 3, 1, 2)

    @torch.no_grad()
    def _features(self, images: Tensor, boxes: Tensor | None) -> Array:
        backbone, size, parts = self.backbone.eval(), self.runtime.batch_size(images.shape[2]), []
        boxes = None if boxes is None else boxes.to(images.device)
        for start in range(0, len(images), size):
            batch = images[start : start + size] / 255
            batch = batch if boxes is None else crop(batch, boxes[start : start + size])
            with self.runtime.autocast():
                parts.append(backbone(batch.contiguous(memory_format=self.runtime.memory_format)))
        return torch.cat(parts).float().cpu().numpy()[:, None]


def voted(
    outputs: ViewOutputs, labels: Array, calibration: Calibration, rules: dict[str, VoteRule], threshold: float = 0
) -> dict[str, float]:
    """The accuracy of each rule that the network's outputs allow."""
    ballots, has_variance = Ballots.of(outputs, calibration), not np.isnan(outputs.log_variance).any()
    return {
        name: float(np.mean(ballots.winners(rule, threshold) == labels))
        for name, rule in rules.items()
        if has_variance or not needs_variance(rule)
    }


def one_view(outputs: ViewOutputs, labels: Array, calibration: Calibration) -> float:
    """The mean over the views, which is what one random view gives on average."""
    return float(np.mean(calibration.logits(outputs.logits).argmax(2) == labels[:, None]))


def swarm(bank: Bank, labels: Array, calibration: Calibration, seed: int) -> tuple[float, float]:
    """Algorithm 1: the crop scale and threshold with which the better hard rule agrees most with the labels."""

    def setting(point: Array) -> tuple[float, float]:
        return float(TRAINING_SCALE + (1 - TRAINING_SCALE) * point[0]), float(point[1])

    def cost(point: Array) -> float:
        scale, threshold = setting(point)
        return 1 - max(voted(bank.at(scale), labels, calibration, HARD_RULES, threshold).values())

    return setting(minimise(cost, 2, seed=seed))


def sweeps(bank: Bank, labels: Array, calibration: Calibration) -> dict[str, list[tuple[float, float]]]:
    """Figure 2's curves. They describe the test set, and choose nothing."""
    views = bank.at(VIEW_SCALE)
    rows, order = np.arange(len(views))[:, None], np.random.default_rng(0).random(views.logits.shape[:2]).argsort(1)
    shuffled = ViewOutputs(views.logits[rows, order], views.log_variance[rows, order])

    def weighted(outputs: ViewOutputs) -> float:
        return voted(outputs, labels, calibration, SOFT_RULES)["MVWCo-S"]

    hard = [voted(views, labels, calibration, HARD_RULES, threshold) for threshold in _THRESHOLDS]
    return {
        "views": [(count, weighted(shuffled.first_views(count))) for count in _VIEW_COUNTS],
        "scale": [(scale, weighted(bank.at(scale))) for scale in _SCALES],
        "scale, one view": [(scale, one_view(bank.at(scale), labels, calibration)) for scale in _SCALES],
        **{name: [(t, each[name]) for t, each in zip(_THRESHOLDS, hard, strict=True)] for name in hard[0]},
    }


def calibration_errors(
    test: ViewOutputs, labels: Array, validation: ViewOutputs, given: Array, smoothing: float
) -> dict[str, float]:
    """The ECE of one cropped view. The calibrations are fitted on the validation labels, wrong ones and all."""
    logits, truth = test.logits.reshape(-1, test.logits.shape[2]).astype(np.float64), labels.repeat(test.views)
    raw, held_out = softmax(logits, axis=1), (validation.logits[:, 0], Labels.single(given))
    probabilities = {
        "raw": raw,
        "unsmoothed": np.clip((raw - smoothing / raw.shape[1]) / (1 - smoothing), 0, 1),
        "temperature": held_out_fit(*held_out, allow_mistakes=False)[1].probabilities(logits),
        "noise model": held_out_fit(*held_out, allow_mistakes=True)[1].probabilities(logits),
    }
    return {
        name: expected_calibration_error(each.max(1), each.argmax(1) == truth, BINS)
        for name, each in probabilities.items()
    }
