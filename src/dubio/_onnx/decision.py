"""The steps before and after the backbone, in torch so that they can be exported. `Predictor` is the original."""

import math
from dataclasses import fields

import torch
from torch import Tensor, nn
from torch.nn import functional

from dubio._arrays import Array
from dubio._data.blank import cell_side
from dubio._inference.features import VIEW_SEED
from dubio._inference.predictor import Predictor
from dubio._models.losses import bounded
from dubio._ood import ClassSupport, CosineSimilarity, Density, OodDetector
from dubio._ood.neighbours import NEIGHBOURS, SHARPNESS
from dubio._tta.crops import crop, view_boxes
from dubio._tta.views import Crops
from dubio._tta.voting import needs_variance

STATUSES = ("ok", "unsure", "unfamiliar")
OUTPUTS = ("label", "confidence", "status", "variance", "candidates", "probabilities")
_NEVER = -1e30  # a logit; some runtimes mishandle infinities


class Views(nn.Module):
    """From uint8 [batch, size, size, 3] to [batch × views, 3, size, size] in 0 to 1."""

    def __init__(self, crops: Crops) -> None:
        super().__init__()
        self._crops = crops

    def forward(self, images: Tensor) -> Tensor:
        pixels, crops = images.permute(0, 3, 1, 2), self._crops
        whole = pixels.float() / 255
        if not crops.count:
            return whole
        boxes = view_boxes(pixels, crops.count, crops.scale, crops.flip, VIEW_SEED)
        cropped = crop(whole[:, None].expand(-1, crops.count, -1, -1, -1).flatten(0, 1), boxes.flatten(0, 1))
        return torch.cat([whole[:, None], cropped.unflatten(0, (-1, crops.count))], 1).flatten(0, 1)


class LeastStatus(nn.Module):
    """From uint8 [batch, size, size, 3] to the status `unfamiliar` for a blank image, and `ok` for any other."""

    def __init__(self, blank_threshold: float) -> None:
        super().__init__()
        self._threshold = blank_threshold

    def forward(self, images: Tensor) -> Tensor:
        cell = cell_side(images.shape[1])
        cells = images.shape[1] // cell
        pixels = images[:, : cells * cell, : cells * cell].float()
        sums = pixels.reshape(-1, cells, cell, cells, cell, 3).sum((2, 4))
        contrast = (sums.amax((1, 2)) - sums.amin((1, 2))).amax(1) / cell**2
        return (contrast < self._threshold).long() * STATUSES.index("unfamiliar")


