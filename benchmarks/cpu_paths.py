"""Ways to run a frozen backbone on a CPU. Scored on training images, each by the head that did not learn it."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import onnx
import torch
from cells import Cells

import dubio
from dubio._arrays import Array, unit
from dubio._data.images import load_image
from dubio._inference import onnx_graphs
from dubio._inference.features import Network
from dubio._inference.onnx_network import session_of, thread_count
from dubio._inference.precision import network_on
from dubio._models.stored import StoredBackbone
from dubio._settings import INT8_DEVICE

_SCORED, _CALIBRATING, _BATCH_SIZE = 160, 16, 8
_MERGED = 12  # tokens after each of the 12 blocks, of 256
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
    chosen = np.random.default_rng(0).permutation(len(run.training_images.names))
    scored, size = chosen[:_SCORED], run.backbone.architecture.image_size

    def batches(positions: Array) -> list[Array]:
        pixels = np.stack([load_image(Path(run.training_images.names[each]), size) for each in positions])
        return np.split(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), "f4") / 255, len(pixels) // _BATCH_SIZE)

    def answers(features: Array) -> Array:
        outputs = run.head.outputs(features[:, None], run.training_images.folds[scored])
        return run.calibration.logits(outputs.logits[:, 0]).argmax(1)

    images, exact = batches(scored), None
    for name, network in _paths(run.backbone, batches(chosen[-_CALIBRATING:])):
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


def _paths(stored: StoredBackbone, calibrating: list[Array]) -> Iterator[tuple[str, Callable[[Array], Array]]]:
    backbone, size = stored.module().eval(), stored.architecture.image_size
    yield "torch", partial(_in_torch, backbone)
    yield "torch, bfloat16", torch.autocast("cpu", torch.bfloat16)(partial(_in_torch, backbone))
    hooks = [block.register_forward_hook(_merge_tokens) for block in backbone.network.encoder.layer]
    yield "torch, merging tokens", partial(_in_torch, backbone)
    for hook in hooks:
        hook.remove()
    shrink = partial(torch.nn.functional.interpolate, size=size * 7 // 8, mode="bicubic", antialias=True)
    yield f"torch at {size * 7 // 8} px", partial(_in_torch, lambda images: backbone(shrink(images)))
    yield "ONNX Runtime", _by_whole_images(network_on(stored, "cpu"))
    yield "dynamic int8", _by_whole_images(network_on(stored, INT8_DEVICE))
    dynamic = onnx_graphs.backbone_graph(stored, int8=True)
    yield "dynamic int8, threads sharing each image", _in_onnx_runtime(onnx_graphs.one_at_a_time(dynamic))
    yield "static int8", _in_onnx_runtime(onnx_graphs.static_graph(stored, calibrating, ["MatMul"]))


def _merge_tokens(_block: object, _inputs: object, tokens: torch.Tensor) -> torch.Tensor:
    """Bipartite matching (Bolya et al., 2023): of every other patch, the most redundant join their best match."""
    first, movable, fixed = tokens[:, :1], tokens[:, 1::2], tokens[:, 2::2]
    similarity, match = (unit(movable) @ unit(fixed).mT).max(2)
    order = similarity.argsort(1, descending=True)[..., None]
    merged, kept = (movable.take_along_dim(part, 1) for part in (order[:, :_MERGED], order[:, _MERGED:]))
    targets = match[..., None].take_along_dim(order[:, :_MERGED], 1).expand_as(merged)
    return torch.cat([first, kept, fixed.scatter_reduce(1, targets, merged, "mean")], 1)


def _by_whole_images(network: Network) -> Callable[[Array], Array]:
    return lambda images: network(images, np.zeros(len(images)), lambda own, _: own)


def _in_torch(network: Callable[[torch.Tensor], torch.Tensor], images: Array) -> Array:
    return network(torch.from_numpy(images)).float().numpy()


def _in_onnx_runtime(graph: onnx.ModelProto) -> Callable[[Array], Array]:
    session = session_of(graph.SerializeToString(), thread_count())
    return lambda images: session.run(None, {"views": images})[0]


if __name__ == "__main__":
    cyclopts.run(main)
