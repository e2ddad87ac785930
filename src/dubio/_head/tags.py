"""From features and tags to a head with a logit for each tag, and to the noise model of the tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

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
# Training starts from the ridge regression, so with many images and tags a few passes will do.
_PASSES, _CELLS_PASSED = (6, 40), 30_000_000
_LARGEST_LOGIT = 60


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
    """A first head learns the given tags, and judges them with the noise model. A second learns what they conclude.

    The second answers better. It judges worse, as each tag has come back to it through the posteriors of other images.
    """
    learnt, folds, given = ~validation, np.full(len(features), NO_FOLD), labels.as_given()
    inputs, own_digests = features[learnt] if validation.any() else features, np.asarray(digests)[learnt]
    count, cache = fold_count(max(len(inputs), int(given.shares.sum())), len(labels.keys)), cache or HeadCache()
    folds[learnt] = content_folds(own_digests, labels.voters.groups[learnt], count, settings.seed)

    def new_members() -> Members:
        return Members(inputs, folds[learnt], fit_kernel(inputs, content_keys(own_digests, settings.seed)), count)

    members = cache.get("members", (features, folds), new_members)
    fitter = _Fitter(members, learnt, members.kernel(features[validation]), given, settings)
    # The first fit sees no check. So it serves all later checks, and they can be compared with what it expected.
    votes = given.voters.image, given.voters.annotator, given.given, given.checked
    logits, noise, tuning = cache.get("head", (features, folds, *votes), fitter.judge)
    posterior = taught_chances(logits, noise, labels, features)
    truth = posterior if settings.noise_model else labels.shares
    truth = np.where(labels.settled < 0, truth, labels.settled)
    weights = fitter.learn(truth, tuning["final_penalty"], noise)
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
        first = self._best_ridge(self.given.shares, _FIRST_PENALTY, None)
        scores = self.logits(self.learn(self.given.shares, first.penalty, first.noise))
        logits, noise = judge_tags(scores, self.given, first.noise)
        final = self._best_ridge(noise.posterior(logits, self.given), first.penalty, noise)
        return logits, noise, {"ridge_penalty": first.penalty, "final_penalty": final.penalty}

    def learn(self, truth: Array, penalty: float, noise: TagNoise) -> Array:
        """The weights of calibrated logits: a ridge regression's, blended with a trained head's if that helps."""
        settings, own = self.settings, truth[self.learnt].astype(np.float32)
        ridge, score, noise = self._calibrated(self.members.ridge(own, penalty), truth, noise)
        base = (own.sum(0) + 0.5) / (len(own) + 1)
        bias, curvature = logit(base), self.members.squares(0.05 * own + 0.01 * base)
        if settings.method == "uanll":
            bias = np.append(bias, np.log(np.mean(base * (1 - base)) / 2))
            curvature = np.vstack([curvature, self.members.squares(np.full((len(own), 1), 0.25, np.float32))])
        start = np.zeros((self.members.count, *curvature.shape), np.float32)
        start[..., -1], start[:, : len(base)] = bias, ridge
        passes = settings.epochs or int(np.clip(_CELLS_PASSED // own.size, *_PASSES))
        weights = self.members.descend(
            lambda outputs, images, _: tag_loss(settings.method, outputs, own[images].T),
            *(bias, curvature, _TRAINED_SHARE * min(penalty, _FIRST_PENALTY), start, passes, settings.batch_size),
        )
        trained = self._calibrated(weights[:, : len(base)], truth, noise)[0]
        blend, blend_score, _ = self._calibrated((trained + ridge) / 2, truth, noise)
        weights[:, : len(base)] = blend if blend_score >= score else ridge
        return weights

    def logits(self, weights: Array) -> Array:
        return self.members.unlearnt_outputs(weights[:, : len(self.given.keys)], self.learnt, self.held_out)

    def _best_ridge(self, targets: Array, first: float, start: TagNoise | None) -> _Tried:
        def tried(penalty: float, near: _Tried | None) -> _Tried:
            scores = self.logits(self.members.ridge(targets[self.learnt], penalty))
            noise = fit_tag_noise(scores, self.given, start=near.noise if near else start)
            return _Tried(penalty, noise.score, noise)

        return best_penalty(first, tried)

    def _calibrated(self, weights: Array, truth: Array, start: TagNoise) -> tuple[Array, float, TagNoise]:
        fit = fit_tag_noise(self.logits(weights), self.given, truth=truth, start=start)
        weights = weights * fit.slopes.astype(np.float32)[:, None]
        weights[..., -1] += fit.offsets
        return weights, fit.score, fit


def tag_loss(method: MethodName, outputs: Array, targets: Array) -> tuple[Array, Array]:
    """The losses of `loss.py`, summed over the tags as questions of yes or no, and their gradients.

    They are [members, images], for `outputs` [members, outputs, images] and the chances `targets` [tags, images].
    """
    tags, gradient, most_weight = len(targets), np.empty_like(outputs), 1 / BRIER_AT_FULL_WEIGHT
    logits = outputs[:, :tags].clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    chances = 1 / (1 + np.exp(-logits))
    residuals = chances - targets
    errors, of_errors = np.einsum("mki,mki->mi", residuals, residuals), 2 * residuals * chances * (1 - chances)
    if method == "mse":
        return most_weight * errors / 2, most_weight * of_errors / 2
    losses, gradient[:, :tags] = ((1 - targets) * logits - np.log(chances)).sum(1) / 2, residuals / 2
    if method == "uanll":
        log_variance = outputs[:, tags].clip(-LOG_VARIANCE_BOUND, LOG_VARIANCE_BOUND)
        weight = np.exp(-log_variance) / tags
        losses += (weight * errors + log_variance) / 4
        gradient[:, tags] = (1 - weight * errors) / 4 * (log_variance == outputs[:, tags])
        gradient[:, :tags] += of_errors * np.minimum(weight, most_weight)[:, None] / 4
    return losses, gradient
