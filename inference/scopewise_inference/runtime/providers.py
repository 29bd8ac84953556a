"""Opens graphs in ONNX Runtime, on the provider that was asked for and no other."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Literal
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime

from scopewise_inference.bundle import Bundle
from scopewise_inference.runtime.engine_cache import EngineCache
from scopewise_inference.runtime.gpu import Gpu, load_tensorrt, start_cuda, wheel_conflict
from scopewise_inference.runtime.int8 import (
    for_cpu,
    products_overflow,
    with_unsigned_activations,
)
from scopewise_inference.runtime.sessions import Session
from scopewise_inference.runtime.threads import ThreadBudget, usable_cores
from scopewise_schemas.errors import InputError
from scopewise_schemas.manifest import Graph

Device = Literal["auto", "cpu", "cuda", "tensorrt"]
Precision = Literal["auto", "fp32"]
"""With `auto`, a CPU multiplies in int8 where weights are stored so, and TensorRT runs the backbone
in fp16. The other graphs hold an LSTM's memory or the sine of a step, which fp16 would spoil."""
Derivation = Callable[[bytes, Graph], tuple[bytes, Graph]]

TENSORRT = "TensorrtExecutionProvider"
CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"
PROVIDERS = {"tensorrt": TENSORRT, "cuda": CUDA, "cpu": CPU}
"""This names each device's provider, the fastest first."""

SKIPPED_ON_GPU = ["WeightBiasQuantization"]
"""This optimiser stores an int8 convolution's bias in int32, which TensorRT can't dequantise."""

CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}
"""By default each new shape has its convolutions timed, and the winner may differ between runs."""

_WORTH_SPREADING_BYTES = 2_000_000
"""A smaller graph is done before more threads would have woken."""


class Runtime:
    """Opens graphs, each once however many bundles use it. `cache` keeps TensorRT's engines."""

    def __init__(
        self,
        device: Device = "auto",
        cache: Path | None = None,
        precision: Precision = "auto",
        threads: int | None = None,
    ) -> None:
        self.provider = _choose_provider(device)
        self.gpu: Gpu | None = None if self.provider == CPU else start_cuda()
        self.tensorrt_version = load_tensorrt() if self.provider == TENSORRT else None
        self.engine_cache: EngineCache | None = None
        if self.provider == TENSORRT and not self.tensorrt_version:
            if device == "tensorrt":
                raise InputError(
                    "TensorRT 10's libraries can't be loaded. Install scopewise with its tensorrt "
                    "extra, or set SCOPEWISE_DEVICE=cuda."
                )
            self.provider = CUDA
        if cache and self.gpu and self.tensorrt_version:
            self.engine_cache = EngineCache(cache, self.gpu, self.tensorrt_version)
        self.threads = ThreadBudget(threads or usable_cores())
        self._precision = precision
        # Weak, so that a bundle that was replaced frees its memory once its last stream ends.
        self._sessions = WeakValueDictionary[tuple[str, Derivation | None], Session]()
        self._lock = threading.Lock()

    def precision_of(self, role: str, graph: Graph) -> Literal["fp32", "fp16", "int8"]:
        if graph.activations == "int8":
            return "int8"
        if self._precision == "auto" and self.provider == CPU:
            return graph.weights
        is_halved = (self._precision, self.provider, role) == ("auto", TENSORRT, "trunk")
        return "fp16" if is_halved else "fp32"

    def session(self, bundle: Bundle, role: str, derive: Derivation | None = None) -> Session:
        content = bundle.read_graph(role)
        graph = bundle.manifest.graphs[role]
        with self._lock:
            if (session := self._sessions.get(key := (graph.sha256, derive))) is not None:
                return session
            try:
                opened = self.open(role, *(derive(content, graph) if derive else (content, graph)))
            except Exception as error:  # The runtime's errors share no narrower base class.
                cause = " ".join(str(error).split())
                cure = "" if self.provider == CPU else " SCOPEWISE_DEVICE chooses another device."
                raise InputError(
                    f"The {role} graph of the bundle {bundle.manifest.name!r} can't run on "
                    f"{self.provider}: {cause}{cure}"
                ) from error
            self._sessions[key] = opened
            return opened

    def open(self, role: str, content: bytes, graph: Graph) -> Session:
        """Return a new session, which has run once."""
        precision = self.precision_of(role, graph)
        if self.provider == TENSORRT:
            options = tensorrt_options(graph, fp16=precision == "fp16")
            with ExitStack() as building:
                if self.engine_cache:
                    options |= building.enter_context(self.engine_cache.options(graph, precision))
                return self._start(content, graph, [(TENSORRT, options), (CUDA, CUDA_OPTIONS)])
        if self.provider == CUDA:
            return self._start(content, graph, [(CUDA, CUDA_OPTIONS)])
        if graph.activations == "int8":
            return self._start(with_unsigned_activations(content), graph, [(CPU, {})])
        return self._start(for_cpu(content, int8=precision == "int8"), graph, [(CPU, {})])

    def _start(
        self, content: bytes, graph: Graph, providers: list[tuple[str, dict[str, str]]]
    ) -> Session:
        def on(threads: int) -> onnxruntime.InferenceSession:
            opened = onnxruntime.InferenceSession(
                content,
                session_options(threads, static_int8=graph.activations == "int8"),
                providers,
                enable_fallback=False,
                disabled_optimizers=[] if self.provider == CPU else SKIPPED_ON_GPU,
            )
            # A provider whose libraries fail to load is dropped with only a line in the log.
            if opened.get_providers()[0] != self.provider:
                raise InputError("It did not start. Check its driver and libraries.")
            return opened

        random = np.random.default_rng(0)
        trial = {name: random.random(shapes.usual) for name, shapes in graph.inputs.items()}
        narrow = on(1)
        expected = Session(narrow, self.threads)(**trial)
        if (
            self.provider == CPU
            and self.threads.count > 1
            and len(content) > _WORTH_SPREADING_BYTES
        ):
            wide = on(self.threads.count)
            # Threads may sum in another order, and no answer may depend on the server's load.
            if all(map(np.array_equal, Session(wide, self.threads)(**trial), expected)):
                return Session(narrow, self.threads, wide)
        return Session(narrow, self.threads)


