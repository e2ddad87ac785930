"""How tags go wrong: some are left out and some are added, each at a rate of its own.

With out-of-fold scores z, what the image's other tags say of this one x, tag k, its given share π and annotator j:

    P(there | image)        = sigmoid(exp(s₀ + s[k])·bent(z) + w·x + logit π + b₀ + b[k])
    P(missing | there, j)   = sigmoid(m₀ + m[k] + c[j])
    P(extra | not there, j) = sigmoid(e₀ + g·logit π + (1 − g)·mean logit π + e[k] + d[j])

All that has an index follows Student's t around 0, so small tags and occasional annotators borrow from the rest.
bent(z) lies between z and asinh z, in standard units. A regression's scores rise with the probability rather than with
its log-odds, and without the bend a rare tag's slow rise at the top would pass for forgotten tags.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from dubio._arrays import TINY, Array, softmax
from dubio._noise import constants
from dubio._noise.calibration import student_penalty
from dubio._noise.labels import UNCHECKED, Shown
from dubio._noise.spot_checks import selection_doubt
from dubio._noise.tag_labels import TagLabels
from dubio._noise.teaching import taught_posterior

_MOST_FITTED = 20_000  # cells of each stratum
_LEAST_SURPRISE = 0.05  # of all a tag's checks together, for them to be spread to other images
_STEPS, _TOLERANCE, _MEMORY = 150, 0.05, 30


@dataclass(frozen=True)
class TagNoise:
    slopes: Array  # [tags], as are the offsets and the two rates
    offsets: Array
    context_weight: float
    bend: float
    centres: Array  # the scores' means and standard deviations
    widths: Array
    missing: Array  # the log-odds that a tag which is there is left out
    extra: Array  # the log-odds that one which is not there is given
    annotator_missing: Array  # [annotators]; added to those log-odds
    annotator_extra: Array
    score: float  # the log-posterior, by which two sets of scores for the same tags can be compared
    point: Array  # where a later fit can start

    def logits(self, scores: Array) -> Array:
        """[images, tags]: the log-odds that each tag is there, by the image alone."""
        if self.bend:
            scores = scores + np.float32(self.bend) * _bend(scores - self.centres, self.widths)
        return (scores * self.slopes.astype(np.float32) + self.offsets.astype(np.float32)).astype(np.float32)

    def evidence(self, labels: TagLabels) -> Array:
        """[images, tags]: what the votes add to the log-odds."""
        missing, extra = self.missing + self.annotator_missing[:, None], self.extra + self.annotator_extra[:, None]
        of_yes, of_no = (
            each.astype(np.float32)[labels.voters.annotator]
            for each in (log_expit(-missing) - log_expit(extra), log_expit(missing) - log_expit(-extra))
        )
        return labels.voters.summed(np.where(labels.given, of_yes, of_no)).astype(np.float32)

    def posterior(self, logits: Array, labels: TagLabels) -> Array:
        """[images, tags]: the chance that each tag is there. A check settles its own cell, and no other."""
        return np.where(labels.checked == UNCHECKED, expit(logits + self.evidence(labels)), labels.checked)


def fit_tag_noise(
    scores: Array,
    labels: TagLabels,
    *,
    context: Array | None = None,
    truth: Array | None = None,
    start: TagNoise | None = None,
) -> TagNoise:
    """Fit to the given tags, and to the scores [images, tags] of a model that has not learnt them.

    With a `context`, the rates stay those of `start`, or the way that true tags go together would pass for mistakes.
    With the chances `truth` that each tag is there, only the scores' calibration is fitted, and to those.
    """
    given, (_, tags) = labels.as_given(), scores.shape
    base, centre = logit((given.shares.sum(0, dtype=float) + 0.5) / (len(labels) + 1)), scores.mean(0, dtype=float)
    centre, widths = centre.astype(np.float32), scores.std(0) + np.float32(TINY)
    image, tag, weight = _cells_to_fit(np.where(given.shares > 0, np.int8(2), scores > centre + 2 * widths))
    cells, people = given.cells(image, tag), int(labels.voters.annotator.max(initial=0)) + 1
    if truth is not None:
        cells = replace(cells, image=cells.image[:0], label=cells.label[:0], annotator=cells.annotator[:0])
    spread = np.sqrt(np.mean(scores.var(0, dtype=float))) + TINY
    z, x = (scores[image, tag] - centre[tag]) / spread, np.zeros(len(tag)) if context is None else context[image, tag]
    bent = _bend(z, widths[tag] / spread) * (truth is None)
    of_vote, yes, voting = tag[cells.image], cells.label == 1, cells.weight * weight[cells.image]
    rarity, known = base - base.mean(), np.select([cells.checked == 1, cells.checked == 0], [50.0, -50.0])
    means, deviations = np.transpose(constants.TAG_PRIORS)
    ends = np.cumsum([len(means), tags, tags, tags, tags, people])
    scales = np.repeat(constants.TAG_SCALES, [tags, tags, 2 * tags + 2 * people])
    # Where the scores say little, many rates fit as well. The fit then leans toward blaming the model.
    noise_penalty = constants.NATS_FOR_ALL_WRONG / (float(given.shares.sum()) + constants.NATS_FOR_ALL_WRONG)
    free = np.ones(len(means) + len(scales), bool)
    free[4 : len(means)] = free[ends[2] :] = context is None

    def at(point: Array) -> TagNoise:
        (slope, offset, context_weight, bend, missing, extra, growth), *own = np.split(point, ends)
        missing, extra = missing + own[2], extra + base.mean() + growth * rarity + own[3]
        calibration = np.exp(slope + own[0]), base + offset + own[1], context_weight, bend * (truth is None)
        return TagNoise(*calibration, centre, widths, missing, extra, own[4], own[5], 0, point)

    def cost(point: Array) -> tuple[float, Array]:
        noise = at(point / units)
        scaled = (slopes := noise.slopes[tag]) * (z + noise.bend * bent)
        logits = scaled + noise.context_weight * x + noise.offsets[tag]
        missing = noise.missing[of_vote] + noise.annotator_missing[cells.annotator]
        extra = noise.extra[of_vote] + noise.annotator_extra[cells.annotator]
        if_there = cells.summed(log_expit(-missing) + ~yes * (missing - noise_penalty))
        if_not = cells.summed(log_expit(-extra) + yes * (extra - noise_penalty))
        odds = logits + if_there - if_not + known
        there = expit(odds) if truth is None else truth[image, tag]
        of_labels = if_not - log_expit(-odds) - known.clip(0) if truth is None else there * logits
        fit = weight @ (log_expit(-logits) + of_labels)
        residual, of_cell = weight * (there - expit(logits)), cells.for_votes(there)
        of_missing = voting * of_cell * (~yes - expit(missing))
        of_extra = voting * (1 - of_cell) * (yes - expit(extra))
        own = [np.bincount(tag, each, tags) for each in (residual * scaled, residual)]
        own += [np.bincount(of_vote, each, tags) for each in (of_missing, of_extra)]
        own += [np.bincount(cells.annotator, each, people) for each in (of_missing, of_extra)]
        shared = [own[0].sum(), own[1].sum(), residual @ x, residual @ (slopes * bent)]
        shared += [own[2].sum(), own[3].sum(), own[3] @ rarity]
        apart = (noise.point[: len(means)] - means) / deviations
        penalty, pull = student_penalty(noise.point[len(means) :], scales)
        gradient = np.append(apart / deviations, pull) - np.concatenate([shared, *own])
        return penalty + apart @ apart / 2 - fit, free * gradient / units

    # In these units every parameter has a similar curvature, so L-BFGS needs few steps.
    by_tag, by_person = given.shares.sum(0), np.bincount(cells.annotator, voting * yes, people)
    units = np.sqrt(np.concatenate([[by_tag.sum()] * len(means), *[by_tag] * 4, *[by_person] * 2]) / 10 + 3)
    first = start.point if start and len(start.point) == len(units) else np.append(means, np.zeros(len(scales)))
    options = {"maxiter": _STEPS, "gtol": _TOLERANCE, "maxcor": _MEMORY}
    bounds = [(0, unit) if place == 3 else (None, None) for place, unit in enumerate(units)]  # Only the bend has any.
    best = minimize(cost, first * units, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    noise = at(best.x / units)
    slopes = noise.slopes / spread
    return replace(noise, slopes=slopes, offsets=noise.offsets - slopes * centre, score=-float(best.fun))


def judge_tags(scores: Array, labels: TagLabels, start: TagNoise | None = None) -> tuple[Array, TagNoise]:
    """Each tag's log-odds by the image and by its other tags, and the noise model that goes with those."""
    noise = fit_tag_noise(scores, labels, start=start)
    prior = noise.logits(scores)
    context = context_of(expit(prior), noise.posterior(prior, labels))
    noise = fit_tag_noise(scores, labels, context=context, start=noise)
    return noise.logits(scores) + np.float32(noise.context_weight) * context, noise


