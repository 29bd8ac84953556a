"""What every peer does with a batch of requests.

A worker holds each task's model in each form, so that one start serves all figures. Workers share
nothing, so a stream's memory travels with it: a request is its model's number, the memory's length,
the memory and a JPEG file. The reply holds the next memory.
"""

import base64
import gc
import json
import os
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.decoding import least_decoded
from benchmarks.speed.pipelines import GRAPHS, Eager, EagerDetector
from benchmarks.speed.targets import FORMS, Form
from scopewise_inference.runtime.threads import keep_libraries_to_one_thread
from scopewise_schemas.base import Task

SETTINGS = "PEER_SETTINGS"
LARGEST_BATCH, WAIT_S = 4, 0.005
MODELS = list(product(GRAPHS, FORMS))


def setting(name: str) -> Any:
    return json.loads(os.environ[SETTINGS])[name]


def request_body(task: Task, form: Form, memory: bytes, file: bytes) -> bytes:
    return b"".join([bytes([MODELS.index((task, form))]), len(memory).to_bytes(4), memory, file])


class Job:
    def __init__(self) -> None:
        keep_libraries_to_one_thread()
        self._models = [_load(*one) if one[0] in setting("bundles") else None for one in MODELS]
        # Or each full collection would walk PyTorch's objects, even while the graphs are timed.
        gc.freeze()
        Path(setting("loaded"), str(os.getpid())).touch()

    def __call__(self, bodies: Sequence[bytes]) -> list[dict[str, Any]]:
        """Models are timed in turn, so a batch's requests all name the same one."""
        [number] = {body[0] for body in bodies}
        model, pictures, memories = self._models[number], [], []
        for body in bodies:
            end = 5 + int.from_bytes(body[1:5])
            memory = np.frombuffer(body[5:end] or model.blank_memory.tobytes(), np.float32)
            memories.append(memory.reshape(model.blank_memory.shape))
            pictures.append(least_decoded(body[end:], model.size))
        return [
            model.answer(output) | {"memory": base64.b64encode(memory.tobytes()).decode()}
            for output, memory in model.run(pictures, memories)
        ]


def _load(task: Task, form: Form) -> Any:
    device, steps, threads = map(setting, ("device", "steps", "threads"))
    if form == "graphs":
        return GRAPHS[task](setting("bundles")[task], device, steps, threads)
    is_surgery = task == Task.SURGERY
    return (
        Eager(setting("size"), device, steps, threads)
        if is_surgery
        else EagerDetector(device, threads)
    )
