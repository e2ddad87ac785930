"""The keys under which a run is saved. docs/reference/run-folder.md describes them.

A key is part of the format. To rename a field, keep its key: write `key=field`. One that model.json leaves
out is written `-field`. Any other change to this table needs a new `FORMAT` and a migration.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import cattrs
import numpy as np
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from dubio._arrays import Array
from dubio._data.depth import PixelScale
from dubio._models.architecture import Architecture
from dubio._models.names import Lookalike, NameFindings
from dubio._noise.calibration import Calibration
from dubio._noise.likelihood import Parameters
from dubio._noise.model import LabelNoise, Scenario
from dubio._noise.spot_checks import Interval
from dubio._run.fixed_sample_risk import FixedSampleRisk
from dubio._run.options import Options, Source
from dubio._run.run import (
    Annotator,
    Certificate,
    Changes,
    Estimate,
    LabelQuality,
    Measured,
    Refutation,
    RunMetrics,
    SplitScores,
)
from dubio._selective.metrics import Diagnostics
from dubio._selective.risk import CertifiedRisk, EstimatedRisk, MissLimits, PredictionSets, RiskBound
from dubio._settings import TrainSettings
from dubio._tta.views import Crops, ViewPlan

_T = TypeVar("_T")

FORMAT = 3


@dataclass(frozen=True)
class Record:
    """The content of model.json."""

    format: int
    classes: list[str]
    settings: TrainSettings
    versions: dict[str, str]
    weights_sha256: str
    backbone_sha256: str | None  # None where the weights' file holds the backbone too, as before format 3
    images_sha256: str | None
    issues_sha256: str | None  # of label_issues.csv as it was written, by which an edit is noticed
    options: Options | None
    head_tuning: dict[str, float]
    backbone: Architecture
    precision: str | None
    tiles: int
    pixel_scale: PixelScale | None
    ood_score: str
    ood_threshold: float | None
    blank_threshold: float
    label_quality: LabelQuality | None
    estimate: Estimate
    certificate: Certificate | None
    history: list[dict[str, float]]
    changes: Changes | None
    names: NameFindings | None
    named: dict[str, str]


class Schema:
    """Converts dataclasses to and from the plain values that JSON holds, under the keys that are listed for each."""

    def __init__(self, keys: Mapping[type, str]) -> None:
        self._converter = converter = cattrs.Converter(detailed_validation=False)
        converter.register_structure_hook_func(lambda kind: kind == Array, lambda values, _: np.array(values, float))
        converter.register_unstructure_hook_func(lambda kind: kind == Array, np.ndarray.tolist)
        converter.register_structure_hook_func(lambda kind: kind is RiskBound, self._read_certified)
        converter.register_unstructure_hook_func(lambda kind: kind is RiskBound, self.write)
        for kind, listed in keys.items():
            names: Any = {
                key.lstrip("-").split("=")[-1]: override(rename=key.split("=")[0], omit=key.startswith("-"))
                for key in listed.split()
            }
            if differing := names.keys() ^ {field.name for field in fields(kind)}:
                raise TypeError(f"The schema and the fields of {kind.__name__} differ in {sorted(differing)}.")
            converter.register_structure_hook(kind, make_dict_structure_fn(kind, converter, **names))
            converter.register_unstructure_hook(kind, make_dict_unstructure_fn(kind, converter, **names))

    def write(self, value: object) -> Any:
        return self._converter.unstructure(value)

    def read(self, content: object, kind: type[_T]) -> _T:
        return self._converter.structure(content, kind)

    def _read_certified(self, content: dict[str, Any], _: object) -> RiskBound:
        return self.read(content, CertifiedRisk) if "counts" in content else self.read(content, FixedSampleRisk)


# A class comes after those that it holds. `MultiView.state_dict` saves the first three too, and has no migrations.
SCHEMA = Schema(
    {
        Crops: "count scale flip",
        ViewPlan: "crops rule thresholds margin",
        Calibration: "temperature offsets",
        MissLimits: "classes rates shares cutoffs expected missed members",
        EstimatedRisk: "images thresholds coverage errors bounds -limits",
        FixedSampleRisk: "images thresholds coverage errors bounds -limits",
        CertifiedRisk: "images thresholds coverage errors bounds counts wrong limits",
        PredictionSets: "cutoffs misses",
        Interval: "estimate low high",
        Parameters: """log_temperature hardness_slope plausibility log_odds offsets class_log_odds annotator_log_odds
            pair_affinity""",
        Scenario: "parameters outlier_share",
        LabelNoise: "unit mean_margin pairs scenarios log_posterior unpenalised",
        Annotator: "name images accuracy",
        LabelQuality: "noise wrong_share sampled annotators missing extra",
        Diagnostics: "raw calibrated images answers right views",
        Refutation: "date missed rate failures images keys tags",
        SplitScores: "images right answers wrong leaks",
        Estimate: "views view_gain calibration risk sets accuracy diagnostics test broken -baseline -misses",
        Measured: "accuracy answers wrong unconfirmed coverage",
        Certificate: "calibration risk sets precision measured runtime broken -baseline",
        RunMetrics: "wrong_labels accuracy answered max_error certified",
        Changes: "before fixed confirmed added removed undone",
        Lookalike: "labelled fits share",
        NameFindings: "weight lookalikes",
        PixelScale: "black white",
        Architecture: "library config image_size mean std copies pooling bgr",
        TrainSettings: """path_column label_column model finetune method ensemble image_size epochs batch_size
            learning_rate smoothing forget_rate trials temperature elr_weight seed device mixed_precision flip
            crop_scale tune noise_model balance novelty max_error max_miss group annotator blocks tiles multi_label""",
        Source: "typed full from_run",
        Options: "data image_root unlabelled model label_map settings",
        Record: """format classes settings versions weights_sha256 backbone_sha256 images_sha256 issues_sha256 options
            head_tuning backbone precision tiles pixel_scale
            ood_score ood_threshold blank_threshold label_quality estimate certificate
            history changes names named""",
    }
)