def _bend(centred: Array, widths: Array) -> Array:
    return widths * np.arcsinh(centred / widths) - centred


def _cells_to_fit(strata: Array) -> tuple[Array, Array, Array]:
    """Their images, tags and weights. Most cells are plain noes, of which a sample tells as much as all.

    The strata are those, the noes that score high, and the given tags, which are the last to be thinned out.
    """
    sizes = np.array([np.count_nonzero(strata == stratum) for stratum in range(3)]).clip(1)
    chances = np.minimum(_MOST_FITTED * np.array([1, 1, 2]) / sizes, 1).astype(np.float32)
    images, tags = np.nonzero(np.random.default_rng(0).random(strata.shape, np.float32) < chances[strata])
    return images, tags, 1 / chances[strata[images, tags]].astype(float)


def context_of(prior: Array, posterior: Array) -> Array:
    """[images, tags]: what the surprises in an image's other tags add to the log-odds of each.

    Each pair's weight is one Newton step from 0 in a pairwise model, without the image's own part in that step.
    """
    surprise = posterior - prior
    squares = np.square(surprise)
    together, information = surprise.T @ surprise, squares.T @ squares
    weights = (together**2 > constants.CONTEXT_ERRORS**2 * information) / (information + constants.CONTEXT_SCALE**-2)
    np.fill_diagonal(weights, 0)
    return surprise @ (weights * together) - surprise * (squares @ weights)


