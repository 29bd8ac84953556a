"""Times a live operation's round trips, idle and then among all kinds of bad neighbours at once."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.drill import material
from benchmarks.drill.cluster import Cluster
from benchmarks.drill.strain import IDLE_S, Figures, Strain
from scopewise.client import Client, LiveStream
from scopewise_schemas.base import Task

_MOST = {
    "ratio": 1.5,
    "review_refused_s": 2,
    "refusal_bytes": 1000,
    "short_exam_s": 30,
    "csv_s": 2,
    "long_dicom_s": 60,
    "connections_left_open": 0,
    "server_growth_mb": 1000,
}
"""A figure above its value here is a fault."""
_REST_S = 2
"""Each neighbour rests this long between its rounds."""
_LONGEST_S = 240
"""The stream goes on until each neighbour has had a round, but no longer than this."""


def run(folder: Path, clip: Path | None = None, frames: int = 150) -> dict[str, Any]:
    files = material.clip_frames(clip or material.video(Task.SURGERY, folder), frames)
    over, rounds = threading.Event(), defaultdict[str, list[Figures]](list)

    def repeat(neighbour: Callable[[], Figures]) -> None:
        while not over.is_set():
            figures = neighbour()
            if not over.is_set():  # Only a round that ran beside the stream counts.
                rounds[neighbour.__name__].append(figures)
            over.wait(_REST_S)

    with ThreadPoolExecutor(16) as pool, ExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder, idle_s=IDLE_S))
        server = cluster.server()
        strain = Strain(cluster, server, over)
        process = psutil.Process(server.running.pid)
        client = stack.enter_context(Client(server.url))
        live = stack.enter_context(client.stream(material.query("surgery-starter")))
        idle = _round_trips_ms(live, files, lambda sent: sent == frames)
        memory = [_memory_mb(process)]
        started_at, used_s = time.monotonic(), time.process_time()

        def is_enough(sent: int) -> bool:
            has_all = len(rounds) == len(strain.neighbours) or any(one.done() for one in running)
            return sent >= frames and (has_all or time.monotonic() - started_at > _LONGEST_S)

        def watch_memory() -> None:
            while not over.wait(0.25):
                memory.append(_memory_mb(process))

        try:
            pool.submit(watch_memory)
            running = [pool.submit(repeat, neighbour) for neighbour in strain.neighbours]
            busy = _round_trips_ms(live, files, is_enough)
            errors = [repr(one.exception()) for one in running if one.done()]
        finally:
            over.set()
        own_load = (time.process_time() - used_s) / (time.monotonic() - started_at)

    worst: Figures = {}
    for figures in (figures for each in rounds.values() for figures in each):
        worst |= {name: round(max(one, worst.get(name, 0)), 2) for name, one in figures.items()}
    (idle_p50, idle_p95), (busy_p50, busy_p95) = (np.percentile(t, [50, 95]) for t in (idle, busy))
    peak_mb, peak_with_children_mb = map(max, zip(*memory, strict=True))
    judged = worst | {"ratio": busy_p95 / idle_p95, "server_growth_mb": peak_mb - memory[0][0]}
    counts = {one.__name__: len(rounds[one.__name__]) for one in strain.neighbours}
    faults: dict[str, object] = {
        name: round(judged[name], 2) for name, most in _MOST.items() if judged.get(name, 0) > most
    }
    faults |= {name: "never ended" for name, number in counts.items() if not number}
    return {
        "idle_ms": {"frames": len(idle), "p50": round(idle_p50), "p95": round(idle_p95)},
        "busy_ms": {"frames": len(busy), "p50": round(busy_p50), "p95": round(busy_p95)},
        "ratio": round(judged["ratio"], 2),
        "rounds": counts,
        "worst": worst,
        "memory_mb": {"idle": memory[0][0], "peak": peak_mb, "with_reports": peak_with_children_mb},
        "cores_used_by_the_drill": round(own_load, 2),
        "faults": faults | ({"errors": errors} if errors else {}),
    }


def _round_trips_ms(
    live: LiveStream, files: list[bytes], is_enough: Callable[[int], bool]
) -> list[float]:
    """Each frame begins a second, so none can be skipped. They come at uneven intervals."""
    chance, times = random.Random(0), list[float]()
    while not is_enough(len(times)):
        sent_at = time.perf_counter()
        reply = live.ask(files[len(times) % len(files)])
        times.append(1000 * (time.perf_counter() - sent_at))
        assert reply.type in ("phase", "not_assessed"), reply
        time.sleep(chance.uniform(0.2, 0.6))
    return times


def _memory_mb(server: psutil.Process) -> tuple[int, int]:
    """Return the server's resident memory, alone and with the processes that make its reports."""
    alone = together = server.memory_info().rss
    for child in server.children():
        with suppress(psutil.NoSuchProcess):
            together += child.memory_info().rss
    return alone // 10**6, together // 10**6
