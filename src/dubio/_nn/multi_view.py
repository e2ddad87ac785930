"""Voting over views, for a network of one's own."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dubio._errors import DubioError
from dubio._nn.losses import bounded
from dubio._noise.calibration import Calibration
from dubio._noise.fit import evidence_of
from dubio._noise.labels import Labels
from dubio._run.schema import SCHEMA
from dubio._settings import VoteRule, switch, validated
from dubio._tta import voting
from dubio._tta.crops import crop, view_boxes
from dubio._tta.swarm import tune_views
from dubio._tta.views import Crops, DrawnViews, ViewOutputs, ViewPlan


class Vote(NamedTuple):
    labels: Tensor  # [batch]
    confidence: Tensor  # [batch]
    probabilities: Tensor  # [batch, classes]
    variance: Tensor  # [batch]; NaN for a network without a variance output


class MultiView(nn.Module):
    """Test-time augmentation for a network of your own: it votes over the whole image and random crops of it.

    The network runs in evaluation mode, without gradients.

    Args:
        network: Takes images [batch, channels, height, width], and returns logits, a pair of logits and
            log-variances, or an object with `.logits`.
        views: The number of views, of which the first is the whole image.
        vote: How views are combined.
        threshold: The score that a view must pass to vote. Only the two hard rules take it, and they need it.
        crop_scale: The smallest share of an image's area that a crop keeps.
        flip: Mirror every other crop.
        seed: The seed of the crops and of the search in `tune`.

    Example:
        >>> views = dubio.MultiView(network, views=8, vote="confidence")

    References:
        Kornaev et al., equations 9 to 12.
    """

    def __init__(
        self,
        network: nn.Module,
        views: int = 50,
        *,
        vote: VoteRule = "mean",
        threshold: float | None = None,
        crop_scale: float = 0.4,
        flip: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise DubioError(f"`network` must be a torch module, not {type(network).__name__}.")
        self.network, flip = network, switch("flip", flip)
        vote, threshold = validated("vote", vote, VoteRule), validated("threshold", threshold, float | None)
        if vote.endswith("-hard") == (threshold is None):
            raise DubioError("Pass a threshold with confidence-hard and certainty-hard, and with no other rule.")
        self._bank = Crops(validated("views", views, int) - 1, validated("crop_scale", crop_scale, float), flip)
        self._plan = ViewPlan(self._bank, vote, {} if threshold is None else {vote: threshold}, margin=None)
        self._calibration: Calibration | None = None
        self._seed = validated("seed", seed, int)

    def forward(self, images: Tensor) -> Vote:
        """Vote on each image. Call the module itself, as with any other.

        Args:
            images: Floats [batch, channels, height, width], prepared as the network expects them.

        Returns:
            A named tuple of `labels`, `confidence`, `probabilities` and `variance`, on the images' device.

        Example:
            >>> answers = views(images).labels
        """
        outputs = self._outputs(images, self._plan.crops)
        if voting.needs_variance(self._plan.rule) and np.isnan(outputs.log_variance).any():
            raise DubioError(f"The rule {self._plan.rule} needs a network that returns (logits, log_variance).")
        answers = voting.vote(outputs, self._plan, self._calibration or Calibration.identity(outputs.logits.shape[2]))
        figures = (answers.confidence, answers.probabilities, outputs.variance())
        labels = torch.from_numpy(answers.labels).to(images.device)
        return Vote(labels, *(torch.from_numpy(array).float().to(images.device) for array in figures))

    def tune(self, batches: Iterable[tuple[Tensor, Tensor]], *, noise_model: bool = True) -> None:
        """Choose the crops, rule and threshold by particle swarm, then calibrate. The result is part of `state_dict`.

        If no vote beats the whole image alone, that is all that is used from then on.

        Args:
            batches: Pairs of held-out images and their class numbers.
            noise_model: Allow for wrong labels among them.

        Example:
            >>> views.tune([(images, labels)])

        References:
            Kornaev et al., Algorithm 1.
        """
        device = next(self.network.parameters(), torch.empty(0)).device
        noise_model = switch("noise_model", noise_model)
        parts = [(self._outputs(x.to(device), self._bank), y.cpu().numpy()) for x, y in _pairs_of_tensors(batches)]
        if not parts:
            raise DubioError("There are no batches to tune on.")
        bank, labels = ViewOutputs.join([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        if labels.shape != (len(bank),) or not np.isin(labels, np.arange(bank.logits.shape[2])).all():
            raise DubioError(f"Each image needs one label, a class number from 0 to {bank.logits.shape[2] - 1}.")
        labels = labels.astype(np.int64)

        plan = ViewPlan(replace(self._bank, count=0), "mean", {}, margin=None)
        whole = bank.logits[:, 0]
        evidence = evidence_of(whole, Labels.single(labels), allow_mistakes=noise_model, cautious=False)
        calibration = evidence.calibration(whole)
        credit = evidence.debiased(calibration.probabilities(whole))
        tuning = tune_views(bank, calibration, credit, self._seed) if self._bank.count else None
        if tuning and tuning.adopted:
            choice = tuning.choice
            plan = ViewPlan(self._bank.first(choice.crops), choice.rule, choice.thresholds, margin=None)
        logits = DrawnViews.of_all(bank.first_views(1 + plan.crops.count)).logits
        self._plan = plan
        self._calibration = evidence.calibration(logits)

    def extra_repr(self) -> str:
        plan = self._plan
        threshold = f", threshold={plan.thresholds[plan.rule]:.6g}" if plan.rule in plan.thresholds else ""
        return f"views={1 + plan.crops.count}, vote={plan.rule!r}{threshold}, crop_scale={plan.crops.scale:.3g}"

    def get_extra_state(self) -> object:
        return {"plan": SCHEMA.write(self._plan), "calibration": SCHEMA.write(self._calibration)}

    def set_extra_state(self, state: Any) -> None:
        self._plan = SCHEMA.read(state["plan"], ViewPlan)
        self._calibration = state["calibration"] and SCHEMA.read(state["calibration"], Calibration)

    @torch.no_grad()
    def _outputs(self, images: Tensor, crops: Crops) -> ViewOutputs:
        if not isinstance(images, Tensor):
            raise DubioError(f"`images` must be a tensor, not {type(images).__name__}.")
        if images.ndim != 4 or not images.is_floating_point():
            raise DubioError(
                f"Expected float images [batch, channels, height, width], not {images.dtype} {images.shape}."
            )
        boxes = view_boxes(images, crops.count, crops.scale, crops.flip, self._seed).unbind(1) if crops.count else ()
        with _evaluating(self.network):
            views = [self._view(images), *(self._view(crop(images, box).to(images.dtype)) for box in boxes)]
        return ViewOutputs.join(views, axis=1)

    def _view(self, images: Tensor) -> ViewOutputs:
        output = self.network(images)
        output = getattr(output, "logits", output)
        logits, log_variance = (output, torch.full((len(images),), torch.nan)) if isinstance(output, Tensor) else output
        if logits.ndim != 2 or logits.shape[1] < 2 or log_variance.numel() != len(images):
            raise DubioError("The network must return logits [batch, classes], or those and log-variances [batch].")
        # A class may be ruled out by a logit of minus infinity.
        if not logits.amax(1).isfinite().all():
            raise DubioError("`network` returned NaN or infinite logits. Check its weights, and `images` for NaN.")
        return ViewOutputs(logits[:, None].float().cpu().numpy(), bounded(log_variance).reshape(-1, 1).cpu().numpy())


def _pairs_of_tensors(batches: object) -> Iterator[tuple[Tensor, Tensor]]:
    for batch in batches if isinstance(batches, Iterable) else [batches]:
        if not (isinstance(batch, tuple | list) and len(batch) == 2 and all(isinstance(x, Tensor) for x in batch)):
            raise DubioError(f"`batches` must give pairs of tensors (images, labels), not {type(batch).__name__}.")
        yield batch[0], batch[1]


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
