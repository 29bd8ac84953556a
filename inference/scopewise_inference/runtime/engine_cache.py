"""Keeps TensorRT's engines, which hold only for the GPU and the versions that built them."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnxruntime

from scopewise_inference.runtime.gpu import Gpu
from scopewise_schemas.manifest import Graph

_BUILDING = "building"
"""This file marks a folder whose engines or timings may be half written."""


class EngineCache:
    """Is a folder that processes share, on any mix of GPUs and versions."""

    def __init__(self, root: Path, gpu: Gpu, tensorrt_version: str) -> None:
        major, minor = gpu.capability
        versions = f"tensorrt-{tensorrt_version}-onnxruntime-{onnxruntime.__version__}"
        self.folder = root / re.sub(r"[^\w.]+", "-", f"{versions}-{gpu.name}-sm{major}{minor}")

    @contextmanager
    def options(self, graph: Graph, precision: str) -> Iterator[dict[str, str]]:
        """Yield the provider's options for a graph. Its session must be opened and run meanwhile.

        The runtime writes its files in place, so processes take turns, and what one has left
        unfinished is discarded.
        """
        import fcntl  # Windows lacks it, and can do without the cache.

        # The runtime names an engine after the graph's structure, which retraining doesn't change.
        engines = self.folder / f"{graph.sha256}-{precision}"
        # The kernels' timings hold for any weights, so a retrained model builds faster.
        timings = self.folder / "timings"
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            is_built = engines.exists() and not (engines / _BUILDING).exists()
            written = [] if is_built else [engines, timings]
            for folder in written:
                if (folder / _BUILDING).exists():
                    shutil.rmtree(folder)
                folder.mkdir(exist_ok=True)
                (folder / _BUILDING).touch()
            yield {
                "trt_engine_cache_enable": "True",
                "trt_engine_cache_path": str(engines),
                "trt_timing_cache_enable": "True",
                "trt_timing_cache_path": str(timings),
            }
            for folder in written:
                (folder / _BUILDING).unlink()
