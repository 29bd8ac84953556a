"""Runs a clinic's work while two servers, two workers and a Redis without a disk are killed."""

import json
import random
import subprocess
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

from benchmarks.drill import hospital, material, traces
from benchmarks.drill.cases import KINDS, PATIENCE_S, Case
from benchmarks.drill.cluster import SCOPEWISE, Cluster, Process, eventually
from benchmarks.drill.destinations import Destinations
from scopewise.client import Client
from scopewise.client.patients import Filters
from scopewise_schemas.exams import Exam
from scopewise_schemas.options import Options

_FRAMES_A_SECOND = 6
"""All streams together send this many."""
_CASES_AT_ONCE = 12
_ARCHIVE_DOWN = (0.3, 0.5)
"""It is down between these shares of the kills."""
_SEARCHES: list[Filters] = [
    {},
    {"task": "surgery"},
    {"status": "done"},
    {"verdict": "accepted"},
    {"patient_name": "Typed"},
    {"patient_name": "Corrected"},
]


def run(
    folder: Path,
    exams: int = 200,
    streams: int = 8,
    kills: int = 200,
    storage: Literal["folder", "minio", "moto"] = "folder",
) -> dict[str, Any]:
    # An exam rightly fails once it has been in five dead workers, which here is only bad luck.
    with (
        Cluster(folder, lease_s=3, max_attempts=kills + 5, threads=1) as cluster,
        Destinations() as destinations,
        ThreadPoolExecutor(streams + _CASES_AT_ONCE) as pool,
    ):
        # Loading every bundle would be a third of each start.
        cluster.set(only_models=",".join(f"{task}-phantom" for task in dict(KINDS)))
        redis = cluster.redis()
        if storage == "minio":
            cluster.minio()
        elif storage == "moto":
            cluster.s3()
        hospital.connect(cluster, *map(destinations.destination, ("archive", "webhook")))
        servers = [cluster.server("--no-worker"), cluster.server()]
        workers = [cluster.worker(), cluster.worker()]
        videos = {task: material.video(task, folder) for task in dict(KINDS)}
        urls = [server.ready().url for server in servers]
        client = Client(urls, patience_s=PATIENCE_S)
        references = [
            client.submit(task, videos[task], f"{task}-phantom", Options(seed=seed))
            for task, seed in KINDS
        ]
        undisturbed = [_findings(client.wait(exam)) for exam in references]

        cases = [Case.numbered(number) for number in range(exams)]
        live_cases = [Case(f"S{number}", set()) for number in range(streams)]
        calm, killed = threading.Event(), list[Process]()

        def play(number: int) -> None:
            eventually(lambda: len(killed) >= number * kills // exams or calm.is_set(), 3600, 0.1)
            task, seed = KINDS[number % len(KINDS)]
            cases[number].play(client, urls, task, seed, videos[task])

        live = [
            pool.submit(_stream, urls, n, lambda _: calm.wait(streams / _FRAMES_A_SECOND), case)
            for n, case in enumerate(live_cases)
        ]
        playing = [pool.submit(play, number) for number in range(exams)]
        try:
            eventually(lambda: all(case.id for case in live_cases))
            for victim in _kill([servers[0], redis, workers[0], servers[1], workers[1]], kills):
                killed.append(victim)
                share = len(killed) / kills
                destinations.is_archive_down = _ARCHIVE_DOWN[0] <= share <= _ARCHIVE_DOWN[1]
        finally:
            calm.set()
        taken_among_kills = len(destinations.taken)
        streamed = [stream.result() for stream in live]
        for played in playing:
            played.result()
        _settle([*cases, *live_cases], client)

        faults: dict[str, list[object]] = defaultdict(list)
        for case in (*cases, *live_cases):
            for fault in case.faults(client, destinations):
                faults[fault].append(case.id)
        for number, case in enumerate(cases):
            if (exam := case.read(client)) and _findings(exam) != undisturbed[number % len(KINDS)]:
                faults["wrong result"].append(case.id)
        listed = list(client.exams(1000))
        known = {one.id for one in (*references, *cases, *live_cases)}
        faults["exam doubled"] += {exam.id for exam in listed} - known
        faults["search differs from the list"] += _differing_searches(client, listed)
        for number, (seen, _) in enumerate(streamed):
            if seen != _stream(urls, number, lambda sent, seen=seen: sent == len(seen) - 2)[0]:  # type: ignore[misc]
                faults["stream differs"].append(number)
        erased = {case.id for case in cases if case.is_erased}
        faults["files of an erased exam"] += _left_of(erased, folder)
        check = subprocess.run([*SCOPEWISE, "check"], env=cluster.env, capture_output=True)
        faults["scopewise check"] += [check.stderr.decode()] if check.returncode else []
        entries = [json.loads(line) for line in cluster.logs().splitlines() if line.startswith("{")]

    started, ended = (
        Counter(entry["exam"] for entry in entries if entry["message"] == f"An exam has {event}")
        for event in ("started", "ended")
    )
    audited = {entry["exam"] for entry in entries if entry.get("action") == "erase"}
    faults["erasure not in the audit"] += erased - audited
    faults["exam ended twice"] += (exam for exam, times in ended.items() if times > 1)
    faults["answer of 500"] += (entry for entry in entries if entry.get("status") == 500)
    faults["deliveries doubled"] += filter(None, [destinations.doubles])
    return {
        "kills": dict(Counter(process.log.stem.partition("-")[0] for process in killed)),
        "exams": exams,
        "work": dict(Counter(step for case in cases for step in sorted(case.plan))),
        "exams_started_again": started.total() - len(started),
        "deliveries": dict(Counter(message.kind for message in destinations.taken)),
        "delivered_among_the_kills": taken_among_kills,
        "refused_by_the_archive": destinations.refusals,
        "repeats_of_one_id": destinations.repeats,
        "doubles_under_two_ids": destinations.doubles,
        "frames": sum(len(seen) - 2 for seen, _ in streamed),
        "reconnections": sum(reconnections for _, reconnections in streamed),
        "faults": {name: found for name, found in faults.items() if found},
    }


def _kill(victims: list[Process], kills: int) -> Iterator[Process]:
    """Kill each in turn, soon after it has logged some work. The one before may not be back yet."""
    chance = random.Random(0)
    for number in range(kills):
        victim = victims[number % len(victims)].ready()
        _await_a_line(victim.log)
        time.sleep(chance.uniform(0, 1))
        victim.kill()
        yield victim
        time.sleep(chance.uniform(0, 1))
        victim.start()
    for victim in victims:
        victim.ready()


def _await_a_line(log: Path) -> None:
    size = log.stat().st_size
    with suppress(TimeoutError):
        eventually(lambda: log.stat().st_size > size, 2)


def _settle(cases: list[Case], client: Client) -> None:
    """Wait for all analyses and deliveries. What is stuck then shows as a fault."""
    with suppress(TimeoutError):
        for case in cases:
            eventually(partial(case.is_settled, client), PATIENCE_S, 0.3)


def _stream(
    urls: list[str], number: int, enough: Callable[[int], bool], case: Case | None = None
) -> tuple[list[object], int]:
    """Return each reply, the summary and the stored exam, and how often it had to reconnect."""
    seen: list[object] = []
    first = number % len(urls)
    with (
        Client(urls[first:] + urls[:first], patience_s=PATIENCE_S) as client,
        client.stream(material.query(fps=1 + number % 3, seed=number)) as live,
    ):
        live.receive()
        if case:
            live.set_patient(patient_id=case.code, accession=case.code, patient_name=case.name)
            case.id = live.stream_id
        for sent in count():
            if enough(sent):
                break
            live.send(material.frame(sent + number))
            seen.append(live.receive(PATIENCE_S).model_dump(exclude={"latency_ms"}))
        live.end()
        seen += [live.receive(PATIENCE_S), _findings(client.exam(live.stream_id))]
    return seen, live.reconnections


def _findings(exam: Exam) -> object:
    return (
        exam.result.model_dump(exclude={"images": {"__all__": {"url"}}}) if exam.result else exam.id
    )


def _differing_searches(client: Client, listed: list[Exam]) -> Iterator[Filters]:
    for filters in _SEARCHES:
        due = [exam.id for exam in listed if filters.items() <= dict(exam).items()]
        found = [exam.id for exam in client.search(page_size=1000, **filters)]
        if (found, client.count(**filters)) != (due, len(due)):
            yield filters


def _left_of(erased: set[str], folder: Path) -> list[str]:
    """List their files, in the folder or on MinIO's disk, once a sweep has had time to come."""

    def left() -> list[str]:
        stored = (path for path in traces.paths(folder) if "/exams/local/" in path)
        return [
            path for path in stored if erased & set(path.split("/")) and (folder / path).is_file()
        ]

    with suppress(TimeoutError):
        eventually(lambda: not left(), 90, 1)
    return left()
