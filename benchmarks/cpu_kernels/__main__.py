"""Times each starter's backbone on one thread, by CPU time, and compares its output with fp32's.

OpenVINO's wheel replaces ONNX Runtime's, so it needs an environment of its own:
python3 -m venv openvino && openvino/bin/pip install onnxruntime-openvino
"""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.cpu_kernels import timing
from benchmarks.speed.figures import show, spread
from scopewise import SHIPPED_BUNDLES
from scopewise_inference.analyser import model_input
from scopewise_inference.bundle import Bundle
from scopewise_inference.runtime import Floats, Precision, Runtime
from scopewise_media.phantoms import phantom
from scopewise_schemas.base import Task

Timed = tuple[float, Floats]


def in_onnx_runtime(bundle: Bundle, pictures: Floats, precision: Precision) -> Timed:
    session = Runtime("cpu", precision=precision, threads=1).session(bundle, "trunk")
    return timing.cpu_ms(lambda: session(pictures=pictures)), session(pictures=pictures)[0]


def in_openvino(python: str, bundle: Bundle, pictures: Floats, precision: str) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        graph, given, tokens = (Path(folder, name) for name in ("graph.onnx", "in.npy", "out.npy"))
        graph.write_bytes(bundle.read_graph("trunk"))
        np.save(given, pictures)
        printed = subprocess.check_output(
            [python, timing.__file__, graph, given, tokens, precision]
        )
        return float(printed.splitlines()[-1]), np.load(tokens)


def compare(task: Task, chosen: argparse.Namespace) -> None:
    bundle = Bundle.open(SHIPPED_BUNDLES / f"{task}-starter")
    pictures = model_input(phantom(task, 0).picture(1), bundle.manifest.preprocessing.size)
    contenders: dict[str, Callable[[], Timed]] = {
        "ONNX Runtime, fp32": partial(in_onnx_runtime, bundle, pictures, "fp32"),
        "ONNX Runtime, as served": partial(in_onnx_runtime, bundle, pictures, "auto"),
    }
    for precision in ("f32", "bf16") if chosen.openvino_python else ():
        run = partial(in_openvino, chosen.openvino_python, bundle, pictures, precision)
        contenders[f"OpenVINO, {precision}"] = run
    times_ms, tokens = defaultdict(list), {}
    for _ in range(chosen.rounds):
        for name, contender in contenders.items():
            ms, tokens[name] = contender()
            times_ms[name].append(ms)
    exact = tokens["ONNX Runtime, fp32"]
    for name in contenders:
        error = float(np.linalg.norm(tokens[name] - exact) / np.linalg.norm(exact))
        show(bundle.manifest.name, kernels=name, ms=spread(times_ms[name]), error=round(error, 5))


def compare_products() -> None:
    """Time DINOv2-small's largest product in torch, since ONNX Runtime has no bf16 on x86."""
    torch.set_num_threads(1)
    is_native = any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)
    times_ms = {}
    for kind in (torch.float32, torch.bfloat16):
        tokens, weights = torch.randn(197, 384, dtype=kind), torch.randn(1536, 384, dtype=kind)
        product = partial(torch.nn.functional.linear, tokens, weights)
        times_ms[str(kind)] = round(timing.cpu_ms(product), 2)
    show("one product in PyTorch", cpu_has_bf16=is_native, ms=times_ms)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cpu_kernels", description=__doc__)
    parser.add_argument("--openvino-python", help="without it, OpenVINO is left out")
    parser.add_argument("--tasks", type=Task, choices=list(Task), nargs="+", default=list(Task))
    parser.add_argument("--rounds", type=int, default=3)
    chosen = parser.parse_args()
    compare_products()
    for task in chosen.tasks:
        compare(task, chosen)


if __name__ == "__main__":
    main()
