"""A run as one ONNX file, which is checked against `predict` before it is written."""

import json
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import torch

from dubio._arrays import Array
from dubio._console import counted, note
from dubio._data.images import ImageSource, load_images, on_scale
from dubio._data.readers import list_images
from dubio._errors import DubioError
from dubio._files import replacing_file
from dubio._inference.onnx_graphs import (
    BATCH,
    backbone_graph,
    chained,
    dynamic_graph,
    graph_of,
    is_convolutional,
    session_of,
    static_graph,
)
from dubio._inference.predictor import Predictor
from dubio._onnx.decision import OUTPUTS, STATUSES, Decision, LeastStatus, Views
from dubio._processes import from_main
from dubio._run.run import Run
from dubio._settings import AnswerSettings

_MOST_CHECKED, _MOST_CALIBRATING = 32, 96
_BATCH_SIZES = (1, 2, 7)
# The median, over the images, of the largest difference in a probability; and the share of labels that must agree.
_TOLERANCES = {False: (1e-3, 0.9), True: (0.1, 0.75)}
_RESIZE = "Turn the image upright, convert it to RGB, and resize all of it to {0} x {0} by Pillow's bicubic filter."


def export(
    run: Run, file: Path, options: AnswerSettings, images: object, thumbnails: list[ImageSource], *, int8: bool
) -> None:
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise DubioError(f"Give --out a file name that ends in .onnx, not {file}.")
    predictor = replace(run, settings=replace(run.settings, mixed_precision=False)).predictor(options, "cpu")
    pixels = _sample(predictor, images, thumbnails)
    compared, spare = pixels[:_MOST_CHECKED], pixels[_MOST_CHECKED:]
    note("Converting the model.")
    content = _graph(predictor, spare if len(spare) >= _MOST_CHECKED else pixels, int8).SerializeToString()
    verdict = _check(content, predictor, compared, int8)

    def write() -> None:
        with replacing_file(file) as partial:
            partial.write_bytes(content)

    from_main(write)
    note(f"Wrote {file}: {len(content) / 1e6:,.1f} MB, {counted(_views(predictor), 'view')} an image.\n{verdict}")


def _sample(predictor: Predictor, images: object, thumbnails: list[ImageSource]) -> Array:
    sources = thumbnails if images is None else list_images(images)[1]
    chosen = np.random.default_rng(0).permutation(len(sources))[: _MOST_CHECKED + _MOST_CALIBRATING]
    scaled = (on_scale(sources[position], predictor.scale) for position in chosen)
    pixels = [each for each in load_images(scaled, predictor.extractor.image_size, ahead=8) if each is not None]
    if not pixels:
        where = "The run holds no pictures" if images is None else "None of those images can be read"
        raise DubioError(f"{where}, and the export is checked on some. Pass a few of your images as --check.")
    return np.stack(pixels)


def _views(predictor: Predictor) -> int:
    return 1 if predictor.plan.whole_only else 1 + predictor.plan.crops.count


def _graph(predictor: Predictor, pixels: Array, int8: bool) -> onnx.ModelProto:
    count = _views(predictor)
    backbone, views = predictor.classifier.backbone, Views(replace(predictor.plan.crops, count=count - 1))
    if not int8:
        network = backbone_graph(backbone)
    elif is_convolutional(backbone):
        network = static_graph(backbone, (views(image[None])[:4].numpy() for image in torch.from_numpy(pixels)))
    else:
        network = dynamic_graph(backbone)
    features = torch.zeros(2 * count, predictor.classifier.head.shape["width"])
    graph = chained(
        graph_of(views, torch.from_numpy(pixels[[0, 0]]), "images", ["whole and crops"]),
        network,
        graph_of(Decision(predictor, count), features, "features", OUTPUTS, batch_of=count),
    )
    if predictor.blank_threshold:
        _refuse_blanks(graph, LeastStatus(predictor.blank_threshold), torch.from_numpy(pixels[[0, 0]]))
    for output in graph.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = BATCH
    metadata = {
        "classes": json.dumps(predictor.classes),
        "statuses": json.dumps(STATUSES),
        "image_size": str(pixels.shape[1]),
        "resize": _RESIZE.format(pixels.shape[1]),
        "views": str(count),
        "max_error": str(predictor.max_error),
        "promise": "estimated" if int8 else predictor.promise,
    }
    if scale := predictor.scale:
        metadata["pixel_scale"] = json.dumps([scale.black, scale.white])
    onnx.helper.set_model_props(graph, metadata)
    graph.producer_name, graph.producer_version, graph.doc_string = "dubio", version("dubio"), ""
    return graph


def _refuse_blanks(graph: onnx.ModelProto, least_status: LeastStatus, example: torch.Tensor) -> None:
    """This test reads the pixels, so it runs beside the chain, and the higher of the two statuses is given."""
    beside = graph_of(least_status, example, "images", ["status"]).graph
    beside = onnx.compose.add_prefix_graph(beside, "blank/", rename_inputs=False)
    for node in graph.graph.node:
        node.output[:] = ["features/status" if name == "status" else name for name in node.output]
    graph.graph.initializer.extend(beside.initializer)
    graph.graph.node.extend(beside.node)
    graph.graph.node.append(onnx.helper.make_node("Max", ["features/status", beside.output[0].name], ["status"]))


def _check(content: bytes, predictor: Predictor, pixels: Array, int8: bool) -> str:
    session, classes = session_of(content), np.array(predictor.classes, object)
    expected = pd.concat(predictor.predict([""] * len(pixels), list(pixels), probabilities=True))
    ends = np.cumsum(np.resize(_BATCH_SIZES, len(pixels)))
    batches = np.split(pixels, ends[ends < len(pixels)])
    parts = [session.run(["label", "status", "probabilities"], {"images": batch}) for batch in batches]
    labels, statuses, probabilities = map(np.concatenate, zip(*parts, strict=True))
    same_label, same_status = classes[labels] == expected.label, np.array(STATUSES)[statuses] == expected.status
    gaps = np.abs(probabilities - expected.iloc[:, -len(classes) :].to_numpy()).max(1)
    verdict = (
        f"On {counted(len(pixels), 'image')} it gives predict's label for {same_label.sum()} and its status for "
        f"{same_status.sum()}. Probabilities differ by {np.median(gaps):.1g} as a rule, and {gaps.max():.1g} at most."
    )
    gap, agreement = _TOLERANCES[int8]
    if not (np.median(gaps) <= gap and min(same_label.mean(), same_status.mean()) >= agreement):
        cure = "This network does not bear 8 bits: leave out --int8." if int8 else "Upgrade torch and onnxscript."
        raise DubioError(f"The exported model answers differently, so it was not written. {verdict}\n{cure}")
    return verdict
