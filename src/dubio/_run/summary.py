"""How good a run is, in plain words."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from dubio._arrays import Array
from dubio._audit.remarks import describe_audit
from dubio._console import counted, quoted, some_of
from dubio._noise.constants import FEWEST_TO_JUDGE
from dubio._noise.issues import commonest_pairs
from dubio._noise.spot_checks import Interval, checks_for
from dubio._run import tag_summary
from dubio._run.queue import worst_rows
from dubio._run.run import BROKEN, Measured, Run, RunMetrics
from dubio._run.tag_run import TagRun
from dubio._run.wording import aligned, describe_interval, describe_promise, percent, share_or_dash
from dubio._selective.certification import checks_expected, refutes
from dubio._selective.risk import CertifiedRisk, RiskBound, lowest_rate
from dubio._settings import CAPTIONED_MODEL, TrainSettings

_PAIRS_SHOWN = 3
_CLASSES_SHOWN = 10
_MOST_CLASS_ROWS = 30
_CELLS_TO_PLAN_BY = 2_000
_SELDOM = 0.34  # of a class's images
_WORTH_CHECKING = 0.05  # of the images, which a certificate leaves unanswered and the estimate does not
_ENOUGH_IN_A_CLASS = 20
_LEAST_NAMES_WEIGHT = 0.15  # Shuffled names get up to about this much.
# How each rule chooses among the views, to follow "The answer is".
VOTE_RULES = {
    "mean": "the class that is likeliest on average",
    "mode": "the class that most views choose",
    "confidence": "a vote in which surer views count more",
    "certainty": "a vote in which surer views count more",
    "confidence-hard": "a vote among the surest views",
    "certainty-hard": "a vote among the surest views",
}
REFUTED = (
    "These images refute the promise: far more answers are wrong than chance explains. If their labels are right and "
    "they are like the images that the model will get, train on such images and certify again."
)
SETTLED_WITHIN = 0.05  # of the labels, on either side of the estimate


def describe_run(run: Run) -> str:
    sections = {
        "Model": [describe_model(run), *_describe_choice_of_model(run)],
        "Accuracy": describe_accuracy(run),
        "Test": _describe_test(run),
        "Labels": describe_labels(run),
        "Images": describe_audit(run.image_issues, run.audit_notes.remarks, grouped=not run.zero_shot),
        "Names": describe_names(run),
        "Answers": describe_answers(run, run.settings.max_error),
        "Views": [describe_views(run)],
        "Changes": describe_changes(run),
    }
    return "\n".join(
        f"{'' if position else title:<10}{line}"
        for title, lines in sections.items()
        for position, line in enumerate(lines)
    )


def figures_of(run: Run) -> dict[str, dict[str, float | None]]:
    unknown: dict[str, float | None] = dict.fromkeys(("estimate", "low", "high"))
    measured = run.certificate and run.certificate.measured and run.certificate.measured.accuracy
    accuracy, scores = measured or (None if run.zero_shot else run.estimate.accuracy), run.training_images.issues.score
    wrong_share = unknown if run.zero_shot else unknown | {"estimate": float(scores.mean())}
    return {
        "wrong_share": asdict(run.label_quality.wrong_share) if run.label_quality else wrong_share,
        "accuracy": asdict(accuracy) if accuracy else dict(unknown),
        **({"f1": unknown | {"estimate": run.f1}} if isinstance(run, TagRun) else {}),
    }


def describe_model(run: Run) -> str:
    settings = run.settings
    if run.names and not run.label_quality:
        return f"{settings.model}, which knows {counted(len(run.classes), 'class')} by their names alone."
    way = "A classifier on top of {}, trained" if settings.frozen else "{}, fine-tuned"
    way = "{}, trained from scratch" if settings.from_scratch else way
    way += f" {settings.ensemble} times" if settings.ensemble > 1 else ""
    method = "" if settings.method == TrainSettings.method else f", with --method {settings.method}"
    kinds = (
        f"with {counted(len(run.classes), 'tag')}"
        if settings.multi_label
        else f"in {counted(len(run.classes), 'class')}"
    )
    size = f"{counted(len(set(run.training_images.names)), 'image')} {kinds}"
    return f"{way.format(settings.model)} on {size}{method}."


def _describe_choice_of_model(run: Run) -> list[str]:
    settings, lines = run.settings, []
    if settings.frozen and run.history:
        lines.append("Fine-tuning did not clearly do better on held-out images, so the backbone is unchanged.")
    # The estimate allows for wrong labels, so with enough images what remains is the model's doing.
    enough = np.median(run.estimate.diagnostics.images) >= _ENOUGH_IN_A_CLASS
    if (
        settings.model == TrainSettings.model
        and enough
        and not settings.multi_label
        and run.estimate.accuracy.estimate < 1 - 2 * settings.max_error
    ):
        lines.append(
            f"The model limits the accuracy. --model {CAPTIONED_MODEL} is stronger on ordinary photos and reads the "
            "class names, but takes three times as long."
        )
    return lines


def describe_names(run: Run) -> list[str]:
    if run.names is None or not run.label_quality:
        return []
    lines = [
        f"The class names count as evidence, with a weight of {run.names.weight:.2f} that held-out labels chose."
        if run.names.weight >= _LEAST_NAMES_WEIGHT
        else "The class names add little. To say what a class looks like, pass --classes 'NAME=a photo of ...'."
    ]
    found = sorted(run.names.lookalikes, key=lambda each: -each.share)
    lines += [
        f"{each.share:.0%} of the images labelled {quoted([run.classes[each.labelled]])} look more like what "
        f"{quoted([run.classes[each.fits]])} means."
        for each in found[:_CLASSES_SHOWN]
    ]
    return lines + (
        ["Check that the labels are not mixed up, or describe those classes with --classes."] if found else []
    )


def describe_scores(scores: dict[str, Any], bins: int) -> str:
    """The figures without leaks come first, as only those say how new images will fare."""
    own = (scores["leaks"] and scores["without_leaks"]) or scores
    lines, table = (
        (tag_summary.score_lines, tag_summary.tag_lines) if "micro_f1" in own else (_score_lines, _class_lines)
    )
    blocks = [lines(own, bins), table(own["classes"])]
    if own is not scores:
        blocks[0] = f"Without the {counted(scores['leaks'], 'image')} that leaked from training:\n{blocks[0]}"
        blocks.append(f"With the leaks, which flatter it:\n{lines(scores, bins)}")
    mark = "The run is marked" if scores["promise"] == BROKEN else "`dubio monitor` on them can mark the run"
    return "\n\n".join(blocks + [f"{REFUTED} {mark}, so that its predictions carry a warning."] * scores["refuted"])


def _class_lines(classes: dict[str, dict[str, Any]]) -> str:
    """The classes that are missed most come first."""

    names = sorted(classes, key=lambda name: (-(classes[name]["miss_rate"] or 0), classes[name]["recall"] or 0))
    rows = [["Class", "Images", "Recall", "Missed", "Answers", "Wrong"]]
    for name in names[:_MOST_CLASS_ROWS]:
        each, counts = classes[name], [f"{classes[name][key]:,}" for key in ("images", "misses", "answers")]
        missed, wrong = f"{counts[1]} ({share_or_dash(each['miss_rate'])})", share_or_dash(each["error_when_answered"])
        rows.append([some_of([name]), counts[0], share_or_dash(each["recall"]), missed, counts[2], wrong])
    lines = aligned(rows)
    if len(names) > _MOST_CLASS_ROWS:
        lines.append(f"--json has the other {counted(len(names) - _MOST_CLASS_ROWS, 'class')}.")
    return "\n".join(
        [*lines, "Missed: its images with an ok answer of another class. Wrong: of the ok answers that name it."]
    )


def _score_lines(scores: dict[str, Any], bins: int) -> str:
    error, others = scores["error_when_answered"], scores["other_class_images"]

    def promised(rate: float, name: str) -> str:
        refuted = scores["classes"][name]["refuted"] if name else scores["error_refuted"]
        return describe_promise(scores["promise"], rate, refuted=refuted)

    rows = {
        "Images": f"{scores['images']:,}" + (f", and {others:,} of classes that the model lacks" if others else ""),
        "Accuracy": f"{scores['accuracy']:.1%}",
        f"ECE ({bins} bins)": f"{scores['ece']:.3f}",
        "NLL": f"{scores['nll']:.3f}",
        "Brier score": f"{scores['brier']:.3f}",
        "Answered": f"{scores['answered']:.1%}",
        "Wrong when answered": ("none answered" if error is None else f"{error:.1%}")
        + promised(scores["max_error"], ""),
        **{
            f"Missed {quoted([name])} ": f"{each['misses']:,} of {each['images']:,}{promised(each['max_miss'], name)}"
            for name, each in scores["classes"].items()
            if each["max_miss"]
        },
        "Unfamiliar": f"{scores['unfamiliar']:.1%}",
        "Candidates": f"{scores['mean_candidates']:.2f} on average; they hold the label for "
        f"{scores['candidate_coverage']:.1%}",
        "Views": f"{scores['mean_views']:.2f} on average",
    }
    return "\n".join(f"{name:<21}{value}" for name, value in rows.items())


def describe_accuracy(run: Run) -> list[str]:
    if isinstance(run, TagRun):
        return tag_summary.describe_accuracy(run)
    accuracy, settings = run.estimate.accuracy, run.settings
    basis = "allowing for wrong labels" if settings.noise_model else "taking their labels as true"
    lines = [
        f"About {accuracy.estimate:.1%}{describe_interval(accuracy)}"
        + (", with all classes weighted equally." if settings.balance else "."),
        f"Estimated on {counted(run.estimate.risk.images, 'held-out image')}, {basis}.",
    ]
    if accuracy.low is None:
        lines.append(
            "No checks confirm that yet. It is too high if the model has learnt a mistake that many labels share."
        )
    if (measured := run.certificate and run.certificate.measured) and (found := measured.accuracy):
        lines = [
            f"{found.estimate:.1%}{describe_interval(found)}, measured on {counted(run.risk.images, 'checked image')}.",
            f"The estimate from {counted(run.estimate.risk.images, 'held-out image')} was {accuracy.estimate:.1%}"
            + (", with all classes weighted equally." if settings.balance else "."),
        ]
    elif measured:
        lines.append("The sample lacks too many labels to measure it. `dubio review --max-error 0.5` asks for more.")
    if run.zero_shot:
        return lines[:1] if measured and measured.accuracy else ["Not known, as no labels have measured it yet."]
    figures = run.estimate.diagnostics
    commonest = 1 / len(run.classes) if settings.balance else figures.images.max() / figures.images.sum()
    lines.append(f"Always answering {quoted([run.classes[figures.images.argmax()]])} would get {commonest:.1%}.")
    recall = (figures.right + 1e-9) / (figures.images + 1e-9)
    if weak := [run.classes[index] for index in np.argsort(recall, kind="stable") if recall[index] < _SELDOM]:
        cure = "Add images of such a class, or merge it with a similar one" + (
            "" if settings.balance else ", or pass --balance"
        )
        lines += [f"Never or seldom answered rightly: {quoted(weak, _CLASSES_SHOWN)}.", f"{cure}."]
    return lines


def _describe_test(run: Run) -> list[str]:
    if isinstance(run, TagRun):
        return tag_summary.describe_test(run)
    if not (test := run.estimate.test):
        return []
    if not test.images:
        return [f"The test split says nothing, as its {counted(test.leaks, 'image')} leaked from training."]
    leaks = f" That leaves out {counted(test.leaks, 'leak')}." if test.leaks else ""
    lines = [f"{test.right / test.images:.1%} of {counted(test.images, 'test image')} get their label.{leaks}"]
    if test.answers and not run.certificate:  # A certificate answers other images.
        lines.append(
            f"It answers {test.answers / test.images:.0%} of them, and {test.wrong / test.answers:.1%} of those "
            "answers differ from the label."
        )
    # The test split may have as many wrong labels as the rest.
    allowed = min(run.settings.max_error + float(run.training_images.issues.score.mean()), 0.99)
    if refutes(test.wrong, test.answers, allowed) or refutes(
        test.images - test.right, test.images, min(allowed + 1 - run.estimate.accuracy.estimate, 0.99)
    ):
        lines.append(
            "That is far worse than estimated, so do not rely on the estimates. The test images differ from the "
            "training images, or related images flatter the estimate: see --group and the audit."
        )
    return lines


def describe_labels(run: Run) -> list[str]:
    if isinstance(run, TagRun):
        return tag_summary.describe_labels(run)
    images, classes, quality = run.training_images, run.classes, run.label_quality
    if run.names and quality is None:
        return ["Too few to learn from yet. The report suggests some, with the most useful first."]
    issues = images.issues
    share = quality.wrong_share if quality else Interval(float(issues.score.mean()))
    flagged = f"{issues.flagged.sum():,} flagged for review."
    if share.low is None or share.high is None:
        lines = [
            f"About {share.estimate:.1%} stand out as wrong. {flagged}",
            "How many are wrong is not known: more may hide among the model's own errors, or be a mistake that most "
            "labels share.",
        ]
    else:
        lines = [f"About {share.estimate:.1%} are wrong{describe_interval(share)}. {flagged}"]
    lines += _describe_checks_needed(run, share)
    if images.checked.any():
        lines.append(f"That counts the {counted(int(images.checked.sum()), 'checked label')} as right.")
    flags = np.column_stack([issues.suggested, issues.given])[issues.flagged & (issues.suggested != issues.given)]
    if without_class := issues.flagged.sum() - len(flags):
        lines.append(f"{without_class:,} look like the images that were checked as fitting no class.")
    for true, given, count in commonest_pairs(flags, _PAIRS_SHOWN):
        verb = "looks" if count == 1 else "look"
        lines.append(f"{count:,} labelled {quoted([classes[given]])} {verb} like {quoted([classes[true]])}.")
    sizes = np.bincount(issues.given, minlength=len(classes))
    if small := [name for name, size in zip(classes, sizes, strict=True) if size < FEWEST_TO_JUDGE]:
        lines.append(f"Hard to judge, with fewer than {FEWEST_TO_JUDGE} images: {quoted(small)}.")
    if len(people := run.annotators()) > 1:
        low, high = people.accuracy.iloc[[0, -1]]
        lines.append(f"{counted(len(people), 'annotator')}, from {low:.0%} to {high:.0%} accurate: see annotators.csv.")
    return lines


def checks_to_settle(run: Run, share: Interval, rows: Array) -> int | None:
    """About how many more checks narrow the wrong `share` enough, or None if it is. `rows` has one for each image."""
    if share.low is not None and share.high is not None and share.high - share.low <= 2 * SETTLED_WITHIN:
        return None
    images, sampled = run.training_images, run.label_quality.sampled if run.label_quality else 0
    if len(images.places):  # Of the cells that are listed, only the first in this order are a random sample.
        rows = np.argsort(images.places)[:_CELLS_TO_PLAN_BY]
    needed = checks_for(SETTLED_WITHIN, images.issues.score[rows], images.issues.flagged[rows], sampled)
    return min(10 * max(1, math.ceil(needed / 10)), int(np.sum(~images.checked[rows])))


def _describe_checks_needed(run: Run, share: Interval) -> list[str]:
    sampled = run.label_quality.sampled if run.label_quality else 0
    lines = [f"The interval rests on a random sample of {counted(sampled, 'image')}."] if sampled else []
    if (count := checks_to_settle(run, share, rows := worst_rows(run))) is None:
        return lines
    some = count < np.sum(~run.training_images.checked[rows])
    which = "in the report's order or from `next_checks`" if some else "one for each unchecked image"
    return [
        *lines,
        f"About {counted(count, 'more check' if sampled else 'check')}, {which}, "
        f"would measure it to within {100 * SETTLED_WITHIN:g} points.",
    ]


def describe_answers(run: Run, max_error: float) -> list[str]:
    if isinstance(run, TagRun):
        return tag_summary.describe_answers(run, max_error)
    risk, level = run.risk, run.risk.level(max_error)
    if level is None:
        lines = [f"None can be promised at --max-error {max_error:g}, so all are marked unsure."]
        if run.zero_shot and not run.certificate:
            lines.append("Label some images and train again, or certify it on a sample from `dubio review`.")
        elif (lowest := lowest_rate(risk)) is not None:
            cure = "certify on" if run.certificate else "train with"
            lines.append(f"Pass --max-error {lowest:g}, or {cure} more images.")
        if not (run.certificate or run.zero_shot):
            lines.append("Checking the report's first cards may be enough, as the threshold is cautious until then.")
    else:
        answers = f"It answers about {run.answered(max_error):.0%} of images, and"
        lines = [
            f"{answers} aims for {percent(max_error)} or fewer of those answers to be wrong.",
            "That is estimated from labels that may be wrong. Only a certificate, from `dubio review`, guarantees it.",
        ]
        if run.certificate:
            lines = [
                f"{answers} at most {percent(max_error)} of those answers are wrong.",
                f"This promise is certified on {counted(risk.images, 'checked image')}, with 95% confidence.",
            ]
        lines[1:1] = _describe_limits(run)
        if risk.limits and not run.certificate:
            checks = checks_expected(run.pilot(max_error), max_error)
            lines.append(f"That takes about {checks:,} checks." if checks else "That seems out of this model's reach.")
        # Both shares are of the held-out images, as the sample's may be harder.
        if (estimated := replace(run, certificate=None).answered(max_error)) > risk.coverage[level] + _WORTH_CHECKING:
            lines.append(f"By the estimate it could answer {estimated:.0%}. A larger sample may certify more.")
        if run.certificate and run.certificate.measured and max_error == run.settings.max_error:
            lines += _describe_class_errors(run.classes, run.certificate.measured)
            lines += describe_sample_misses(run.classes, risk, level)
        if run.broken:
            lines = [f"It answers about {run.answered(max_error):.0%} of images."]
    lines += run.warnings()
    if run.ood.threshold is None:
        lines.append("There are too few images to tell which new ones are unfamiliar.")
    return lines


def _describe_limits(run: Run) -> list[str]:
    claim, verb = ("At most {}", "get") if run.certificate else ("It aims for {} or fewer", "to get")
    return [
        f"{claim.format(percent(rate))} of the images of {quoted([run.classes[position]])} {verb} an ok answer of "
        "another class."
        for position, rate in run.limits.items()
    ]


def describe_sample_misses(classes: list[str], risk: RiskBound, level: int) -> list[str]:
    if not (isinstance(risk, CertifiedRisk) and risk.limits):
        return []
    missed, members = (each[level, 1:].astype(int).tolist() for each in risk.tallies())
    return [
        f"Of the sample's {counted(count, 'image')} of {quoted([classes[position]])}, it counts {failures:,} as missed."
        for position, failures, count in zip(risk.limits.classes, missed, members, strict=True)
    ]


def describe_views(run: Run) -> str:
    plan, gain = run.estimate.views, run.estimate.view_gain
    tiles, crops = run.backbone.tiles, counted(plan.crops.count, "crop")
    usual = f"It looks at the whole image {'alone' if tiles == 1 else f'and at {tiles**2} tiles of it'}."
    if run.settings.multi_label:
        return usual
    if gain is None:
        return f"{usual} Crops were not tried."
    if plan.whole_only:
        return f"{usual} Crops did not clearly do better on held-out images."
    return (
        f"{usual + ' ' if tiles > 1 else ''}When in doubt it also looks at up to {crops}, and answers by "
        f"{VOTE_RULES[plan.rule]}: {100 * gain:+.1f} points of accuracy on held-out images."
    )


def describe_changes(run: Run) -> list[str]:
    if (changes := run.changes) is None:
        return []
    before, now = changes.before, run.metrics()
    counts = {"confirmed": changes.confirmed, "added": changes.added, "dropped": changes.removed}
    others = "".join(f", {count:,} {verb}" for verb, count in counts.items() if count)

    def answered(each: RunMetrics) -> str:
        rate = "" if before.max_error == now.max_error else f" at --max-error {each.max_error:g}"
        return f"{each.answered:.0%}{rate}{' (certified)' if each.certified else ''}"

    lines = [
        f"Since the run that this one replaced: {counted(changes.fixed, 'label')} fixed{others}.",
        f"Wrong labels left: about {now.wrong_labels:,.0f}, from {before.wrong_labels:,.0f}.",
        f"Estimated accuracy: {now.accuracy:.1%}, from {before.accuracy:.1%}.",
        f"Images answered: {answered(now)}, from {answered(before)}.",
    ]
    if changes.undone:
        lines.append(f"This run lacks {counted(changes.undone, 'correction')} of that one.")
    elif changes.fixed + changes.confirmed and (now.accuracy < before.accuracy or now.answered < before.answered):
        lines.append("Checks also correct the estimates, so a fall need not mean a worse model.")
    if before.certified and not now.certified:
        lines.append("The certificate was for the earlier model only. Certify this one on a new sample.")
    return lines


def _describe_class_errors(classes: list[str], measured: Measured) -> list[str]:
    rows = zip(classes, measured.wrong, measured.answers, strict=True)
    worst = sorted((row for row in rows if row[1]), key=lambda row: -row[1] / row[2])
    lines = [f"None of the {sum(measured.answers):,} checked answers was wrong."]
    if worst:
        listed = some_of((f"'{name}' {wrong:,} of {answers:,}" for name, wrong, answers in worst), _CLASSES_SHOWN)
        others = sum(measured.answers) - sum(row[2] for row in worst)
        kind = "Wrong or unconfirmed answers" if measured.unconfirmed is None else "Checked answers that were wrong"
        lines = [f"{kind}, by the class answered: {listed}" + (f"; the others 0 of {others:,}." if others else ".")]
    if measured.unconfirmed:
        lines.append(
            f"The promise also counts as wrong {counted(measured.unconfirmed, 'answer')} that nobody confirmed."
        )
    return lines
