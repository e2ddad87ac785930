"""A run as one ONNX file, which is checked against `predict` before it is written."""

import json
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from dubio._arrays import Array
from dubio._console import counted, note
from dubio._data.images import ImageSource, load_images, on_scale
from dubio._data.readers import list_images
from dubio._data.tables import STATUSES
from dubio._errors import DubioError
from dubio._files import replacing_file
from dubio._inference.onnx_graphs import backbone_graph, one_at_a_time, static_graph
from dubio._inference.onnx_network import Int8Network
from dubio._inference.predictor import Predictor
from dubio._onnx.assembly import assembled
from dubio._onnx.check import MOST_COMPARED, Comparison, generated_images, worth_comparing
from dubio._onnx.promise import obstacles
from dubio._onnx.steps import Steps
from dubio._processes import from_main
from dubio._run.run import Run
from dubio._selective.risk import CertifiedRisk, EstimatedRisk
from dubio._settings import INT8_DEVICE, AnswerSettings

_MOST_SAMPLED, _MOST_CALIBRATING_VIEWS = 128, 4
_RESIZE = "Turn the image upright, convert it to RGB, and resize all of it to {0} x {0} by Pillow's bicubic filter."


def export(
    run: Run, file: Path, options: AnswerSettings, images: object, thumbnails: list[ImageSource], *, int8: bool | None
) -> None:
    """Without `int8`, the file is in int8 if the run was calibrated in it."""
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise DubioError(f"Give --out a file name that ends in .onnx, not {file}.")
    int8 = run.precision == Int8Network.precision if int8 is None else int8
    # Only an exported file has convolutions in int8, so that one is compared with float32.
    static = int8 and run.precision != Int8Network.precision and run.backbone.is_convolutional()
    device = INT8_DEVICE if int8 and not static else "cpu"
    predictor = replace(run, settings=replace(run.settings, mixed_precision=False)).predictor(options, device)
    pixels, kind_of_image = _sample(predictor, images, thumbnails, static)
    note("Converting the model.")
    spare = pixels[MOST_COMPARED:]
    graph = _graph(run, predictor, spare if len(spare) >= MOST_COMPARED else pixels, static)

    # Fixed scales change some doubtful answers, so such a file is judged on ordinary images.
    compared = pixels[:MOST_COMPARED] if static else worth_comparing(predictor, pixels)
    comparison = Comparison.of(graph.SerializeToString(), predictor, compared)
    verdict = comparison.describe(kind_of_image)
    upgrade = f"Upgrade onnxruntime{'' if run.backbone.is_dinov2 else ', torch and onnxscript'}."
    if not comparison.is_close(int8):
        cure = "This network does not bear 8 bits: pass --no-int8." if int8 else upgrade
        raise DubioError(f"The exported model answers differently, so it was not written. {verdict}\n{cure}")
    lost = list(obstacles(run, predictor, static=static))
    if run.certificate and not lost and not comparison.is_same():
        lost = [f"The certificate covers only a file whose answers are all the same as predict's. {upgrade}"]
    promise = EstimatedRisk.kind if lost and not run.broken else predictor.promise
    onnx.helper.set_model_props(graph, _metadata(run, predictor, promise))
    content = graph.SerializeToString()

    def write() -> None:
        with replacing_file(file) as partial:
            partial.write_bytes(content)

    from_main(write)
    views = f"{'' if predictor.plan.whole_only else 'at most '}{counted(Steps(predictor).views, 'view')}"
    size = f"{len(content) / 1e6:,.1f} MB in {'int8' if int8 else 'float32'}"
    standing = f"Its error rate is {promise}{', as it cannot keep the certificate of the run' if lost else ''}."
    standing = "Its promise is marked as broken." if run.broken else standing
    note("\n".join([f"Wrote {file}: {size}, {views} an image.", verdict, standing, *lost]))


def _sample(predictor: Predictor, images: object, thumbnails: list[ImageSource], static: bool) -> tuple[Array, str]:
    """Images to check on, and what to call one. They are generated if the caller gave none and the run holds none."""
    sources, side = thumbnails if images is None else list_images(images)[1], predictor.extractor.image_size
    chosen = np.random.default_rng(0).permutation(len(sources))[:_MOST_SAMPLED]
    scaled = (on_scale(sources[position], predictor.scale) for position in chosen)
    if pixels := [each for each in load_images(scaled, side, ahead=8) if each is not None]:
        return np.stack(pixels), "image"
    if images is not None:
        raise DubioError("None of the images in --check can be read. Pass others, or leave it out.")
    if static:
        raise DubioError(
            "Convolutions in int8 take their scales from real images, and the run holds no pictures. "
            f"Pass about {_MOST_SAMPLED} of your images as --check, or leave out --int8."
        )
    return generated_images(_MOST_SAMPLED, side), "generated image"


def _graph(run: Run, predictor: Predictor, pixels: Array, static: bool) -> onnx.ModelProto:
    steps, network = Steps(predictor), predictor.extractor.network
    if isinstance(network, Int8Network):
        backbone = one_at_a_time(onnx.load_from_string(network.graph))
    elif static:
        views = np.arange(min(steps.views, _MOST_CALIBRATING_VIEWS))
        batches = (np.ascontiguousarray(steps.view(image[None].repeat(len(views), 0), views)) for image in pixels)
        backbone = static_graph(run.backbone, batches)
    else:
        backbone = backbone_graph(run.backbone, int8=False)
    graph = assembled(steps, backbone, pixels.shape[1])
    graph.producer_name, graph.producer_version, graph.doc_string = "dubio", version("dubio"), ""
    return graph


def _metadata(run: Run, predictor: Predictor, promise: str) -> dict[str, str]:
    side = predictor.extractor.image_size
    metadata = {
        "classes": json.dumps(predictor.classes),
        "statuses": json.dumps(STATUSES),
        "image_size": str(side),
        "resize": _RESIZE.format(side),
        "views": str(Steps(predictor).views),
        "max_error": str(predictor.max_error),
        "promise": promise,
    }
    if run.settings.multi_label:
        metadata["multi_label"] = "true"
    if predictor.max_miss:
        metadata["max_miss"] = json.dumps(predictor.max_miss)
    if promise == CertifiedRisk.kind and run.certificate and run.certificate.runtime:
        metadata["runtime"] = run.certificate.runtime.partition(" (")[0]  # Its readers can compare only versions.
    if scale := predictor.scale:
        metadata["pixel_scale"] = json.dumps([scale.black, scale.white])
    return metadata
