"""Ways to run a frozen backbone on a CPU. Scored on training images, each by the head that did not learn it."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import openvino
import torch
from cells import Cells

import dubio
from dubio._arrays import Array
from dubio._data.images import load_image
from dubio._inference import onnx_graphs
from dubio._inference.onnx_graphs import session_of
from dubio._models.backbones import Backbone

_SCORED, _CALIBRATING, _BATCH_SIZE = 240, 16, 4
_COLUMNS = {"images_per_second": ".1f", "accuracy": ".1%", "same_answer": ".1%", "feature_error": ".1%"}


def main(*, run: Path | None = None) -> None:
    """Measure on a run that was trained on true labels, unless that has been done, and print the results."""
    cells = Cells("cpu_paths")
    if run:
        cells.fill({"images": _SCORED}, lambda: list(_measure(run)))
    print(cells.table(["path"], _COLUMNS))


@torch.no_grad()
def _measure(folder: Path) -> Iterator[dict[str, object]]:
    run = dubio.load(folder)._run
    backbone, chosen = (
        run.backbone.module().eval(),
        np.random.default_rng(0).permutation(len(run.training_images.names)),
    )
    scored, size = chosen[:_SCORED], backbone.architecture.image_size

    def batches(positions: Array) -> list[Array]:
        pixels = np.stack([load_image(Path(run.training_images.names[each]), size) for each in positions])
        return np.split(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), "f4") / 255, len(pixels) // _BATCH_SIZE)

    def answers(features: Array) -> Array:
        outputs = run.head.outputs(features[:, None], run.training_images.folds[scored])
        return run.calibration.logits(outputs.logits[:, 0]).argmax(1)

    images, exact = batches(scored), None
    for name, network in _paths(backbone, batches(chosen[-_CALIBRATING:])):
        network(images[0])
        start = time.perf_counter()
        features = np.concatenate([network(batch) for batch in images])
        seconds, exact = time.perf_counter() - start, features if exact is None else exact
        print(name, f"{seconds:.1f} s", file=sys.stderr)
        yield {
            "path": name,
            "images_per_second": _SCORED / seconds,
            "accuracy": np.mean(answers(features) == run.training_images.issues.given[scored]),
            "same_answer": np.mean(answers(features) == answers(exact)),
            "feature_error": float(np.linalg.norm(features - exact) / np.linalg.norm(exact - exact.mean(0))),
        }


def _paths(backbone: Backbone, calibrating: list[Array]) -> Iterator[tuple[str, Callable[[Array], Array]]]:
    plain = onnx_graphs.backbone_graph(backbone).SerializeToString()
    yield "torch", partial(_in_torch, backbone)
    yield "torch, bfloat16", torch.autocast("cpu", torch.bfloat16)(partial(_in_torch, backbone))
    yield "torch.compile", partial(_in_torch, torch.compile(backbone))
    yield "ONNX Runtime", _in_onnx_runtime(plain)
    yield "ONNX Runtime, dynamic int8", _in_onnx_runtime(onnx_graphs.dynamic_graph(backbone).SerializeToString())
    static = onnx_graphs.static_graph(backbone, calibrating, ["MatMul"]).SerializeToString()
    yield "ONNX Runtime, static int8", _in_onnx_runtime(static)
    yield "OpenVINO, its own precision", _in_openvino(plain)
    yield "OpenVINO, static int8", _in_openvino(static)


def _in_torch(network: Callable[[torch.Tensor], torch.Tensor], images: Array) -> Array:
    return network(torch.from_numpy(images)).float().numpy()


def _in_onnx_runtime(graph: bytes) -> Callable[[Array], Array]:
    session = session_of(graph)
    return lambda images: session.run(None, {"views": images})[0]


def _in_openvino(graph: bytes) -> Callable[[Array], Array]:
    core = openvino.Core()
    network = core.compile_model(core.read_model(graph), "CPU")
    return lambda images: network(images)[0]


if __name__ == "__main__":
    cyclopts.run(main)