def taught_chances(logits: Array, noise: TagNoise, labels: TagLabels, features: Array | None) -> Array:
    """[images, tags]: the chance that each tag is there, once each check has spoken for the images that are like it."""
    posterior, images = noise.posterior(logits, labels), np.arange(len(labels))
    if not (teaching := labels.checked != labels.as_given().checked).any():
        return posterior
    evidence = noise.evidence(labels)
    # A check of all an image's tags mostly confirms what was certain, and fitting those tags would only take time.
    taught = np.flatnonzero(np.abs(posterior - expit(logits + evidence)).sum(0, where=teaching) > _LEAST_SURPRISE)
    sampled = np.zeros_like(teaching)
    sampled[labels.random_cells] = True
    asked = np.nonzero(sampled | (labels.shown != Shown.BY_USER))
    of_cards = selection_doubt(labels.cells(*asked)).min()
    for tag in taught:
        cells = labels.cells(images, np.full(len(images), tag))
        doubt = np.where(cells.review.shown == Shown.BY_USER, 1.0, of_cards)
        both, of_votes = (np.outer(each[:, tag], [-0.5, 0.5]) for each in (logits, evidence))
        posterior[:, tag] = taught_posterior(both, softmax(of_votes), cells, features, doubt=doubt)[:, 1]
    return posterior
