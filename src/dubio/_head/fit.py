"""From features and labels to a head, its out-of-fold logits and the noise model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import sparse

from dubio._arrays import Array
from dubio._console import progress
from dubio._data.splits import content_folds, content_keys
from dubio._head.kernel import fit_kernel, still_suits
from dubio._head.loss import NUMPY_METHODS, Loss
from dubio._head.members import Members, fold_count, weights_of
from dubio._head.names import Sample, weigh_names
from dubio._head.relearning import Relearner, calibrated_weights
from dubio._head.tuning import Candidate, best_penalty
from dubio._head_cache import HeadCache
from dubio._large import by_rows, interleaved, rows_of
from dubio._models.fitted_head import FittedHead
from dubio._models.names import NameFindings
from dubio._models.readouts import Readout
from dubio._models.text_tower import NameVectors
from dubio._noise.constants import MOST_CELLS, MOST_CELLS_TO_COMPARE
from dubio._noise.fit import fit_noise, held_out_fit
from dubio._noise.labels import Labels
from dubio._noise.model import LabelNoise
from dubio._noise.targets import Targets
from dubio._noise.teaching import Beliefs
from dubio._out_of_fold import NO_FOLD
from dubio._settings import TrainSettings
from dubio._torch_extra import require_torch

_FIRST_RIDGE_PENALTY, _FIRST_PENALTY = 1.0, 0.1  # where the searches start
_EM_ROUNDS = 4
# A penalty stands for a prior, which suits any number of images. So of very many, a sample chooses it.
_FEWEST_OF_A_CLASS_TO_CHOOSE, _MOST_TO_CHOOSE = 10, 50_000


@dataclass(frozen=True)
class HeadStart:
    """What a saved run keeps of an earlier fit."""

    head: FittedHead
    noise: LabelNoise
    tuning: dict[str, float]  # as in `HeadFit`, or empty


@dataclass(frozen=True)
class HeadFit:
    head: FittedHead
    folds: Array  # [images]; NO_FOLD for validation images
    # [images, classes], each from the member that has not learnt the image, and before the head relearnt from checks
    logits: Array
    noise: LabelNoise  # fitted to these logits
    beliefs: Beliefs
    tuning: dict[str, float]  # the penalties and scales that were chosen, which a later fit can start from
    names: NameFindings | None

    @property
    def start(self) -> HeadStart:
        return HeadStart(self.head, self.noise, self.tuning)


def fit_head(
    features: Array,
    labels: Labels,
    digests: Sequence[str],
    validation: Array,
    classes: int,
    settings: TrainSettings,
    *,
    start: HeadStart | None = None,
    cache: HeadCache | None = None,
    names: NameVectors | None = None,
    unlabelled: Array | None = None,
) -> HeadFit:
    """Fit to distinct images, given by their `features` [images, width] and pixel `digests`.

    Images where `validation` is true are judged but not learnt. `start` and `cache` only save time, and what does not
    fit the images or classes is ignored. The features of `unlabelled` images matter only to the class `names`.
    """
    learnt, folds = ~validation, np.full(len(features), NO_FOLD)
    inputs, taught = rows_of(features, learnt), labels.take(learnt) if validation.any() else labels
    own_digests, held_out = list(compress(digests, learnt)), rows_of(features, validation)
    count = len(start.head.bias) if start else fold_count(len(inputs), classes)  # A check must move no image.
    folds[learnt] = content_folds(own_digests, taught.groups, count, settings.seed)
    keys, kernel = content_keys(own_digests, settings.seed), start.head.kernel if start else None
    if kernel is None or not still_suits(kernel, inputs, keys):
        kernel, start = fit_kernel(inputs, keys), None
    cache = cache or HeadCache()
    members = cache.get(
        "members", (inputs, folds, kernel.offset), lambda: Members(inputs, folds[learnt], kernel, count)
    )
    readout = Readout.of(settings, classes)

    def fitted_to(own: Labels) -> tuple[Array, HeadFit]:
        fitter = _Fitter(members, own.take(learnt) if validation.any() else own, classes, settings)
        usable = start if start and fitter.can_start_from(start) else None
        weights, tuning = fitter.refit(usable) if usable else fitter.fit(keys)
        head, findings = members.fitted_head(weights, readout), None
        of_learnt = fitter.logits(weights)
        logits = interleaved(validation, [of_learnt.__getitem__, lambda part: _logits(head, held_out[part])], classes)
        if names:
            others = features[:0] if unlabelled is None else unlabelled
            samples = Sample(inputs, of_learnt), taught, Sample(others, _logits(head, others))
            evidence, findings = weigh_names(names, *samples, allow_mistakes=settings.noise_model)
            head, logits = replace(head, names=evidence), by_rows(evidence, logits, features)
        noise = fit_noise(logits, own, start=usable.noise if usable else None)
        return weights, HeadFit(head, folds, logits, noise, noise.beliefs(logits, own, features), tuning, findings)

    if names or not settings.corrected or settings.method not in NUMPY_METHODS:  # These learn checks as labels.
        return fitted_to(labels)[1]
    # The first fit sees no check. So it serves all later checks, and they can be compared with what it expected.
    given = labels.as_given()
    votes = given.image, given.label, given.annotator, given.weight, given.checked, given.groups
    weights, fit = cache.get("head", (features, folds, kernel.offset, *votes), lambda: fitted_to(given))
    if not labels.teaching.any():
        return fit
    relearn = Relearner(members, learnt, by_rows(kernel, held_out), Loss.of(settings, classes), settings, fit.tuning)
    weights, beliefs = relearn(weights, fit.logits, fit.noise, labels, features)
    return replace(fit, head=members.fitted_head(weights, readout), beliefs=beliefs)


def _logits(head: FittedHead, features: Array) -> Array:
    return head.outputs(features[:, None]).logits[:, 0]


class _Fitter:
    """Ridge regression gives a first noise model, and the head is trained through it.

    That noise model never sees the head's own logits. The head would absorb look-alike mistakes a little more with each
    refit, until the transition matrix were the identity.
    """

    def __init__(self, members: Members, labels: Labels, classes: int, settings: TrainSettings) -> None:
        self._members, self._labels, self._classes, self._settings = members, labels, classes, settings
        counts, self.readout = labels.counts(classes), Readout.of(settings, classes)
        self._votes = sparse.csr_array(counts / counts.sum(1)[:, None])

    def logits(self, weights: Array) -> Array:
        return by_rows(lambda outputs: self.readout(outputs)[:, : self._classes], self._members.out_of_fold(weights))

    def fit(self, keys: Array) -> tuple[Array, dict[str, float]]:
        """The members' weights, and what was chosen for them. Any sample has the images with the lowest `keys`."""
        most = min(max(MOST_CELLS // self._classes, _FEWEST_OF_A_CLASS_TO_CHOOSE * self._classes), _MOST_TO_CHOOSE)
        if len(keys) < 2 * most or self._settings.method not in NUMPY_METHODS:
            return self._finished(*self._chosen())
        sample = keys < np.partition(keys, most)[most]
        members, labels = self._members.take(sample), self._labels.take(sample)
        trained, ridge = _Fitter(members, labels, self._classes, self._settings)._chosen()
        ridge = ridge and self._ridge(ridge.penalty, ridge.noise)
        start = trained.weights
        if ridge:  # It has learnt every image at little cost, so it shows the way.
            start = _blended(trained, ridge)
            start[:, : self._classes] *= trained.calibration.temperature
        weights = self._trainer(self._targets(ridge)[0])(trained.penalty, start)
        return self._finished(self._judged(weights, trained.penalty, trained.noise), ridge)

    def _chosen(self) -> tuple[Candidate, Candidate | None]:
        """The head with the best penalty, and any ridge regression that it was trained through."""
        ridge = None
        if self._settings.needs_transition:
            ridge = best_penalty(
                _FIRST_RIDGE_PENALTY, lambda penalty, near: self._ridge(penalty, near.noise if near else None)
            )
        targets, noise = self._targets(ridge)
        train = self._trainer(targets)

        def candidate(penalty: float, near: Candidate | None) -> Candidate:
            return self._judged(train(penalty, near.weights if near else None), penalty, near.noise if near else noise)

        return best_penalty(_FIRST_PENALTY, candidate), ridge

    def _finished(self, trained: Candidate, ridge: Candidate | None) -> tuple[Array, dict[str, float]]:
        weights, tuning = trained.weights, {"penalty": trained.penalty}
        if ridge and self._settings.corrected:
            weights = _blended(trained, ridge)
            tuning |= {"ridge_penalty": ridge.penalty, "temperature": trained.calibration.temperature}
        return weights, tuning

    def can_start_from(self, start: HeadStart) -> bool:
        """With a limit on the passes, each refit would add to those of the fits before it."""
        settings, tuning = self._settings, start.tuning
        if settings.method not in NUMPY_METHODS or settings.epochs or start.head.readout != self.readout:
            return False
        return "penalty" in tuning and ("ridge_penalty" in tuning) == settings.corrected

    def refit(self, start: HeadStart) -> tuple[Array, dict[str, float]]:
        """As `fit`, with the choices that were made then. The earlier weights are only where the solver starts."""
        weights, tuning = weights_of(start.head), start.tuning
        if not self._settings.corrected:
            return self._trainer(self._targets(None)[0])(tuning["penalty"], weights), tuning
        ridge = self._ridge(tuning["ridge_penalty"], start.noise)
        # This takes the ridge regression back out of the blend, nearly enough for a start.
        weights[:, : self._classes] = (2 * weights[:, : self._classes] - _calibrated(ridge)) * tuning["temperature"]
        weights = self._trainer(self._targets(ridge)[0])(tuning["penalty"], weights)
        return _blended(self._judged(weights, tuning["penalty"], start.noise), ridge), tuning

    def _targets(self, ridge: Candidate | None) -> tuple[Targets, LabelNoise | None]:
        """Expectation-maximisation refines the ridge regression's noise model: each round learns the last posterior."""
        if ridge is None or ridge.noise is None:
            return Targets.trusting(self._labels), None
        logits, noise = ridge.logits, ridge.noise
        with progress("Looking for wrong labels", _EM_ROUNDS) as advance:
            for done in range(1, _EM_ROUNDS + 1):
                weights = self._members.ridge(noise.posterior(logits, self._labels), ridge.penalty)
                # A small sample may have too few images of each class to tell which are mixed up.
                logits, cells = self.logits(weights), None if done == _EM_ROUNDS else MOST_CELLS_TO_COMPARE
                noise = fit_noise(logits, self._labels, cautious=False, most_cells=cells, start=noise)
                advance(1)
        return Targets.allowing_for(noise, logits, self._labels), noise

    def _trainer(self, targets: Targets) -> Callable[[float, Array | None], Array]:
        """A function from a penalty, and any weights to start from, to trained weights."""
        members, settings = self._members, self._settings
        if settings.method in NUMPY_METHODS:
            loss = Loss.of(settings, self._classes)
            return lambda penalty, start: members.train(
                loss, targets, penalty, start, settings.epochs, settings.batch_size
            )
        require_torch(f"--method {settings.method}")
        from dubio._torch.training.probe import comparison_trainer

        train = comparison_trainer(members, targets, self._classes, settings, _FIRST_PENALTY)
        return lambda penalty, _: train(penalty)

    def _ridge(self, penalty: float, start: LabelNoise | None) -> Candidate:
        return self._judged(self._members.ridge(self._votes, penalty), penalty, start)

    def _judged(self, weights: Array, penalty: float, start: LabelNoise | None) -> Candidate:
        logits, allowed = self.logits(weights), self._settings.noise_model
        score, calibration, noise = held_out_fit(logits, self._labels, allow_mistakes=allowed, start=start)
        return Candidate(weights, penalty, logits, score, calibration, noise)


def _blended(trained: Candidate, ridge: Candidate) -> Array:
    """The mean of a trained head's and a ridge regression's calibrated logits, with the trained head's variance.

    Ridge regression is the steadier where mistakes are spread widely, and the mean of the two beats either. It is the
    one on the labels themselves: through the other images' posteriors, a later round has seen a little of each label.
    """
    weights, classes = trained.weights.copy(), ridge.weights.shape[1]
    weights[:, :classes] = (_calibrated(trained) + _calibrated(ridge)) / 2
    return weights


def _calibrated(candidate: Candidate) -> Array:
    """The weights of its calibrated logits."""
    return calibrated_weights(candidate.weights, candidate.calibration)
