"""Runs exams and streams while two servers, two workers and a Redis without a disk are killed."""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

import httpx

from benchmarks.drill import material
from benchmarks.drill.cluster import Cluster, Process, eventually
from scopewise.client import Client
from scopewise_schemas.base import Task
from scopewise_schemas.exams import Exam
from scopewise_schemas.options import Options

_KINDS = [(Task.SURGERY, 0), (Task.SURGERY, 1), (Task.SURGERY, 2), (Task.COLONOSCOPY, 0)]
_FRAME_PAUSE_S = 0.25
_PATIENCE_S = 120


def run(
    folder: Path, exams: int = 200, streams: int = 8, kills: int = 20, *, s3: bool = False
) -> dict[str, Any]:
    videos = {task: material.video(task, folder) for task in {task for task, _ in _KINDS}}
    with Cluster(folder, lease_s=5) as cluster, ThreadPoolExecutor(streams + 1) as pool:
        redis = cluster.redis()
        if s3:
            cluster.s3()
        servers, workers = (
            [cluster.server("--no-worker"), cluster.server()],
            [cluster.worker(), cluster.worker()],
        )
        urls = [server.ready().url for server in servers]
        client = Client(urls, patience_s=_PATIENCE_S)

        def submit(number: int) -> Exam:
            task, seed = _KINDS[number % len(_KINDS)]
            return client.submit(task, [videos[task]], f"{task}-phantom", Options(seed=seed))

        def submit_among_kills(number: int) -> Exam:
            eventually(lambda: len(killed) >= number * kills // exams or calm.is_set(), 300)
            time.sleep(0.3)
            return submit(number)

        undisturbed = [_findings(client.wait(submit(number))) for number in range(len(_KINDS))]
        calm, killed = threading.Event(), list[Process]()
        live = [
            pool.submit(_stream, urls, n, lambda _: calm.wait(_FRAME_PAUSE_S))
            for n in range(streams)
        ]
        submitting = pool.submit(lambda: [submit_among_kills(number) for number in range(exams)])
        try:
            _kill([servers[0], redis, workers[0], servers[1], workers[1]], kills, killed)
        finally:
            calm.set()
        accepted, streamed = submitting.result(), [stream.result() for stream in live]

        eventually(lambda: all(e["status"] in ("done", "failed") for e in _listed(urls[0])), 900)
        right = sum(
            _findings(client.exam(exam.id)) == undisturbed[number % len(_KINDS)]
            for number, exam in enumerate(accepted)
        )
        surplus = len(_listed(urls[0])) - len(_KINDS) - exams - streams
        unbroken = [
            _stream(urls, number, lambda sent, seen=seen: sent == len(seen) - 2)[0]  # type: ignore[misc]
            for number, (seen, _) in enumerate(streamed)
        ]
        equal = sum(
            seen == expected for (seen, _), expected in zip(streamed, unbroken, strict=True)
        )
        entries = [json.loads(line) for line in cluster.logs().splitlines()]

    started, ended = (
        Counter(entry["exam"] for entry in entries if entry["message"] == f"An exam has {event}")
        for event in ("started", "ended")
    )
    faults = {
        "exams lost or wrong": exams - right,
        "exams doubled": surplus + sum(ended.values()) - len(ended),
        "streams that differ": streams - equal,
        "answers of 500": sum(entry.get("status") == 500 for entry in entries),
    }
    return {
        "kills": dict(Counter(process.log.stem.partition("-")[0] for process in killed)),
        "exams_equal": right,
        "exams_started_again": sum(started.values()) - len(started),
        "streams_equal": equal,
        "frames": sum(len(seen) - 2 for seen, _ in streamed),
        "reconnections": sum(reconnections for _, reconnections in streamed),
        "faults": {name: number for name, number in faults.items() if number},
    }


def _kill(victims: list[Process], kills: int, killed: list[Process]) -> None:
    """Each victim stays down for a moment, and the next may die while it is still starting."""
    chance = random.Random(0)
    for number in range(kills):
        victim = victims[number % len(victims)].ready()
        time.sleep(chance.uniform(2, 5))
        victim.kill()
        killed.append(victim)
        time.sleep(chance.uniform(0, 1.5))
        victim.start()
    for victim in victims:
        victim.ready()


def _stream(
    urls: list[str], number: int, enough: Callable[[int], bool]
) -> tuple[list[object], int]:
    """Return each reply, the summary and the stored exam, and how often it had to reconnect."""
    seen: list[object] = []
    first = number % len(urls)
    with (
        Client(urls[first:] + urls[:first], patience_s=_PATIENCE_S) as client,
        client.stream(material.query(fps=1 + number % 3, seed=number)) as live,
    ):
        live.receive()
        for sent in count():
            if enough(sent):
                break
            live.send(material.frame(sent + number))
            seen.append(live.receive(_PATIENCE_S).model_dump(exclude={"latency_ms"}))
        live.end()
        seen += [live.receive(_PATIENCE_S), _findings(client.exam(live.stream_id))]
    return seen, live.reconnections


def _findings(exam: Exam) -> object:
    assert exam.result or exam.error
    return (
        exam.result.model_dump(exclude={"images": {"__all__": {"url"}}}) if exam.result else exam.id
    )


def _listed(url: str) -> list[dict[str, Any]]:
    time.sleep(1)
    page = httpx.get(f"{url}/v1/exams?limit=1000", timeout=_PATIENCE_S, trust_env=False)
    return list(page.raise_for_status().json()["exams"])
