"""Runs each contender in turn, on the same frames and cores, and prints the ratios."""

import argparse
import importlib
import platform
import sys
import tempfile
from os.path import abspath
from pathlib import Path

import onnxruntime

from benchmarks.speed.figures import show
from benchmarks.speed.setup import Setup
from scopewise_inference.runtime.threads import usable_cores

PARTS = {
    "start": ("uploads", "start"),
    "live": ("live", "run"),
    "polyps": ("polyps", "run"),
    "streams": ("streams", "run"),
    "peers": ("streams", "against_peers"),
    "operation": ("uploads", "operation"),
    "colonoscopy": ("uploads", "colonoscopy"),
}
"""Each is imported when its turn comes, since only some need PyTorch."""


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default, all")
    add("--size", choices=["starter", "paper"], default="starter", help="of the surgery model")
    add("--device", choices=["cpu", "cuda", "tensorrt"], default="cpu")
    add("--steps", type=int, default=10, help="of the surgery model's DDIM loop")
    add("--rounds", type=int, default=3)
    add("--minutes", type=float, default=30, help="of the long recordings")
    add("--operation", type=Path, help="a video to send in place of a phantom")
    add("--colonoscopy", type=Path, help="the same, for a colonoscopy")
    add("--peers-python", type=abspath, default=sys.executable, help="the path of their Python")
    add("--work", type=Path, help="a folder that keeps the videos for the next run")
    chosen = vars(parser.parse_args())
    parts = chosen.pop("parts") or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(**chosen | {"work": Path(chosen["work"] or scratch).resolve()})
        setup.prepare()
        versions = {"python": platform.python_version(), "onnxruntime": onnxruntime.__version__}
        show("machine", cores=usable_cores(), device=setup.device, size=setup.size, **versions)
        for module, function in map(PARTS.get, parts):
            getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)(setup)


if __name__ == "__main__":
    main()
