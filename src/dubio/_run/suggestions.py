"""Suggested labels for images that have none."""

from dataclasses import dataclass

from dubio._arrays import Array
from dubio._console import note
from dubio._data.dataset import LabelledImages
from dubio._errors import DubioError
from dubio._noise.queue import labelling_order
from dubio._processes import require_same_input
from dubio._run.run import Run
from dubio._tta.voting import Answers

_MOST_ORDERED = 300


@dataclass(frozen=True)
class Suggestions:
    """The most useful to label come first."""

    images: LabelledImages
    answers: Answers
    features: Array  # of all the distinct images that were given, in their order


def suggest_labels(run: Run, images: LabelledImages) -> Suggestions | None:
    require_same_input(images.digests)
    if not len(images := images.take(images.distinct()[0])):
        return None
    try:
        sample = run.held_out(images, run.settings.device)
    except DubioError as error:  # A file that moved during training is no reason to lose the run.
        note(f"No labels are suggested for the images that have none. {error}")
        return None
    answers = run.answers_to(sample.whole.logits[:, 0])
    order = labelling_order(answers.contenders, sample.features[:, 0], _MOST_ORDERED)
    return Suggestions(images.take(order), answers.take(order), sample.features[:, 0])
