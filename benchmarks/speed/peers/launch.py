"""Starts a peer on loopback, and talks to it."""

import base64
import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.drill.cluster import eventually, free_port
from benchmarks.speed.load import Ask, Opener
from benchmarks.speed.peers.job import SETTINGS, request_body
from benchmarks.speed.processes import family_of, signal_all
from benchmarks.speed.setup import Setup
from benchmarks.speed.targets import Form
from scopewise_media.stills import encode_jpeg
from scopewise_schemas.base import Task

_HERE = "benchmarks.speed.peers"
PEERS = {
    "litserve": f"{_HERE}.on_litserve",
    "bentoml": f"bentoml serve {_HERE}.on_bentoml:Frames --host 127.0.0.1 --port {{port}}",
    "ray": f"{_HERE}.on_ray",
}
_VARIABLES = {
    "BENTOML_DO_NOT_TRACK": "True",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Or Ray would give up on a process that is slow to start, or paused.
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "300",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "300",
    "no_proxy": "127.0.0.1",
}


@dataclass(frozen=True)
class Peer:
    name: str
    pid: int
    port: int
    patience_s: float

    def opener(self, task: Task, form: Form) -> Opener:
        return partial(self._stream, task, form)

    @contextmanager
    def _stream(self, task: Task, form: Form) -> Iterator[Ask]:
        memory = b""

        def ask(file: bytes) -> None:
            nonlocal memory
            body = request_body(task, form, memory, file)
            sent = {"content": body} if self.name == "ray" else {"files": {"request": body}}
            reply = http.post("/predict", **sent).raise_for_status().json()
            memory = base64.b64decode((reply[0] if self.name == "bentoml" else reply)["memory"])

        url = f"http://127.0.0.1:{self.port}"
        with httpx.Client(
            base_url=url, timeout=self.patience_s, trust_env=False, verify=False
        ) as http:
            yield ask


def is_installed(peer: str, setup: Setup) -> bool:
    find = f"import importlib.util as util; exit(util.find_spec({peer!r}) is None)"
    return subprocess.run([setup.peers_python, "-c", find], check=False).returncode == 0


@contextmanager
def open_peer(name: str, setup: Setup) -> Iterator[Peer]:
    """Start a peer, and wait until every worker has loaded its models."""
    port, log = free_port(), setup.work / f"{name}.log"
    settings = {
        key: getattr(setup, key) for key in ("size", "device", "steps", "workers", "threads")
    }
    settings |= {"port": port, "bundles": {task: setup.bundle(task) for task in setup.tasks}}
    command = [setup.peers_python, "-m", *PEERS[name].format(port=port).split()]

    # A peer that dies leaves workers behind, which could no longer be found as its children.
    family = set[psutil.Process]()

    def answers() -> bool:
        family.update(family_of(process.pid))
        if process.poll() is not None:
            raise RuntimeError(f"{name} has stopped: {log.read_text()[-2000:]}")
        if len(list(loaded.iterdir())) >= setup.workers:
            with suppress(httpx.HTTPError), peer.opener(setup.tasks[0], "graphs")() as ask:
                ask(encode_jpeg(np.zeros((1080, 1920, 3), np.uint8)))
                return True
        return False

    with tempfile.TemporaryDirectory() as home, log.open("w") as output:
        (loaded := Path(home, "loaded")).mkdir()
        env = os.environ | _VARIABLES | {SETTINGS: json.dumps(settings | {"loaded": str(loaded)})}
        env |= {"PYTHONPATH": str(Path(__file__).parents[3]), "HOME": home}
        process = subprocess.Popen(command, cwd=home, env=env, stdout=output, stderr=output)
        try:
            peer = Peer(name, process.pid, port, setup.patience_s)
            eventually(answers, setup.patience_s, every_s=0.5)
            yield peer
        finally:
            family.update(family_of(process.pid))
            signal_all(family, signal.SIGKILL)
            psutil.wait_procs(family, timeout=10)