class Decision(nn.Module):
    """From features [batch × views, width] to the `OUTPUTS`."""

    def __init__(self, predictor: Predictor, views: int) -> None:
        super().__init__()
        self._plan, self._views = predictor.plan, views
        self._classifier, self._unfamiliar = predictor.classifier, _DETECTORS[type(predictor.ood)](predictor.ood)
        self._temperature, self._offsets = predictor.calibration.temperature, _tensor(predictor.calibration.offsets)
        self._threshold = min(2.0, predictor.risk.threshold(predictor.max_error))
        self._cutoff = predictor.sets.cutoff(predictor.max_error)

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        classifier = self._classifier
        outputs = classifier.pooled(classifier.each_member(features)).unflatten(0, (-1, self._views))
        logits = outputs[..., : classifier.classes]
        log_variance = bounded(outputs[..., -1]) if classifier.has_variance else logits[..., 0] * math.nan
        drawn = self._drawn(logits)
        pooled = torch.where(drawn[..., None], logits.log_softmax(2), _NEVER).logsumexp(1)
        probabilities = (pooled / self._temperature + self._offsets).softmax(1)
        label = self._winners(logits, log_variance, drawn, probabilities)
        confidence = probabilities.gather(1, label[:, None])[:, 0]
        unfamiliar = self._unfamiliar(features.unflatten(0, (-1, self._views))[:, 0])
        status = torch.where(unfamiliar, STATUSES.index("unfamiliar"), (confidence < self._threshold).long())
        variance = (log_variance.exp() * drawn).sum(1) / drawn.float().sum(1)
        candidates = (probabilities >= self._cutoff) | (torch.arange(classifier.classes) == label[:, None])
        return label, confidence, status, variance, candidates, probabilities

    def _drawn(self, logits: Tensor) -> Tensor:
        """[batch, views]. All views are computed, but only those count that `predict` would have drawn."""
        if self._plan.margin is None or self._views == 1:
            return torch.ones_like(logits[..., 0], dtype=torch.bool)
        first, second = logits.softmax(2).cumsum(1).topk(2).values.log().unbind(2)
        settled = ((first - second) * torch.arange(1.0, self._views + 1).sqrt() >= self._plan.margin).long()
        return settled.cumsum(1) == settled

    def _winners(self, logits: Tensor, log_variance: Tensor, drawn: Tensor, probabilities: Tensor) -> Tensor:
        rule = self._plan.rule
        if rule == "mean":
            return probabilities.argmax(1)
        confidence, choice = (logits + self._temperature * self._offsets).softmax(2).max(2)
        # Certainties all lie so near 1 that telling them apart needs float64.
        scores = 1 / (1 + log_variance.double().exp()) if needs_variance(rule) else confidence.double()
        if rule.endswith("-hard"):
            passed = drawn & (scores > torch.tensor(self._plan.thresholds[rule], dtype=torch.float64))
            drawn = passed | (drawn & ~passed.any(1, keepdim=True))
        weights = drawn * scores if rule in ("confidence", "certainty") else drawn.double()
        totals = (weights[..., None] * (choice[..., None] == torch.arange(logits.shape[2]))).sum(1)
        return torch.where(totals == totals.amax(1, keepdim=True), probabilities, -1).argmax(1)


class _Unfamiliar(nn.Module):
    def __init__(self, detector: OodDetector) -> None:
        super().__init__()
        self._threshold = _NEVER if detector.threshold is None else detector.threshold
        for field in fields(detector)[1:]:
            self.register_buffer(field.name, _tensor(getattr(detector, field.name)))


class _LittleSupport(_Unfamiliar):
    centre: Tensor
    references: Tensor
    radii: Tensor
    weights: Tensor
    medians: Tensor
    spreads: Tensor

    def forward(self, features: Tensor) -> Tensor:
        offsets = functional.normalize(features, dim=1) - self.centre
        radii, cosines = offsets.norm(dim=1, keepdim=True), functional.normalize(offsets, dim=1) @ self.references.T
        nearness = 2 * radii * self.radii * cosines - radii**2 - self.radii**2
        nearness = nearness.topk(min(NEIGHBOURS, len(self.references))).values.mean(1)
        support = ((SHARPNESS * (cosines - 1)).exp() @ self.weights).amax(1)
        return ((torch.stack([nearness, support], 1) - self.medians) / self.spreads).amin(1) < self._threshold


class _FarFromNeighbours(_Unfamiliar):
    centre: Tensor
    references: Tensor

    def forward(self, features: Tensor) -> Tensor:
        similarities = functional.normalize(features - self.centre, dim=1) @ self.references.T
        return similarities.topk(min(NEIGHBOURS, len(self.references))).values.mean(1) < self._threshold


class _LowDensity(_Unfamiliar):
    centre: Tensor
    axes: Tensor
    means: Tensor
    whiteners: Tensor
    log_scales: Tensor
    leftover_variance: Tensor

    def forward(self, features: Tensor) -> Tensor:
        centred = features - self.centre
        points = centred @ self.axes
        distances = ((points - self.means[:, None]) @ self.whiteners).square().sum(2).T
        leftover = (centred - points @ self.axes.T).square().sum(1) / self.leftover_variance
        return (self.log_scales - distances / 2).logsumexp(1) - leftover / 2 < self._threshold


_DETECTORS: dict[type[OodDetector], type[_Unfamiliar]] = {
    ClassSupport: _LittleSupport,
    CosineSimilarity: _FarFromNeighbours,
    Density: _LowDensity,
}


def _tensor(array: Array) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)
