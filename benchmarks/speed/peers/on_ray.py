"""Ray Serve, with a replica for each core."""

import asyncio
import signal
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray import serve
from starlette.requests import Request

from benchmarks.speed.peers.job import LARGEST_BATCH, WAIT_S, Job, setting

QUIET = {"enable_access_log": False}


@serve.deployment(
    num_replicas=setting("workers"),
    max_ongoing_requests=2 * LARGEST_BATCH,
    logging_config=QUIET,
    ray_actor_options={"num_gpus": int(setting("device") != "cpu")},
)
class Frames:
    def __init__(self) -> None:
        self._job = Job()

    async def __call__(self, request: Request) -> dict[str, Any]:
        return await self._answer(await request.body())

    @serve.batch(max_batch_size=LARGEST_BATCH, batch_wait_timeout_s=WAIT_S)
    async def _answer(self, bodies: list[bytes]) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self._job, bodies)


if __name__ == "__main__":
    # Even with no dashboard and no statistics, this process would ask clouds' metadata addresses.
    mock.patch("ray._private.node.Node.start_api_server").start()
    ray.init(
        "local", include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=str(Path.cwd())
    )
    serve.start(http_options={"host": "127.0.0.1", "port": setting("port")}, logging_config=QUIET)
    serve.run(Frames.bind())
    signal.pause()
