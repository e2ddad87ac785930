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
from dubio._inference.int8_network import Int8Network, session_of, thread_count
from dubio._inference.onnx_graphs import backbone_graph, one_at_a_time, static_graph
from dubio._inference.predictor import STATUSES, Predictor
from dubio._onnx.assembly import assembled
from dubio._onnx.steps import Steps
from dubio._processes import from_main
from dubio._run.run import Run
from dubio._settings import INT8_DEVICE, AnswerSettings

_MOST_CHECKED, _MOST_CALIBRATING, _MOST_CALIBRATING_VIEWS = 32, 96, 4
_BATCH_SIZES = (1, 2, 7)
# The median, over the images, of the largest difference in a probability; and the share of labels that must agree.
_TOLERANCES = {False: (1e-3, 0.9), True: (0.1, 0.75)}
_RESIZE = "Turn the image upright, convert it to RGB, and resize all of it to {0} x {0} by Pillow's bicubic filter."


def export(
    run: Run, file: Path, options: AnswerSettings, images: object, thumbnails: list[ImageSource], *, int8: bool | None
) -> None:
    """Without `int8`, the file is in int8 if the run was calibrated in it."""
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise DubioError(f"Give --out a file name that ends in .onnx, not {file}.")
    int8 = run.precision == Int8Network.precision if int8 is None else int8
    # Only an exported file has convolutions in int8, so that one is compared with float32.
    static = int8 and run.precision != Int8Network.precision and run.backbone.module().is_convolutional()
    device = INT8_DEVICE if int8 and not static else "cpu"
    predictor = replace(run, settings=replace(run.settings, mixed_precision=False)).predictor(options, device)
    pixels = _sample(predictor, images, thumbnails)
    compared, spare = pixels[:_MOST_CHECKED], pixels[_MOST_CHECKED:]
    note("Converting the model.")
    content = _graph(run, predictor, spare if len(spare) >= _MOST_CHECKED else pixels, static).SerializeToString()
    verdict = _check(content, predictor, compared, int8)

    def write() -> None:
        with replacing_file(file) as partial:
            partial.write_bytes(content)

    from_main(write)
    views = f"{'' if predictor.plan.whole_only else 'at most '}{counted(Steps(predictor).views, 'view')}"
    note(f"Wrote {file}: {len(content) / 1e6:,.1f} MB in {'int8' if int8 else 'float32'}, {views} an image.\n{verdict}")


def _sample(predictor: Predictor, images: object, thumbnails: list[ImageSource]) -> Array:
    sources = thumbnails if images is None else list_images(images)[1]
    chosen = np.random.default_rng(0).permutation(len(sources))[: _MOST_CHECKED + _MOST_CALIBRATING]
    scaled = (on_scale(sources[position], predictor.scale) for position in chosen)
    pixels = [each for each in load_images(scaled, predictor.extractor.image_size, ahead=8) if each is not None]
    if not pixels:
        where = "The run holds no pictures" if images is None else "None of those images can be read"
        raise DubioError(f"{where}, and the export is checked on some. Pass a few of your images as --check.")
    return np.stack(pixels)


def _graph(run: Run, predictor: Predictor, pixels: Array, static: bool) -> onnx.ModelProto:
    steps, network = Steps(predictor), predictor.extractor.network
    if isinstance(network, Int8Network):
        backbone = one_at_a_time(onnx.load_from_string(network.graph))
    elif static:
        views = torch.arange(min(steps.views, _MOST_CALIBRATING_VIEWS))
        batches = (
            steps.view(image.expand(len(views), -1, -1, -1), views).numpy() for image in torch.from_numpy(pixels)
        )
        backbone = static_graph(run.backbone.module(), batches)
    else:
        backbone = backbone_graph(run.backbone.module())
    graph = assembled(steps, backbone, pixels.shape[1])
    metadata = {
        "classes": json.dumps(predictor.classes),
        "statuses": json.dumps(STATUSES),
        "image_size": str(pixels.shape[1]),
        "resize": _RESIZE.format(pixels.shape[1]),
        "views": str(steps.views),
        "max_error": str(predictor.max_error),
        "promise": "estimated" if static else predictor.promise,
    }
    if scale := predictor.scale:
        metadata["pixel_scale"] = json.dumps([scale.black, scale.white])
    onnx.helper.set_model_props(graph, metadata)
    graph.producer_name, graph.producer_version, graph.doc_string = "dubio", version("dubio"), ""
    return graph


def _check(content: bytes, predictor: Predictor, pixels: Array, int8: bool) -> str:
    session, classes = session_of(content, thread_count()), np.array(predictor.classes, object)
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
        cure = "This network does not bear 8 bits: pass --no-int8." if int8 else "Upgrade torch and onnxscript."
        raise DubioError(f"The exported model answers differently, so it was not written. {verdict}\n{cure}")
    return verdict
