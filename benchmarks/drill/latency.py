"""Times a stream's round trips on one process, when idle and when its upload queue is full."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks.drill import material
from benchmarks.drill.cluster import Cluster, eventually
from scopewise.client import Client
from scopewise_schemas.base import Task

_MODELS = ("surgery-starter", "surgery-phantom")
_TASKS = (Task.COLPOSCOPY, Task.COLONOSCOPY, Task.SURGERY)


def run(folder: Path, frames: int = 300) -> dict[str, Any]:
    videos = {task: material.video(task, folder).read_bytes() for task in _TASKS}
    with Cluster(folder) as cluster, ThreadPoolExecutor() as pool:
        url = cluster.server().ready().url
        idle = {model: _p95_ms(url, model, frames) for model in _MODELS}
        statuses, over = list[int](), threading.Event()
        pushing = pool.submit(_keep_full, url, videos, statuses, over)
        try:
            eventually(lambda: 429 in statuses, 300)
            accepted = statuses.count(202)
            busy = {model: _p95_ms(url, model, frames) for model in _MODELS}
        finally:
            over.set()
        pushing.result()
    ratios = {model: round(busy[model] / idle[model], 2) for model in _MODELS}
    return {
        "idle_p95_ms": idle,
        "busy_p95_ms": busy,
        "ratio": ratios,
        "exams_ended_meanwhile": statuses.count(202) - accepted,
        "refusals": statuses.count(429),
        "faults": {model: ratio for model, ratio in ratios.items() if ratio > 2},
    }


def _p95_ms(url: str, model: str, frames: int) -> float:
    """Send at uneven intervals, so that frames meet an exam at every point of its work."""
    chance, times = random.Random(0), []
    with Client(url) as client, client.stream(material.query(model)) as live:
        live.receive()
        for number in range(frames):
            file, sent_at = material.frame(number), time.perf_counter()
            live.send(file)
            live.receive(60)
            times.append(time.perf_counter() - sent_at)
            time.sleep(chance.uniform(0.1, 0.3))
    return round(1000 * float(np.percentile(times, 95)), 1)


def _keep_full(
    url: str, videos: dict[Task, bytes], statuses: list[int], over: threading.Event
) -> None:
    """Upload starter exams of all three tasks, and ignore Retry-After."""
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        while not over.wait(0.5 if statuses[-1:] == [429] else 0):
            task = _TASKS[statuses.count(202) % len(_TASKS)]
            answer = http.post("/v1/exams", data={"task": task}, files={"file": videos[task]})
            statuses.append(answer.status_code)
