"""What a run of the benchmark was asked for, and the server that it times."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchmarks.drill.cluster import SCOPEWISE, Cluster, Process
from benchmarks.paper_presets import reduced_training
from scopewise import SHIPPED_BUNDLES
from scopewise_inference.runtime import Device
from scopewise_inference.runtime.threads import usable_cores
from scopewise_schemas.base import Task

MOST_STREAMS = 160
TASKS = (Task.SURGERY, Task.COLONOSCOPY)
PEER_NAMES = ("litserve", "bentoml", "ray")
SKIPPABLE = ("ten-times-the-streams", "most-held", "short-uploads")


@dataclass(frozen=True)
class Setup:
    work: Path
    tasks: tuple[Task, ...] = TASKS
    peers: tuple[str, ...] = PEER_NAMES
    skip: tuple[str, ...] = ()
    size: Literal["starter", "paper"] = "starter"
    device: Device = "cpu"
    steps: int = 10
    rounds: int = 3
    frames: int = 8
    minutes: float = 30
    floor_minutes: int | None = None
    patience_s: float = 300
    peers_python: str = sys.executable
    operation: Path | None = None
    colonoscopy: Path | None = None

    @property
    def model(self) -> str:
        """The surgery bundle's folder."""
        shipped = SHIPPED_BUNDLES / "surgery-starter"
        return str(shipped if self.size == "starter" else self.work / "models/paper")

    @property
    def model_name(self) -> str:
        return Path(self.model).name

    @property
    def workers(self) -> int:
        """A process for each core gets most out of a CPU."""
        return usable_cores() if self.device == "cpu" else 1

    @property
    def threads(self) -> int:
        """Each of those processes has this many."""
        return usable_cores() // self.workers

    def bundle(self, task: Task) -> str:
        return self.model if task == Task.SURGERY else str(SHIPPED_BUNDLES / f"{task}-starter")

    def prepare(self) -> None:
        """The paper's size gets random weights, which take as long as trained ones."""
        (self.work / "models").mkdir(parents=True, exist_ok=True)
        if self.size == "paper" and not Path(self.model).exists():
            train = [*reduced_training("surgery"), "--set", "trunk.pretrained=false"]
            for command in (train, ["export", "run", "--out", self.model]):
                subprocess.run(
                    [*SCOPEWISE, *command], cwd=self.work, check=True, stdout=subprocess.DEVNULL
                )

    @contextmanager
    def server(self) -> Iterator[Process]:
        with Cluster.temporary(self.work, max_streams=MOST_STREAMS) as cluster:
            cluster.set(device=self.device, cache=self.work / "engines")
            yield cluster.server(*(["--models", self.model] * (self.size == "paper"))).ready()
