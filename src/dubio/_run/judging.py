"""From a fitted head to what a run says: which labels are wrong, how good it is, and which images are unfamiliar."""

from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array
from dubio._console import note
from dubio._head import HeadCache
from dubio._inference.held_out import HeldOut
from dubio._large import likeliest_in, rows_of
from dubio._noise.issues import annotator_accuracy, find_label_issues, vote_scores
from dubio._noise.labels import UNCHECKED
from dubio._noise.model import Evidence, LabelNoise
from dubio._noise.no_class import allowing_for_no_class, wrong_or_without_class
from dubio._noise.spot_checks import random_sample, wrong_share
from dubio._noise.teaching import Beliefs
from dubio._ood import OOD_DETECTORS, Examples, OodDetector, fit_with_examples
from dubio._out_of_fold import LEARNT
from dubio._processes import agreed
from dubio._run.estimating import ViewSample, enough_to_estimate, fit_estimate
from dubio._run.run import Annotator, Estimate, LabelQuality, TrainingImages
from dubio._run.training_set import TrainingSet
from dubio._settings import TrainSettings


@dataclass(frozen=True)
class Judgement:
    training_images: TrainingImages
    label_quality: LabelQuality
    estimate: Estimate
    ood: OodDetector
    views: ViewSample


def judge(
    data: TrainingSet,
    held_out: HeldOut,
    logits: Array,
    noise: LabelNoise,
    beliefs: Beliefs,
    settings: TrainSettings,
    *,
    tune: bool,
    examples: Examples,
    cache: HeadCache | None = None,
) -> Judgement:
    """`held_out` has `data.images`, and `logits` are theirs, as free of their own labels as can be."""
    rows, labels, image_of_row = data.rows, data.labels, data.image_of_row
    unlearnt, posterior = held_out.folds != LEARNT, beliefs.posterior
    some = enough_to_estimate(labels, unlearnt, logits.shape[1])
    if settings.noise_model:
        sizes = np.bincount(labels.commonest, minlength=logits.shape[1])
        evidence = noise.evidence(own := rows_of(logits, some), labels.take(some), beliefs.take(some))
        if not held_out.head.names:  # A class can also be learnt from its name.
            evidence = evidence.trusting_unlearnt_classes(own, sizes)
    else:
        evidence = Evidence.trusting(labels.take(some), logits.shape[1])
    estimate, views = fit_estimate(held_out.take(some), evidence, unlearnt[some], settings, tune=tune)
    likeliest = likeliest_in(posterior) if settings.noise_model else held_out.images.labels
    random = np.random.default_rng(settings.seed)
    features, checked = held_out.features[:, 0], labels.checked != UNCHECKED
    ood: OodDetector
    if len(examples):
        if settings.novelty != TrainSettings.novelty:
            note(f"--novelty {settings.novelty} cannot learn from images that fit no class, so neighbours are used.")
        ood, no_class = fit_with_examples(
            features, likeliest, labels.groups, unlearnt, checked, examples, random, cache
        )
    else:
        ood = OOD_DETECTORS[settings.novelty].fit(features, likeliest, labels.groups, unlearnt, random, cache)
        no_class = np.zeros(len(features))
    training_images = TrainingImages(
        rows.names,
        rows.digests,
        rows.pixel_digests,
        held_out.folds[image_of_row],
        allowing_for_no_class(find_label_issues(posterior, labels, image_of_row, rows.labels), no_class[image_of_row]),
        beliefs.predicted[image_of_row],
        rows.originals,
        rows.checked & checked[image_of_row],
        data.dataset.dropped,
    )
    named = zip(data.annotators, *(each.tolist() for each in annotator_accuracy(posterior, labels)), strict=False)
    scores = wrong_or_without_class(vote_scores(beliefs.for_figures, labels), no_class[labels.image])
    share = wrong_share(scores, beliefs.without_spot_checks, labels)
    quality = LabelQuality(noise, share, len(random_sample(labels)), [Annotator(*each) for each in named if each[0]])
    ood, training_images, quality = agreed((ood, training_images, quality))
    return Judgement(training_images, quality, estimate, ood, views)
