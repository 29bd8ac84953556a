"""BentoML, with a worker for each core and adaptive batching."""

from pathlib import Path
from typing import Any

import bentoml

from benchmarks.speed.peers.job import LARGEST_BATCH, Job, setting


@bentoml.service(workers=setting("workers"), logging={"access": {"enabled": False}})
class Frames:
    def __init__(self) -> None:
        self._job = Job()

    @bentoml.api(batchable=True, max_batch_size=LARGEST_BATCH, max_latency_ms=60_000)
    def predict(self, request: list[Path]) -> list[dict[str, Any]]:
        return self._job([path.read_bytes() for path in request])
