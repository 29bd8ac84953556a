"""What every peer does with a batch of requests.

A peer's workers share nothing, so a stream's memory travels with it: a request is the memory's
length, the memory and a JPEG file. The reply holds the next memory.
"""

import base64
import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.speed.pipelines import Eager, Graphs, least_decoded
from scopewise_inference.runtime.threads import keep_libraries_to_one_thread
from scopewise_inference.tasks.surgery.uncertainty import summarise

SETTINGS = "PEER_SETTINGS"
LARGEST_BATCH, WAIT_S = 4, 0.005


def setting(name: str) -> Any:
    return json.loads(os.environ[SETTINGS])[name]


class Job:
    def __init__(self) -> None:
        keep_libraries_to_one_thread()
        kind, what = (Eager, "size") if setting("form") == "eager" else (Graphs, "model")
        self._model = kind(setting(what), setting("device"), setting("steps"), setting("threads"))

    def __call__(self, bodies: Sequence[bytes]) -> list[dict[str, Any]]:
        model, pictures, memories = self._model, [], []
        for body in bodies:
            end = 4 + int.from_bytes(body[:4])
            memory = np.frombuffer(body[4:end] or model.blank_memory.tobytes(), np.float32)
            memories.append(memory.reshape(model.blank_memory.shape))
            pictures.append(least_decoded(body[end:], model.size))
        return [
            summarise(0, estimates, model.config).model_dump()
            | {"memory": base64.b64encode(memory.tobytes()).decode()}
            for estimates, memory in model.run(pictures, memories)
        ]
