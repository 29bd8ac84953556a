"""One stream: a frame's round trip against eager PyTorch, and what a fast camera gets."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

import timm
import torch

from benchmarks.speed import load, material
from benchmarks.speed.decoding import least_decoded
from benchmarks.speed.figures import Report, ratios, show, spread
from benchmarks.speed.pipelines import Eager
from benchmarks.speed.setup import Setup
from scopewise.client import Client
from scopewise_inference.runtime.threads import usable_cores
from scopewise_schemas.base import Task
from scopewise_schemas.streams import StreamQuery

CAMERA_FPS, CAMERA_S = 25, 10


def run(setup: Setup, report: Report) -> None:
    files = material.live_frames(setup, Task.SURGERY, 1)
    rivals = {
        "the same model, eager": _eager(setup),
        "bare ConvNeXt-T, eager": bare_network("convnext_tiny", setup),
    }
    ours, theirs = [], {name: list[float]() for name in rivals}
    with setup.server() as server:
        opener = load.streams_of(server.url, load.query(setup, Task.SURGERY, 1))
        for _ in range(setup.rounds):
            ours.append(load.run(opener, files, 1, 2 * len(files)).percentile_ms(50))
            for name, rival in rivals.items():
                theirs[name].append(median_ms(rival, files))
        show("one live frame", ms=spread(ours), kilobytes=round(median(map(len, files)) / 1000))
        for name, times in theirs.items():
            show(f"against {name}", ms=spread(times), times_as_fast=ratios(times, ours))
        camera(server.url, load.query(setup, Task.SURGERY, CAMERA_FPS), files)


def _eager(setup: Setup) -> Callable[[bytes], object]:
    model = Eager(setup.size, setup.device, setup.steps, usable_cores())

    def answer(file: bytes) -> object:
        [(estimates, _)] = model.run([least_decoded(file, model.size)], [model.blank_memory])
        return model.answer(estimates)

    return answer


def bare_network(name: str, setup: Setup) -> Callable[[bytes], object]:
    """One pass at 224 px, with nothing before or after it."""
    device = "cpu" if setup.device == "cpu" else "cuda"
    network = timm.create_model(name, num_classes=0).eval().to(device)
    picture = torch.rand(1, 3, 224, 224, device=device)
    return torch.inference_mode()(lambda _: network(picture).cpu())


def median_ms(answer: Callable[[bytes], object], files: Sequence[bytes]) -> float:
    times = []
    for file in files:
        started_at = time.perf_counter()
        answer(file)
        times.append(1000 * (time.perf_counter() - started_at))
    return median(times)


def camera(url: str, query: StreamQuery, files: Sequence[bytes]) -> None:
    count = CAMERA_FPS * CAMERA_S
    with Client(url) as client, client.stream(query) as live, ThreadPoolExecutor() as pool:
        live.receive()
        reading = pool.submit(lambda: [live.receive(60) for _ in range(count)])
        started_at = time.perf_counter()
        for number in range(count):
            time.sleep(max(0, started_at + number / CAMERA_FPS - time.perf_counter()))
            live.send(files[number % len(files)])
        replies = reading.result()
    delays = [reply.latency_ms for reply in replies if reply.type in ("phase", "polyp")]
    kinds = Counter(reply.type for reply in replies)
    show(
        f"a camera at {CAMERA_FPS} frames a second",
        replies=kinds,
        delay_ms=spread(delays),
        p95_ms=round(quantiles(delays, n=20)[-1]),
    )
