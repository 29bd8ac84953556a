"""Checks a GPU: each graph against the CPU, two training steps of every preset, and a frame's time.

It prints a line of JSON for each check, and exits 1 if any fails. It downloads nothing, since all
weights start at random. With `--device cpu` it runs the same code on the `tiny` presets.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress

from benchmarks.paper_presets import FEW_CASES, REDUCED
from benchmarks.speed.figures import show
from benchmarks.speed.pipelines import CLOCK, TRAJECTORIES, Eager
from scopewise import SHIPPED_BUNDLES
from scopewise_inference.bundle import Bundle
from scopewise_inference.ddim import keyed_noise
from scopewise_inference.registry import bundle_folders, open_analyser
from scopewise_inference.runtime import Runtime
from scopewise_inference.tasks.surgery.analyser import SurgeryAnalyser
from scopewise_schemas.base import Task
from scopewise_schemas.errors import InputError
from scopewise_service.doctor import TOLERANCE, graph_differences
from scopewise_service.settings import load_settings
from scopewise_training.engine.checkpoints import Run
from scopewise_training.engine.distributed import accelerator
from scopewise_training.export import export
from scopewise_training.settings import merged, read_overrides
from scopewise_training.tasks import TASKS
from scopewise_training.train import make_plan, train

Row = dict[str, Any]
PARTS = ("graphs", "training", "frame")
DDIM_STEPS = (10, 100)
WARM_UP_FRAMES = 3


def two_steps(task: Task, preset: str) -> dict[str, Any]:
    """Return changes that cut a preset's data and stages down, and keep its networks."""
    settings = TASKS[task].recipe.preset(preset)
    stages = {
        name: {"steps": 2, "batch": min(stage["batch"], 2)}
        for name, stage in settings.items()
        if isinstance(stage, dict) and "steps" in stage
    }
    changes = {"backbone": {"pretrained": False}, "members": min(settings["members"], 2)}
    if "timelines" in settings:
        changes["timelines"] = 8
    return merged(stages | changes, read_overrides(None, [*FEW_CASES, *REDUCED[task]]))


class Checks:
    def __init__(self, chosen: argparse.Namespace, runtime: Runtime, work: Path) -> None:
        self._chosen, self._runtime, self._work = chosen, runtime, work
        self._reference = Runtime("cpu", precision="fp32")

    def all(self) -> Iterator[tuple[str, Callable[[], Row]]]:
        parts, presets = self._chosen.parts, self._chosen.presets
        if "graphs" in parts:
            for folder in bundle_folders([SHIPPED_BUNDLES]):
                yield f"graphs of {folder.name}", partial(self.graphs, folder)
        if "training" in parts:
            for task in Task:
                for preset in TASKS[task].recipe.presets:
                    if not presets or preset in presets:
                        yield f"training {task} {preset}", partial(self.training, task, preset)
        if "frame" in parts:
            size = self._chosen.size
            yield f"graphs of surgery {size}", lambda: self.graphs(self._surgery_bundle())
            for steps in DDIM_STEPS:
                yield f"a frame of surgery {size} at {steps} steps", partial(self.frame, steps)

    def graphs(self, folder: Path) -> Row:
        differences = graph_differences(Bundle.open(folder), self._runtime, self._reference)
        return {
            "ok": all(share <= TOLERANCE for share in differences.values()),
            "difference_from_cpu": {role: round(share, 5) for role, share in differences.items()},
        }

    def training(self, task: Task, preset: str) -> Row:
        self._trained(task, preset)
        torch.cuda.empty_cache()
        return {"ok": True, "device": accelerator().device.type}

    def frame(self, steps: int) -> Row:
        """Time a frame from its pixels to its 100 trajectories, back in main memory."""
        served = open_analyser(self._surgery_bundle(), self._runtime)
        assert isinstance(served, SurgeryAnalyser)
        eager = Eager(self._chosen.size, self._chosen.device, steps, self._runtime.threads.count)
        picture = np.random.default_rng(0).integers(0, 256, (eager.size, eager.size, 3), np.uint8)

        def as_served() -> None:
            guides = served.classify(served.encode(picture), served.blank_memory(), CLOCK)[0]
            served.denoise(guides, keyed_noise((2, TRAJECTORIES, guides.shape[1]), 0), steps)

        eager_ms = self._median_ms(lambda: eager.run([picture], [eager.blank_memory]))
        return {"ok": True, "ms": self._median_ms(as_served), "eager_pytorch_ms": eager_ms}

    def _median_ms(self, work: Callable[[], object]) -> float:
        times_ms = []
        for _ in range(WARM_UP_FRAMES + self._chosen.frames):
            started_at = time.perf_counter()
            work()
            times_ms.append(1000 * (time.perf_counter() - started_at))
        return round(median(times_ms[WARM_UP_FRAMES:]), 2)

    def _trained(self, task: Task, preset: str) -> Run:
        """Train, unless that has been done. A loss that is not finite raises an error."""
        plan = make_plan(task, "phantom", preset, two_steps(task, preset))
        quiet = Progress(console=Console(quiet=True), disable=True)
        return train(plan, self._work / f"{task}-{preset}", quiet, self._work / "frames")

    def _surgery_bundle(self) -> Path:
        if not (folder := self._work / "bundle").exists():
            export(self._trained(Task.SURGERY, self._chosen.size), folder)
        return folder


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_checks", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cuda", "tensorrt", "cpu"], default="cuda")
    add("--parts", choices=PARTS, nargs="+", default=PARTS)
    known = sorted({name for task in Task for name in TASKS[task].recipe.presets})
    add("--presets", choices=known, nargs="+", help="to train; all on a GPU, tiny on the CPU")
    add("--size", choices=["paper", "tiny"], help="of the frame; paper on a GPU, tiny on the CPU")
    add("--frames", type=int, default=20, help="that are timed")
    chosen = parser.parse_args()
    on_cpu = chosen.device == "cpu"
    chosen.presets = chosen.presets or (["tiny"] if on_cpu else None)
    chosen.size = chosen.size or ("tiny" if on_cpu else "paper")
    return chosen


def open_runtime(device: str) -> Runtime:
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return Runtime("cpu", precision="fp32")
    runtime = load_settings(device=device).runtime()
    if not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA device. Install its build for CUDA.")
    return runtime


def main() -> int:
    chosen, began, failed = parse_arguments(), time.monotonic(), []
    try:
        runtime = open_runtime(chosen.device)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    gpu = runtime.gpu and str(runtime.gpu)
    show("device", provider=runtime.provider, gpu=gpu, tensorrt=runtime.tensorrt_version)
    with tempfile.TemporaryDirectory() as work:
        for name, check in Checks(chosen, runtime, Path(work)).all():
            started_at = time.monotonic()
            try:
                row = check()
            except Exception as error:  # The other checks are still worth the GPU's time.
                traceback.print_exc()
                row = {"ok": False, "error": f"{type(error).__name__}: {error}"}
            failed += [] if row["ok"] else [name]
            show(name, **row, seconds=round(time.monotonic() - started_at, 1))
    show("all", ok=not failed, failed=failed, seconds=round(time.monotonic() - began))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
