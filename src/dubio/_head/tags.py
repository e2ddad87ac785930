"""From features and tags to a head with a logit for each tag, and to the noise model of the tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from dubio._arrays import Array
from dubio._data.splits import content_folds, content_keys
from dubio._head.kernel import fit_kernel
from dubio._head.loss import BRIER_AT_FULL_WEIGHT
from dubio._head.members import Members, fold_count
from dubio._head.tuning import best_penalty
from dubio._head_cache import HeadCache
from dubio._models.fitted_head import LOG_VARIANCE_BOUND, FittedHead
from dubio._models.readouts import Readout
from dubio._noise.tag_labels import TagLabels
from dubio._noise.tags import TagNoise, fit_tag_noise, judge_tags, taught_chances
from dubio._out_of_fold import NO_FOLD
from dubio._settings import MethodName, TrainSettings

_FIRST_PENALTY = 1.0  # of the ridge regression, where the search starts
_TRAINED_SHARE = 0.1  # of that penalty, for the trained head. On aerial photos, noisy or clean, both are best together.
_SMALLEST = 1e-7


@dataclass(frozen=True)
class TagFit:
    """The arrays but for `folds` are [images, tags]."""

    head: FittedHead  # Its logits are calibrated.
    folds: Array
    logits: Array  # the head's, each from the member that has not learnt the image
    posterior: Array
    before_checks: Array  # the posterior from the given tags alone
    noise: TagNoise
    tuning: dict[str, float]


class _Tried(NamedTuple):
    weights: Array  # of calibrated logits
    penalty: float
    score: float
    noise: TagNoise


def fit_tag_head(
    features: Array,
    labels: TagLabels,
    digests: Sequence[str],
    validation: Array,
    settings: TrainSettings,
    cache: HeadCache | None = None,
) -> TagFit:
    """A first head learns the given tags through the noise model, and judges them. A second learns what it concludes.

    The second answers better. It judges worse, as each tag has come back to it through the posteriors of other images.
    """
    learnt, folds, given = ~validation, np.full(len(features), NO_FOLD), labels.as_given()
    inputs, own_digests = features[learnt] if validation.any() else features, np.asarray(digests)[learnt]
    count, cache = fold_count(len(inputs), len(labels.keys)), cache or HeadCache()
    folds[learnt] = content_folds(own_digests, labels.voters.groups[learnt], count, settings.seed)

    def new_members() -> Members:
        return Members(inputs, folds[learnt], fit_kernel(inputs, content_keys(own_digests, settings.seed)), count)

    members = cache.get("members", (features, folds), new_members)
    fitter = _Fitter(members, learnt, members.kernel(features[validation]), given, settings)
    # The first head sees no check. So it serves all later checks, and they can be compared with what it expected.
    votes = given.voters.image, given.voters.annotator, given.given, given.checked
    logits, noise, tuning = cache.get("head", (features, folds, *votes), fitter.judge)
    posterior = taught_chances(logits, noise, labels, features)
    truth = posterior if settings.noise_model else labels.shares
    truth = np.where(labels.settled < 0, truth, labels.settled)
    weights = fitter.blended(fitter.ridge(truth, tuning["final_penalty"], truth=truth), truth, truth)
    head = members.fitted_head(weights, Readout.of(settings, len(labels.keys)))
    return TagFit(head, folds, fitter.logits(weights), posterior, noise.posterior(logits, given), noise, tuning)


@dataclass(frozen=True)
class _Fitter:
    members: Members
    learnt: Array  # false for the images that are judged but not learnt
    held_out: Array  # the kernel coordinates of those
    given: TagLabels
    settings: TrainSettings

    def judge(self) -> tuple[Array, TagNoise, dict[str, float]]:
        """Each tag's log-odds by the image and its other tags, their noise model, and the chosen penalties."""
        ridge = self._best_ridge(self.given.shares, _FIRST_PENALTY)
        logits, noise = judge_tags(self.logits(self.blended(ridge, self.given.shares, None)), self.given, ridge.noise)
        final = self._best_ridge(noise.posterior(logits, self.given), ridge.penalty)
        return logits, noise, {"ridge_penalty": ridge.penalty, "final_penalty": final.penalty}

    def ridge(
        self, targets: Array, penalty: float, *, truth: Array | None = None, start: TagNoise | None = None
    ) -> _Tried:
        return self._calibrated(self.members.ridge(targets[self.learnt], penalty), penalty, truth, start)

    def blended(self, ridge: _Tried, targets: Array, truth: Array | None) -> Array:
        """The mean of the ridge regression and a trained head. Without `truth`, the targets are the given tags."""
        settings, own = self.settings, targets[self.learnt].astype(np.float32)
        rates = expit([ridge.noise.missing, ridge.noise.extra]).astype(np.float32)[..., None] * (truth is None)
        loss, base = TagLoss(settings.method, *rates), (own.sum(0) + 0.5) / (len(own) + 1)
        bias, curvature = logit(base), self.members.squares(0.05 * own + 0.01 * base)
        if settings.method == "uanll":
            bias = np.append(bias, np.log(np.mean(base * (1 - base)) / 2))
            curvature = np.vstack([curvature, self.members.squares(np.full((len(own), 1), 0.25, np.float32))])
        start = np.zeros((self.members.count, *curvature.shape), np.float32)
        start[..., -1], start[:, : len(base)] = bias, ridge.weights
        weights = self.members.descend(
            lambda outputs, images, _: loss(outputs, own[images].T),
            *(bias, curvature, _TRAINED_SHARE * ridge.penalty, start, settings.epochs, settings.batch_size),
        )
        trained = self._calibrated(weights[:, : len(base)], ridge.penalty, truth, ridge.noise)
        weights[:, : len(base)] = (trained.weights + ridge.weights) / 2
        return weights

    def logits(self, weights: Array) -> Array:
        weights = weights[:, : len(self.given.keys)]
        logits, mean = np.empty(self.given.checked.shape, np.float32), weights.mean(0)
        logits[self.learnt] = self.members.out_of_fold(weights)
        logits[~self.learnt] = self.held_out @ mean[:, :-1].T + mean[:, -1]
        return logits

    def _best_ridge(self, targets: Array, first: float) -> _Tried:
        return best_penalty(first, lambda each, near: self.ridge(targets, each, start=near.noise if near else None))

    def _calibrated(self, weights: Array, penalty: float, truth: Array | None, start: TagNoise | None) -> _Tried:
        noise = fit_tag_noise(self.logits(weights), self.given, truth=truth, start=start)
        weights = weights * noise.slopes.astype(np.float32)[:, None]
        weights[..., -1] += noise.offsets
        return _Tried(weights, penalty, noise.score, noise)


