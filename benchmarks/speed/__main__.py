"""Runs each contender in turn, on the same frames and cores, and prints the ratios."""

import argparse
import importlib
import platform
import signal
import sys
import tempfile
from collections.abc import Sequence
from os.path import abspath
from pathlib import Path

import onnxruntime

from benchmarks.speed.figures import Report, show
from benchmarks.speed.setup import PEER_NAMES, SKIPPABLE, TASKS, Setup
from benchmarks.speed.targets import has_vnni
from scopewise_inference.runtime.threads import usable_cores
from scopewise_schemas.base import Task

PARTS = {
    "start": ("uploads", "start", [Task.SURGERY]),
    "live": ("live", "run", [Task.SURGERY]),
    "polyps": ("polyps", "run", [Task.COLONOSCOPY]),
    "streams": ("streams", "against_floor", TASKS),
    "peers": ("streams", "against_peers", TASKS),
    "operation": ("uploads", "operation", [Task.SURGERY]),
    "colonoscopy": ("uploads", "colonoscopy", [Task.COLONOSCOPY]),
}
"""Each is imported when its turn comes, since only some need PyTorch. It runs if one of its tasks
is chosen."""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    chosen = vars(parser.parse_args(arguments))
    parts = chosen.pop("parts") or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    # The servers are stopped on the way out, which the signal's default action would skip.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch, Report() as report:
        lists = {name: tuple(value) for name, value in chosen.items() if isinstance(value, list)}
        given = {name: value for name, value in chosen.items() if value is not None}
        setup = Setup(**given | lists | {"work": Path(chosen["work"] or scratch).resolve()})
        setup.prepare()
        machine = {"cores": usable_cores(), "vnni": has_vnni(), "device": setup.device}
        versions = {"python": platform.python_version(), "onnxruntime": onnxruntime.__version__}
        show("machine", **machine, size=setup.size, **versions)
        for part in parts:
            module, function, tasks = PARTS[part]
            if set(tasks) & set(setup.tasks):
                with report.attempt(part):
                    run = getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)
                    run(setup, report)
    return int(bool(report.failures))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add, several = parser.add_argument, {"action": "append"}
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default, all")
    add("--task", dest="tasks", type=Task, choices=TASKS, **several, help="by default, both")
    add("--peer", dest="peers", choices=PEER_NAMES, **several, help="by default, all")
    add("--skip", choices=SKIPPABLE, **several, help="a figure that the last table doesn't need")
    add("--size", choices=["starter", "paper"], help="of the surgery model")
    add("--device", choices=["cpu", "cuda", "tensorrt"])
    add("--steps", type=int, help="of the surgery model's DDIM loop")
    add("--rounds", type=int)
    add("--frames", type=int, help="of a surgery stream in a round; a colonoscopy has twice that")
    add("--minutes", type=float, help="of the long recordings")
    add("--floor-minutes", type=int, help="time a recording's floor on this much, and scale it")
    add("--patience", dest="patience_s", type=float, help="seconds to wait for a peer or the floor")
    add("--operation", type=_file, help="a video to send in place of a phantom")
    add("--colonoscopy", type=_file, help="the same, for a colonoscopy")
    add("--peers-python", type=abspath, help="the path of their Python")
    add("--work", type=Path, help="a folder that keeps the videos for the next run")
    return parser


def _file(name: str) -> Path:
    if not Path(name).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {name}")
    return Path(name).resolve()


if __name__ == "__main__":
    sys.exit(main())
