"""Measures a server's and Redis's memory through a long stream, sent as fast as it is answered."""

from pathlib import Path
from typing import Any

import psutil
from redis import Redis

from benchmarks.drill import material
from benchmarks.drill.cluster import Cluster
from scopewise.client import Client
from scopewise_schemas.streams import Summary

_FLAT = 1.05


def run(folder: Path, hours: int = 8) -> dict[str, Any]:
    with Cluster(folder) as cluster:
        redis, server = Redis.from_url(cluster.redis().url), cluster.server().ready()
        processes = {"server_mb": psutil.Process(server.running.pid), "client_mb": psutil.Process()}
        used: dict[str, list[float]] = {"server_mb": [], "client_mb": [], "redis_mb": []}

        def measure() -> None:
            for name, process in processes.items():
                # Without mapped files, whose pages the kernel may drop and so hide a leak.
                memory = process.memory_info()
                used[name].append(round((memory.rss - memory.shared) / 1e6, 1))
            used["redis_mb"].append(round(redis.info("memory")["used_memory"] / 1e6, 2))

        with Client(server.url) as client, client.stream(material.query()) as live:
            live.receive()
            for second in range(1, hours * 3600 + 1):
                live.send(material.frame(second))
                live.receive(60)
                if second % 3600 == 0:
                    measure()
            live.end()
            summary = live.receive(300)
            measure()
    assert isinstance(summary, Summary)
    growth = round(max(used["server_mb"]) / used["server_mb"][0], 3)
    faults = {"the server's memory grew": growth} if growth > _FLAT else {}
    return {"frames": summary.frames, "hourly_then_ended": used, "growth": growth, "faults": faults}
