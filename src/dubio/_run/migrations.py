"""Runs of earlier formats, brought up to date in memory. Each step works on plain values, and takes one format up."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from dubio._arrays import Array, json_array
from dubio._data.checks import Check, Verdict, unreadable_key

_Content = dict[str, Any]
_Tensors = dict[str, Array]


def migrate(content: _Content, tensors: _Tensors) -> list[Check]:
    """Returns the checks that the run holds outside its log."""
    while step := _STEPS.get(content["format"]):
        step(content, tensors)
        content["format"] += 1
    return content.pop("checks", [])


def migrate_store(tensors: _Tensors) -> _Tensors:
    """Format 2 kept no votes. Its file outlives an update of the run, so the run's format does not tell."""
    return {"votes": json_array([[], ""])} | tensors


def _from_format_1(content: _Content, tensors: _Tensors) -> None:
    for fitted in filter(None, (content["estimate"], content["certificate"])):
        promise = fitted.pop("promise")
        fitted["risk"] = {key: promise[key] for key in ("images", "thresholds", "errors", "bounds")}
        fitted["risk"]["coverage"] = promise["answered"]
        fitted["sets"] = {key: promise[key] for key in ("cutoffs", "misses")}
    if certificate := content["certificate"]:
        # It recorded only int8. Any other precision follows from the settings, but for the default on a GPU.
        mixed = "bfloat16" if content["settings"]["mixed_precision"] else "float32"
        certificate["precision"] = "int8" if certificate.pop("int8") else mixed
        certificate["measured"] = None
    content["settings"]["annotator"] = content["label_quality"] = content["changes"] = None
    del content["estimate"]["mistakes_follow_hardness"]
    rows = len(tensors["images.given"])
    tensors["images.predicted"], tensors["images.checked"] = np.full(rows, -1), np.zeros(rows, bool)
    tensors["images.originals"] = json_array([""] * rows)
    tensors["images.dropped"] = json_array({})
    content["backbone"] |= {"pooling": "first", "bgr": False}
    content["settings"]["blocks"] = content["names"] = None
    content["settings"]["tiles"] = content["precision"] = None
    content["tiles"], content["descriptions"] = 1, {}
    del content["head"]  # The tensors give its shape.
    content["novelty_score"] = {"neighbours": "cosine", "gmm": "density"}[content["settings"]["novelty"]]
    content["blank_threshold"], content["images_sha256"] = 0.0, None
    tensors["images.issues"] = json_array(None)
    content["pixel_scale"] = None  # Each image of more than 8 bits was scaled alone.
    tensors["images.folds"] = tensors.pop("images.members")
    # An image in memory had the digest of its pixels. Those of a file, and the images of `tune`, were not recorded.
    tensors["images.pixel_digests"] = tensors["images.digests"]
    tensors["tuning.pixel_digests"] = tensors["images.digests"][:0]


def _from_format_2(content: _Content, tensors: _Tensors) -> None:
    content["backbone_sha256"] = content["issues_sha256"] = content["options"] = None
    content["head_tuning"], content["settings"]["max_miss"] = {}, []
    if certificate := content["certificate"]:
        # Without the graph that it was certified with, the network is converted again, and may round differently.
        lost = certificate["precision"] == "int8" and "network.int8_graph" not in tensors
        certificate["runtime"] = "dubio 0.2 or earlier" if lost else None
        if measured := certificate["measured"]:
            measured["unconfirmed"] = None
            measured["coverage"] = certificate["risk"]["coverage"]
    backbone = content["backbone"]
    if backbone["pooling"] == "first" and backbone["config"].get("model_type") == "dinov2":
        backbone["pooling"] = "class"  # The class token is the only one before its patches.
    _rename(content, novelty_score="ood_score", novelty_threshold="ood_threshold", descriptions="named")
    # Its ranges were the noise model's guesses. No check was drawn with a known chance, so nothing supports them.
    if content["settings"]["noise_model"]:
        content["estimate"]["accuracy"] |= {"low": None, "high": None}
    if quality := content["label_quality"]:
        noise, quality["sampled"] = quality["noise"], 0
        quality["wrong_share"] |= {"low": None, "high": None}
        scenarios = [{"parameters": each["parameters"], "outlier_share": each["blind"]} for each in noise["scenarios"]]
        noise["scenarios"], noise["unpenalised"] = scenarios[:2], scenarios[-1]["parameters"]
        del noise["unseen"]
    tensors["tuning.groups"] = json_array([])
    tensors["images.doubt"] = np.minimum(tensors["images.score"], 1 - tensors["images.score"])
    content["checks"] = _checks_of_format_2(content["classes"], tensors)


def _checks_of_format_2(classes: list[str], tensors: _Tensors) -> list[Check]:
    """It kept only what the corrections had done to the training images."""
    names, dropped = (json.loads(tensors[f"images.{key}"].tobytes()) for key in ("names", "dropped"))
    digests, checks = {digest.tobytes().hex() for digest in tensors["images.digests"]}, []
    for row in np.flatnonzero(tensors["images.checked"]):
        image, label = tensors["images.pixel_digests"][row].tobytes().hex(), classes[tensors["images.given"][row]]
        checks.append(Check(image, "label", label, names[row], names[row], time=""))
    for name, digest in dropped.items():
        verdict: Verdict = "drop copy" if digest in digests else "drop"
        checks.append(Check(digest or unreadable_key(name), verdict, "", name, name, time=""))
    return checks


def _rename(content: _Content, **new_keys: str) -> None:
    for old, new in new_keys.items():
        content[new] = content.pop(old)


_STEPS: dict[int, Callable[[_Content, _Tensors], None]] = {1: _from_format_1, 2: _from_format_2}
