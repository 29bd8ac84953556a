"""Trains a `paper` preset for two steps of each stage on phantoms, then exports and serves it.

The networks and picture sizes are the preset's. Batches, windows and DDIM steps are cut down.
Arguments that are not listed here, such as --set, go to `scopewise train`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SCOPEWISE = [sys.executable, "-m", "scopewise"]
FEW_CASES = ["phantoms=4", "split.test_share=0", "split.validation_share=0", "augmentation.views=1"]
MEDVCR = [
    "generator_training={steps=2, batch=1}",
    "learner_training={steps=2, batch=1}",
    "steps=1",
]
REDUCED = {
    "surgery": [
        "pretraining.steps=2",
        "meta_weighted.steps=2",
        "window=16",
        "meta={context=2, batch=7}",
    ],
    "colonoscopy": [*MEDVCR, "frames_per_case=2", "fps=1"],
    "colposcopy": [*MEDVCR, "context=4", "os_training={steps=2, batch=1}"],
    "mammography": MEDVCR,
}


def reduced_training(task: str) -> list[str]:
    changes = [word for change in (*FEW_CASES, *REDUCED[task]) for word in ("--set", change)]
    return ["train", task, "phantom", "--preset", "paper", "--out", "run", *changes]


def measured(folder: Path, *arguments: str) -> tuple[dict[str, Any], dict[str, float]]:
    """What a command prints, and its time and peak of main memory."""
    began = time.monotonic()
    with subprocess.Popen([*SCOPEWISE, *arguments], cwd=folder, stdout=subprocess.PIPE) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"`scopewise {arguments[0]}` failed.")
    peak_gb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    cost = {"seconds": round(time.monotonic() - began), "peak_gb": round(peak_gb, 1)}
    return json.loads(printed), cost


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    command = [*SCOPEWISE, "serve", "--port", "0", "--models", "paper", "--data", "exams"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            yield next(m[1] for line in server.stderr if (m := re.search(r"Ready at (\S+),", line)))
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=REDUCED)
    known, more = parser.parse_known_args()
    task = known.task
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run, training = measured(folder, *reduced_training(task), *more)
        exported, export = measured(folder, "export", "run", "--out", "paper")
        file = "sample.png" if task == "mammography" else "sample.mp4"
        sample, _ = measured(folder, "sample", task, file)
        sides = sample.get("files", {})
        options = json.dumps({"sides": list(sides)} if sides else {})
        with serving(folder) as url:
            exam = [task, *(sides.values() or [file]), "--model", "paper", "--options", options]
            result, analysis = measured(folder, "analyze", *exam, "--server", url)
        size = sum(path.stat().st_size for path in (folder / "paper").iterdir())
    report = {
        "device": run["device"],
        "train": training,
        "export": export,
        "difference_from_torch": max(exported["difference_from_torch"].values()),
        "bundle_mb": round(size / 1e6),
        "provider": result["model"]["provider"],
        "assessed": result["assessed"],
        "exam_seconds": analysis["seconds"],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
