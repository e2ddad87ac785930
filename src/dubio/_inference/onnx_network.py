"""A backbone that ONNX Runtime runs on a CPU, without torch."""

import hashlib
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime

from dubio._arrays import Array
from dubio._errors import DubioError
from dubio._inference.features import Network, Prepare
from dubio._models.dinov2 import GRAPH_VERSION
from dubio._models.stored import StoredBackbone

# After each batch the head wakes NumPy's threads, which then spin on the cores for a while. So batches are long.
_FEWEST_IN_A_BATCH, _IMAGES_PER_THREAD = 64, 8


class OnnxNetwork(Network):
    """It runs one image at a time, so features depend neither on the other images nor on the number of threads."""

    graph: bytes

    def __init__(self, image_size: int) -> None:
        self.image_size, self._threads = image_size, thread_count()
        self.batch_size = max(_FEWEST_IN_A_BATCH, _IMAGES_PER_THREAD * self._threads)

    def describe(self) -> str:
        return f"cpu in {self.precision}"

    def check(self) -> None:
        """Refuses a graph that ONNX Runtime cannot load."""
        session_of(self.graph, 1)

    def __call__(self, pixels: Array, views: Array, prepare: Prepare) -> Array:
        def features(session: Any, row: int) -> Array:
            images = np.ascontiguousarray(prepare(pixels[row : row + 1], views[row : row + 1]))
            return np.concatenate([session.run(None, {"views": image[None]})[0] for image in images])

        # Threads that each take whole images never wait for one another. Only a few images are quicker shared.
        if self._threads == 1 or len(pixels) < self._threads:
            return np.concatenate([features(self._on_all_threads, row) for row in range(len(pixels))])
        with ThreadPoolExecutor(self._threads, "dubio-network") as pool:
            return np.concatenate(list(pool.map(features, [self._on_one_thread] * len(pixels), range(len(pixels)))))

    @cached_property
    def _on_all_threads(self) -> Any:
        return session_of(self.graph, self._threads)

    @cached_property
    def _on_one_thread(self) -> Any:
        return session_of(self.graph, 1)


class Int8Network(OnnxNetwork):
    precision = "int8"
    # Versions round differently, and 8 bits amplify that enough to change some labels.
    runtime = f"onnxruntime {onnxruntime.__version__}"

    def __init__(self, graph: bytes, image_size: int) -> None:
        super().__init__(image_size)
        self.graph = graph

    def fingerprint(self) -> str:
        return f"{self._digest}/{self.runtime}"

    @cached_property
    def runtime_here(self) -> str:
        """The integer sums are exact everywhere, but the float32 between them has a kernel for each kind of CPU."""
        shape = (1, 3, self.image_size, self.image_size)
        levels = np.frombuffer(hashlib.shake_128().digest(math.prod(shape)), np.uint8).reshape(shape)
        [features] = self._on_all_threads.run(None, {"views": levels / np.float32(255)})
        return f"{self.runtime} (rounding {hashlib.sha256(features.tobytes()).hexdigest()[:8]})"

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self.graph).hexdigest()


class Float32Network(OnnxNetwork):
    """DINOv2, whose graph is built when it is first run."""

    precision = "float32"

    def __init__(self, backbone: StoredBackbone) -> None:
        super().__init__(backbone.architecture.image_size)
        self._backbone, self._weights = backbone, backbone.dinov2_weights()

    def fingerprint(self) -> str:
        return f"{self._backbone.fingerprint}/graph {GRAPH_VERSION}"

    @property
    def graph(self) -> bytes:  # type: ignore[override]
        from dubio._inference.dinov2_graph import dinov2_graph  # onnx is slow to import.

        return dinov2_graph(self._backbone.architecture, self._weights, "float32").SerializeToString()


def session_of(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Threads that wait by spinning take the cores from decoding, and from other programs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A graph may name files to take its weights from, and a stranger's must not read the user's.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exceptions share no base class.
        raise DubioError(
            f"ONNX Runtime cannot load the network: {str(error)[:300]}\nUpgrade onnxruntime, or pass --device cpu."
        ) from error


def thread_count() -> int:
    """As many as torch would use, if it is there to ask."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    from joblib import cpu_count  # It allows for a container's limit.

    return cpu_count()
