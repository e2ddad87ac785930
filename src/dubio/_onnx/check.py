"""Comparing an exported graph with `predict`, and choosing the images to compare on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image

from dubio._arrays import Array
from dubio._console import counted
from dubio._data.tables import STATUSES
from dubio._inference.onnx_network import session_of, thread_count
from dubio._inference.predictor import Predictor
from dubio._tta.views import NO_CROPS

MOST_COMPARED = 32
_BATCH_SIZES = (1, 2, 7)
_ROUNDING = 1e-3  # in a probability
# For every file, by whether it is in int8: the limit on the median image's largest difference in a
# probability, and the share of labels and statuses that must agree.
_TOLERANCES = {False: (_ROUNDING, 0.9), True: (0.1, 0.75)}


@dataclass(frozen=True)
class Comparison:
    """Each array has an entry for each image."""

    same_label: Array
    same_status: Array
    gaps: Array  # the largest difference in a probability
    cropped: Array

    @classmethod
    def of(cls, graph: bytes, predictor: Predictor, pixels: Array) -> Self:
        session, classes = session_of(graph, thread_count()), np.array(predictor.classes, object)
        expected, ends = _predictions(predictor, pixels), np.cumsum(np.resize(_BATCH_SIZES, len(pixels)))
        batches = np.split(pixels, ends[ends < len(pixels)])
        parts = [session.run(predictor.outputs, {"images": batch}) for batch in batches]
        found = dict(zip(predictor.outputs, map(np.concatenate, zip(*parts, strict=True)), strict=True))

        def same(name: str) -> Array:
            if found[name].ndim == 1:
                return classes[found[name]] == expected[name].to_numpy()
            return np.array(
                [set(classes[row]) == set(own) for row, own in zip(found[name], expected[name], strict=True)]
            )

        return cls(
            same("label"),
            (np.array(STATUSES)[found["status"]] == expected.status.to_numpy())
            & ("unsure" not in found or same("unsure")),
            np.abs(found["probabilities"] - expected.iloc[:, -len(classes) :].to_numpy()).max(1),
            expected.views.to_numpy() > 1,
        )

    def is_same(self) -> bool:
        """A certificate is about the answers of `predict`, so it covers a file only if every one is the same."""
        return bool(self.same_label.all() and self.same_status.all() and self.gaps.max() <= _ROUNDING)

    def is_close(self, int8: bool) -> bool:
        gap, agreement = _TOLERANCES[int8]
        return bool(np.median(self.gaps) <= gap and min(self.same_label.mean(), self.same_status.mean()) >= agreement)

    def describe(self, kind_of_image: str) -> str:
        crops = f", {self.cropped.sum()} of them with crops," if self.cropped.any() else ""
        return (
            f"On {counted(len(self.gaps), kind_of_image)}{crops} it gives predict's label for {self.same_label.sum()} "
            f"and its status for {self.same_status.sum()}. Probabilities differ by {np.median(self.gaps):.1g} as a "
            f"rule, and {self.gaps.max():.1g} at most."
        )


def worth_comparing(predictor: Predictor, pixels: Array) -> Array:
    """Only images in doubt get crops, so where that decides, the least confident images make up half of the choice."""
    if len(pixels) <= MOST_COMPARED or predictor.plan.whole_only or predictor.plan.margin is None:
        return pixels[:MOST_COMPARED]
    whole = _predictions(replace(predictor, plan=replace(predictor.plan, crops=NO_CROPS)), pixels)
    doubtful = np.argsort(whole.confidence.to_numpy(), kind="stable")[: MOST_COMPARED // 2]
    others = np.setdiff1d(np.arange(len(pixels)), doubtful)[: MOST_COMPARED - len(doubtful)]
    return pixels[np.union1d(doubtful, others)]


def generated_images(count: int, side: int) -> Array:
    """Random colours with detail at several scales, so that each crop and tile of an image differs from the others."""
    random = np.random.default_rng(0)

    def layer(cells: int) -> Array:
        coarse = Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8))
        return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))

    def image() -> Array:
        layers = [layer(cells) for cells in (1, 3, 8, 24, side)]
        return np.average(layers, 0, random.dirichlet([3, 1, 1, 0.5, 0.5])).astype(np.uint8)

    return np.stack([image() for _ in range(count)])


def _predictions(predictor: Predictor, pixels: Array) -> pd.DataFrame:
    return pd.concat(predictor.predict([""] * len(pixels), list(pixels), probabilities=True))