def tensorrt_options(graph: Graph, *, fp16: bool = False) -> dict[str, str]:
    """Return options whose profiles cover every shape, so no engine is built in mid-operation."""
    varying = {name: s for name, s in graph.inputs.items() if s.smallest != s.largest}
    options = {
        f"trt_profile_{key}_shapes": ",".join(
            f"{name}:{'x'.join(map(str, getattr(shapes, bound)))}"
            for name, shapes in varying.items()
        )
        for key, bound in (("min", "smallest"), ("opt", "usual"), ("max", "largest"))
        if varying
    }
    if graph.activations == "int8":
        options["trt_int8_enable"] = "True"
    if fp16:
        options |= {"trt_fp16_enable": "True", "trt_layer_norm_fp32_fallback": "True"}
    return options


def _choose_provider(device: Device) -> str:
    installed = onnxruntime.get_available_providers()
    if device == "auto":
        return next(provider for provider in PROVIDERS.values() if provider in installed)
    if PROVIDERS[device] not in installed:
        cure = wheel_conflict() or "Install scopewise with the gpu extra in place of cpu."
        raise InputError(
            f"The device {device} needs {PROVIDERS[device]}, which this ONNX Runtime lacks. {cure}"
        )
    return PROVIDERS[device]


def session_options(threads: int, *, static_int8: bool = False) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # An error is raised too, so its line would only break the log.
    # Expand int8 weights once, at load, and not on every run. TensorRT would refuse them.
    options.add_session_config_entry("session.disable_quant_qdq", str(int(not static_int8)))
    # This cure halves the speed, and the runtime would apply it to CPUs that don't need it.
    options.add_session_config_entry("session.x64quantprecision", str(int(products_overflow())))
    options.intra_op_num_threads = threads
    # Threads spin from one operator to the next, but not on the cores that the next graph needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
