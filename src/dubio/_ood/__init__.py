"""Out-of-distribution detection, in the backbone's features and in the pixels. Users read it as `unfamiliar`."""

from dubio._ood.density import Density
from dubio._ood.detector import OodDetector
from dubio._ood.neighbours import ClassSupport, CosineSimilarity
from dubio._ood.no_class import Examples, SupportWithExamples, fit_with_examples
from dubio._settings import NoveltyName

__all__ = [
    "OOD_DETECTORS",
    "ClassSupport",
    "CosineSimilarity",
    "Density",
    "Examples",
    "OodDetector",
    "SupportWithExamples",
    "fit_with_examples",
]

OOD_DETECTORS: dict[NoveltyName, type[ClassSupport | Density]] = {"neighbours": ClassSupport, "gmm": Density}
