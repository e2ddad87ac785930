"""The parts of a run's summary that differ for tags."""

from functools import partial
from typing import Any

import numpy as np

from dubio._console import counted, quoted, some_of
from dubio._noise.issues import commonest_pairs
from dubio._run.tag_evaluation import PROMISES
from dubio._run.tag_run import TagRun
from dubio._run.wording import aligned, describe_interval, describe_promise, percent, share_or_dash
from dubio._selective.tags import f1_score

_PAIRS_SHOWN, _TAGS_SHOWN, _MOST_ROWS = 3, 10, 30
_SELDOM = 0.34  # of a tag's images


def promise_sentence(max_error: float, *, certified: bool) -> str:
    rate = percent(max_error)
    if certified:
        return (
            f"At most {rate} of the tags that it calls present are not there, and it calls absent at most "
            f"{rate} of those that are, rare or common."
        )
    return (
        f"It aims for {rate} or fewer of the tags that it calls present not to be there, and to call absent "
        f"{rate} or fewer of those that are, rare or common."
    )


def describe_accuracy(run: TagRun) -> list[str]:
    figures, accuracy, images = run.estimate.diagnostics, run.estimate.accuracy, run.estimate.risk.images
    basis = "allowing for wrong tags" if run.settings.noise_model else "taking their tags as true"
    by_tag, always_no = f1_score(figures.right, figures.answers, figures.images), 1 - figures.images.mean() / images
    lines = [
        f"F1 is about {run.f1:.1%} over all tags, and {by_tag.mean():.1%} for the average tag.",
        f"Estimated on {counted(images, 'held-out image')}, {basis}. It is too high if many images share a mistake.",
        f"About {accuracy.estimate:.1%} of its yeses and noes are right{describe_interval(accuracy)}. "
        f"Always saying no would get {always_no:.1%}.",
    ]
    if weak := [run.classes[tag] for tag in np.argsort(by_tag) if figures.right[tag] < _SELDOM * figures.images[tag]]:
        lines.append(f"Never or seldom found: {quoted(weak, _TAGS_SHOWN)}. Add images with such a tag.")
    return lines


def describe_test(run: TagRun) -> list[str]:
    if not ((test := run.estimate.test) and test.images):
        return []
    leaks = f" That leaves out {counted(test.leaks, 'leak')}." if test.leaks else ""
    f1 = 2 * test.right / max(test.answers + test.right + test.wrong, 1)
    return [f"F1 is {f1:.1%} on {counted(test.images, 'test image')}, against their tags as given.{leaks}"]


def describe_labels(run: TagRun) -> list[str]:
    images, quality = run.training_images, run.label_quality
    assert quality is not None
    flags = np.column_stack([images.tags, images.issues.given])[images.issues.flagged]
    share, extra = quality.wrong_share, int(flags[:, 1].sum())
    lines = [
        f"About {quality.missing:.1%} of the tags that are there seem missing, "
        f"and {quality.extra:.1%} of those given seem extra.",
        f"Flagged for review: {len(flags) - extra:,} missing and {extra:,} extra.",
        f"About {share.estimate:.1%} of all the yeses and noes are wrong{describe_interval(share)}."
        + " More may hide among the model's own errors." * (share.low is None),
    ]
    if images.checked.any():
        lines.append(f"That counts the {counted(int(images.checked.sum()), 'checked answer')} as right.")
    for tag, given, count in commonest_pairs(flags, _PAIRS_SHOWN):
        lines.append(
            f"{quoted([run.classes[tag]])} looks {'extra on' if given else 'missing from'} {counted(count, 'image')}."
        )
    if len(people := run.annotators()) > 1:
        low, high = people.accuracy.iloc[[0, -1]]
        lines.append(
            f"{counted(len(people), 'annotator')}, with an F1 from {low:.0%} to {high:.0%}: see annotators.csv."
        )
    return lines


def describe_answers(run: TagRun, max_error: float) -> list[str]:
    seen, certified = run.baseline, run.certificate is not None
    if seen is None or run.risk.level(max_error) is None:
        return [f"Nothing is certified at --max-error {max_error:g}, so every tag is unsure.", *run.warnings()]
    present, absent = run.rule(max_error).calls(seen.probabilities, seen.familiar)
    found, unsure = seen.truth[present].sum() / max(seen.truth.sum(), 1), (~(present | absent)).sum(1).mean()
    lines = [
        f"It calls about {found:.0%} of the tags that are there present, and is unsure of {unsure:.1f} tags an image. "
        f"{run.answered(max_error):.0%} of images have no unsure tag."
    ]
    if not run.broken:
        claim = "It calls {1} absent on at most {0}" if certified else "It aims to call {1} absent on {0} or fewer"
        lines.append(promise_sentence(max_error, certified=certified))
        lines += [
            f"{claim.format(percent(rate), run.promised(tag))} of its images." for tag, rate in run.limits.items()
        ]
        lines.append(
            f"This promise is certified on {counted(run.risk.images, 'checked image')}, with 95% confidence."
            if certified
            else "That rests on tags that may be wrong. Only a certificate, from `dubio review`, guarantees it."
        )
    return lines + run.warnings()


def score_lines(scores: dict[str, Any], bins: int) -> str:
    promised = partial(describe_promise, scores["promise"])
    limited = {name: each for name, each in scores["classes"].items() if each["max_miss"]}
    rows = {
        "Images": f"{scores['images']:,}",
        "F1": f"{scores['micro_f1']:.1%} over all tags, {share_or_dash(scores['macro_f1'])} for the average tag",
        "All tags right": f"{scores['exact_match']:.1%} of images",
        f"ECE ({bins} bins)": f"{scores['ece']:.3f}",
        "Called present": f"{share_or_dash(scores['found'])} of the tags that are there",
        "Unsure": f"{scores['mean_unsure']:.2f} tags an image; {scores['answered']:.1%} of images have none",
        **{
            title: share_or_dash(scores[key]) + promised(scores["max_error"], refuted=key in scores["refuted_parts"])
            for key, title in PROMISES.items()
        },
        **{
            f"Missed {quoted([name])} ": f"{each['misses']:,} of {each['images']:,}"
            + promised(each["max_miss"], refuted=each["refuted"])
            for name, each in limited.items()
        },
        "Unfamiliar": f"{scores['unfamiliar']:.1%}",
    }
    return "\n".join(f"{name:<21}{value}" for name, value in rows.items())


def tag_lines(tags: dict[str, dict[str, Any]]) -> str:
    """The weakest tags come first."""
    names = sorted(tags, key=lambda name: 2 if tags[name]["f1"] is None else tags[name]["f1"])
    rows = [["Tag", "Images", "F1", "Missed", "Present", "Wrong", "Unsure"]]
    for name in names[:_MOST_ROWS]:
        counts = (f"{tags[name][key]:,}" for key in ("images", "misses", "answers", "unsure"))
        (images, missed, present, unsure), (f1, wrong) = counts, (tags[name][x] for x in ("f1", "error_when_answered"))
        rows.append([some_of([name]), images, share_or_dash(f1), missed, present, share_or_dash(wrong), unsure])
    more = [f"--json has the other {counted(len(names) - _MOST_ROWS, 'tag')}."] * (len(names) > _MOST_ROWS)
    return "\n".join(
        [*aligned(rows), *more, "Missed: its images on which it is called absent. Wrong: of those called present."]
    )
