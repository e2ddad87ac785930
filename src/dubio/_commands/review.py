"""`dubio review`: draw a random sample of new images, for a person to check and `dubio calibrate` to read."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dubio._console import counted, note, progress
from dubio._data.draws import Draw, DrawnImage
from dubio._data.faults import describe_faults
from dubio._data.images import ImageSource
from dubio._data.manifest import Entry
from dubio._data.reading import read_unlabelled
from dubio._data.unlabelled import random_key
from dubio._errors import DubioError
from dubio._noise.truth import NO_LABEL, OTHER_CLASS
from dubio._processes import require_same_input
from dubio._report.cards import guess_cards
from dubio._report.sample import Drawn, write_sample_page
from dubio._run.leaks import TOOK_PART, Leak, leaks_among, recorded_leaks
from dubio._run.run import Run
from dubio._run.tag_run import TagRun
from dubio._selective.certification import certify, checks_expected, checks_needed, worth_checking
from dubio._selective.tags import TagOutcome
from dubio._tag_sets import marks_of
from dubio._tta.voting import Answers

MOST_ASKED = 2_000
_FEWEST_BY_DEFAULT, _MOST_BY_DEFAULT = 300, 1_000
_AT_ONCE, _EVEN_CHANCE = 64, 0.5


def review_run(
    run: Run,
    images: tuple[list[str], list[ImageSource]],
    file: Path,
    device: str,
    max_error: float,
    count: int | None,
) -> Draw:
    expected = checks_expected(run.pilot(max_error), max_error)
    # New images are often harder than held-out ones, and nobody has to check every card.
    count = count or min(max(3 * (expected or _MOST_BY_DEFAULT), _FEWEST_BY_DEFAULT), _MOST_BY_DEFAULT)
    sample: list[Drawn] = []
    skipped: list[tuple[str, str]] = []
    asked = 0
    with progress("Drawing the sample", min(count, len(images[0]))) as advance:
        for drawn in draw_sample(run, images, device, max_error, skipped):
            sample.append(drawn)
            advance(drawn.asked)
            if (asked := asked + drawn.asked) == count:
                break
    for line in describe_faults(skipped):
        note(line)
    if not sample:
        raise DubioError("None of these images is both readable and new to the run. Pass others.")
    if not asked:
        raise DubioError(
            f"The model would answer none of these {len(sample):,} images at --max-error {max_error:g}. Raise that, "
            "or train on images that are more like them."
        )
    shown = write_sample_page(run, sample, file, max_error, expected)
    note(
        f"Drew {len(sample):,} of {counted(len(images[0]), 'image')}, and asks about {shown:,} that could be answered."
    )
    if expected is None or expected > shown:
        takes = "seems out of this model's reach" if expected is None else f"may take {expected:,} checks"
        note(f"Certifying --max-error {max_error:g} {takes}. `dubio calibrate` will say what these certify.")
    note(f"Wrote {file}.")
    return [each.image for each in sample]


def _in_random_order(names: list[str], sources: list[ImageSource]) -> list[Entry]:
    """The order is the same each time, so a larger --count continues the sample and never draws a luckier one."""
    require_same_input(names)
    files = [source for source in sources if isinstance(source, Path)]
    if len(files) < len(sources):
        raise DubioError("The sample's table names its images by their paths. Save them as files, and pass those.")
    entries = [Entry(name, file.absolute(), "") for name, file in zip(_relative_names(files), files, strict=True)]
    return sorted(entries, key=lambda entry: random_key("/".join(Path(str(entry.source)).parts[-2:])))


def _relative_names(files: list[Path]) -> list[str]:
    """The page may be sent to someone else, so its paths start at the working folder or at the images' own."""
    if not any(file.anchor or ".." in file.parts for file in files):
        return [file.as_posix() for file in files]
    paths = [Path(os.path.abspath(file)).parts for file in files]  # noqa: PTH100 (`resolve` would follow links)
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda folders: len(set(folders)) == 1, levels)))
    return ["/".join(parts[shared:]) for parts in paths]


def outlook(run: Run, sample: list[Drawn], labels: list[str], max_error: float) -> tuple[bool, int | None]:
    """Whether these labels certify `max_error`, and about how many checks in all that takes. None if no number does."""
    pilot, numbers = run.pilot(max_error), {name: number for number, name in enumerate(run.classes)}
    if not any(labels):
        return False, checks_expected(pilot, max_error)
    if isinstance(run, TagRun):
        chances, known = (
            np.array(each) for each in zip(*((each.probabilities, each.familiar) for each in sample), strict=True)
        )
        outcome = TagOutcome(chances, known, marks_of(labels, run.classes), np.array(labels, object) != "", run.rare)
        risk = outcome.certify(run.pilot(max_error))
        return risk.level(max_error) is not None, checks_needed(risk, max_error, _EVEN_CHANCE)
    guesses, probabilities = [numbers[each.card.suggested] for each in sample], [each.probabilities for each in sample]
    truth = np.array([numbers.get(label, OTHER_CLASS) if label else NO_LABEL for label in labels])
    answers, familiar = (
        Answers(np.array(guesses), np.array(probabilities)),
        np.array([each.familiar for each in sample]),
    )
    risk = certify(pilot, answers, familiar, truth)
    return risk.level(max_error) is not None, checks_needed(risk, max_error, _EVEN_CHANCE)


def draw_sample(
    run: Run,
    listed: tuple[list[str], list[ImageSource]],
    device: str,
    max_error: float,
    skipped: list[tuple[str, str]],
    at_once: int = _AT_ONCE,
) -> Iterator[Drawn]:
    """Images are read a few at a time, as the sample may be a small part of them."""
    predictor, entries, seen = run.predictor_to_certify(device), _in_random_order(*listed), set[str]()
    pilot = run.pilot(max_error)
    files = {entry.name: Path(str(entry.source)).as_posix() for entry in entries}
    for start in range(0, len(entries), at_once):
        images = read_unlabelled(entries[start : start + at_once], run.pixel_scale, skipped, seen)
        images = images.take(images.distinct()[0])
        seen.update(images.pixel_digests)
        used = np.isin(recorded_leaks(run, images), TOOK_PART)
        skipped += [(name, "took part in training or tuning") for name in itertools.compress(images.names, used)]
        if used.all():
            continue
        sample = predictor.look_at(images.take(~used))
        leaked = leaks_among(run, sample.images, sample.features[:, 0]) != Leak.NONE
        skipped += [(name, "training had a copy or another shot") for name in sample.images.take(leaked).names]
        if len(sample := sample.take(~leaked)):
            images, (_, answers, familiar) = sample.images, predictor.judge(sample)
            asked = (
                familiar if run.settings.multi_label else worth_checking(pilot, max_error, answers, familiar)
            ).tolist()
            recorded = map(DrawnImage, images.names, map(files.__getitem__, images.names), images.pixel_digests)
            cards, seen_as = (
                guess_cards(images, run.classes, answers),
                (answers.probabilities, familiar.tolist(), asked),
            )
            yield from map(Drawn, recorded, cards, images.sources, images.digests, *seen_as)
