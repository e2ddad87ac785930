"""Explanations as pictures, on the page of `dubio explain` and beside the mistakes of an evaluation."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from dubio._arrays import TINY, Array
from dubio._audit.training_index import TrainingIndex
from dubio._console import progress
from dubio._data.faults import UnreadableImageError
from dubio._data.images import ImageSource, on_scale, open_image
from dubio._report.pictures import SIDE, encoded
from dubio._run.explanations import explain
from dubio._run.run import Run

_SIMILAR, _SIMILAR_SIDE = 6, 144
# From cold to hot: the colour that is laid over the image, and how much of it.
_COLOURS = np.array([[10, 20, 60], [230, 60, 30], [255, 235, 60]])
_OPACITY = (0.55, 0.45, 0.6)


@dataclass(frozen=True)
class Similar:
    path: str
    label: str  # empty if it has none
    flagged: bool
    picture: str


@dataclass(frozen=True)
class Why:
    answer: str
    picture: str
    heat: str
    similar: list[Similar]
    rival: Similar | None  # the most similar image of the other class in question, if none of those has it


def reasons(run: Run, sources: Sequence[ImageSource], answers: Array, rivals: Array, device: str) -> list[Why | None]:
    """`rivals` are the classes that each answer was chosen over. An image that cannot be read gets None."""
    index, trained = run.index(), run.training_images
    flagged = set(itertools.compress(trained.names, trained.issues.flagged))

    def shown(position: int, labels: Array, classes: list[str]) -> Similar:
        assert index is not None
        name, label = index.names[position], labels[position]
        return Similar(name, classes[label] if label >= 0 else "", name in flagged, _picture(index, position))

    found: list[Why | None] = [None] * len(sources)
    with progress("Explaining", len(sources)) as advance:
        for row, explanation in enumerate(explain(run, sources, answers, device)):
            advance(1)
            if explanation is None:
                continue
            order = np.argsort(-explanation.similarities, kind="stable")
            labels, classes, other = index.labels if index else order, run.classes, rivals[row]
            if index and run.settings.multi_label:  # The images with the tag and those without it are the two classes.
                tagged, tag = (
                    set(itertools.compress(trained.names, trained.labels == answers[row])),
                    classes[answers[row]],
                )
                labels, classes = np.array([name in tagged for name in index.names], int), [f"No {tag}", tag]
                flagged = set(
                    itertools.compress(trained.names, trained.issues.flagged & (trained.tags == answers[row]))
                )
                other = 1 - labels[order[0]]
            of_rival = order[labels[order] == other]
            rival = (
                shown(of_rival[0], labels, classes) if len(of_rival) and of_rival[0] not in order[:_SIMILAR] else None
            )
            similar = [shown(each, labels, classes) for each in order[: _SIMILAR - bool(rival)]]
            with suppress(UnreadableImageError):
                (image := open_image(on_scale(sources[row], run.pixel_scale), SIDE)).thumbnail((SIDE, SIDE))
                pictures = encoded(image, SIDE), encoded(_overlaid(image, explanation.heat), SIDE)
                found[row] = Why(run.classes[answers[row]], *pictures, similar, rival)
    return found


def _overlaid(image: Image.Image, heat: Array) -> Image.Image:
    """Only what speaks more for the answer than the image's median part is warm."""
    above = (heat - np.median(heat)).clip(0).astype(np.float32)
    level = np.asarray(Image.fromarray(above / (above.max() + TINY)).resize(image.size, Image.Resampling.BICUBIC))
    colour = np.stack([np.interp(level, (0, 0.5, 1), channel) for channel in _COLOURS.T], -1)
    opacity = np.interp(level, (0, 0.5, 1), _OPACITY)[..., None]
    return Image.fromarray(((1 - opacity) * np.asarray(image.convert("L"))[..., None] + opacity * colour).astype("u1"))


def _picture(index: TrainingIndex, position: int) -> str:
    """From the original, if that is still where it was and unchanged, and otherwise from the run's thumbnail."""
    if file := index.files[position]:
        with suppress(UnreadableImageError):
            return encoded(open_image(Path(file), _SIMILAR_SIDE, index.digests[position]), _SIMILAR_SIDE)
    return encoded(index.thumbnails.picture(position), _SIMILAR_SIDE)
