"""LitServe, with a worker for each core."""

from typing import Any

import litserve
from fastapi import UploadFile

from benchmarks.speed.peers.job import LARGEST_BATCH, WAIT_S, Job, setting


class Api(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self._job = Job()

    def decode_request(self, request: UploadFile) -> bytes:
        return request.file.read()

    def predict(self, bodies: list[bytes]) -> list[dict[str, Any]]:
        return self._job(bodies)


if __name__ == "__main__":
    api = Api(max_batch_size=LARGEST_BATCH, batch_timeout=WAIT_S)
    server = litserve.LitServer(
        api, accelerator="cpu", workers_per_device=setting("workers"), timeout=False
    )
    server.run(
        host="127.0.0.1",
        port=setting("port"),
        num_api_servers=1,
        generate_client_file=False,
        log_level="warning",
    )