@dataclass(frozen=True)
class TagLoss:
    """The losses of `loss.py`, summed over the tags as questions of yes or no.

    With p the sigmoid of a tag's logit, r = extra + (1 − missing − extra)·p is the chance that the tag is given.
    """

    method: MethodName
    missing: Array  # [tags, 1]
    extra: Array

    def __call__(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """The losses [members, images] of `outputs` [members, outputs, images] for `targets` [tags, images]."""
        tags, gain, gradient = len(targets), 1 - self.missing - self.extra - 2 * _SMALLEST, np.empty_like(outputs)
        chances = 1 / (1 + np.exp(-outputs[:, :tags].clip(-30, 30)))
        given = self.extra + _SMALLEST + gain * chances
        residuals, most_weight = given - targets, 1 / BRIER_AT_FULL_WEIGHT
        errors = np.einsum("mki,mki->mi", residuals, residuals)
        if self.method == "mse":
            losses, slopes = most_weight * errors / 2, most_weight * residuals
        else:
            losses = -(targets * np.log(given) + (1 - targets) * np.log1p(-given)).sum(1) / 2
            slopes = residuals / (2 * given * (1 - given))
        if self.method == "uanll":
            log_variance = outputs[:, tags].clip(-LOG_VARIANCE_BOUND, LOG_VARIANCE_BOUND)
            weight = np.exp(-log_variance) / tags
            losses += (weight * errors + log_variance) / 4
            gradient[:, tags] = (1 - weight * errors) / 4 * (log_variance == outputs[:, tags])
            slopes += residuals * np.minimum(weight, most_weight)[:, None] / 2
        gradient[:, :tags] = slopes * gain * chances * (1 - chances)
        return losses, gradient
