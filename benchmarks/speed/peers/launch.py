"""Starts a peer on loopback, and talks to it."""

import base64
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import psutil

from benchmarks.drill.cluster import eventually, free_port
from benchmarks.speed.load import Ask, Opener
from benchmarks.speed.material import live_frames
from benchmarks.speed.peers.job import SETTINGS
from benchmarks.speed.setup import Setup
from scopewise_inference.runtime.threads import usable_cores

_HERE = "benchmarks.speed.peers"
PEERS = {
    "litserve": f"{_HERE}.on_litserve",
    "bentoml": f"bentoml serve {_HERE}.on_bentoml:Phases --host 127.0.0.1 --port {{port}}",
    "ray": f"{_HERE}.on_ray",
}
_VARIABLES = {
    "BENTOML_DO_NOT_TRACK": "True",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_raylet_start_wait_time_s": "300",
    "no_proxy": "127.0.0.1",
}


@dataclass(frozen=True)
class Peer:
    opener: Opener
    pid: int

    @contextmanager
    def paused(self) -> Iterator[None]:
        """An idle peer polls its queues, with up to a fifth of two cores."""
        _signal_family(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal_family(self.pid, signal.SIGCONT)
            time.sleep(2)  # Its overdue timers fire first.


def is_installed(peer: str, setup: Setup) -> bool:
    find = f"import importlib.util as util; exit(util.find_spec({peer!r}) is None)"
    return subprocess.run([setup.peers_python, "-c", find], check=False).returncode == 0


@contextmanager
def open_peer(peer: str, form: str, setup: Setup) -> Iterator[Peer]:
    port, threads = free_port(), usable_cores() // setup.workers
    settings = {"form": form, "port": port, "workers": setup.workers, "threads": threads}
    settings |= {name: getattr(setup, name) for name in ("size", "model", "device", "steps")}
    command = [setup.peers_python, "-m", *PEERS[peer].format(port=port).split()]
    opener, file = partial(_stream, peer, port), live_frames(setup)[0]
    log = setup.work / f"{peer}-{form}.log"

    def answers() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{peer} has stopped: {log.read_text()[-2000:]}")
        with suppress(httpx.HTTPError), opener() as ask:
            ask(file)
            return True
        return False

    with tempfile.TemporaryDirectory() as home, log.open("w") as output:
        env = os.environ | _VARIABLES | {SETTINGS: json.dumps(settings)}
        env |= {"PYTHONPATH": str(Path(__file__).parents[3]), "HOME": home}
        process = subprocess.Popen(command, cwd=home, env=env, stdout=output, stderr=output)
        try:
            eventually(answers, 600, every_s=1)
            yield Peer(opener, process.pid)
        finally:
            psutil.wait_procs(_signal_family(process.pid, signal.SIGKILL), timeout=10)


@contextmanager
def _stream(peer: str, port: int) -> Iterator[Ask]:
    memory = b""

    def ask(file: bytes) -> None:
        nonlocal memory
        body = len(memory).to_bytes(4) + memory + file
        sent = {"content": body} if peer == "ray" else {"files": {"request": body}}
        reply = http.post("/predict", **sent).raise_for_status().json()
        memory = base64.b64decode((reply[0] if peer == "bentoml" else reply)["memory"])

    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False, verify=False
    ) as http:
        yield ask


def _signal_family(pid: int, number: signal.Signals) -> list[psutil.Process]:
    family = []
    with suppress(psutil.NoSuchProcess):
        family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    return family
